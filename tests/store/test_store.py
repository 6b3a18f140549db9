import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from coevo_plugins import StoreError
from coevo_plugins.store import tables
from coevo_plugins.store.backends import backend_for
from support import Clerk


def execute(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_the_migrations_make_the_current_schema(evolve, tmp_path):
    evolve(store=tmp_path / "100% s.db").close()
    with sa.create_engine(sa.URL.create("sqlite", database=str(tmp_path / "100% s.db"))).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.FORMAT
    assert execute(tmp_path / "100% s.db", "pragma journal_mode") == [("wal",)]


@pytest.mark.parametrize(
    ("kind", "message"), [("text", "not a database"), ("foreign", "another"), ("newer", "Upgrade")]
)
def test_a_file_that_is_not_ours_is_refused_untouched(evolve, tmp_path, kind, message):
    path = tmp_path / "s.db"
    if kind == "text":
        path.write_text("my notes " * 100)
    elif kind == "foreign":
        execute(path, "create table orders (id)")
    else:
        evolve(store=path).close()
        execute(path, "update coevo_format set version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        evolve(store=path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("store", "message"),
    [("", "takes a path"), (".", "is a folder"), ("no/s.db", "doesn't exist"), ("mysql://x", "not mysql")],
)
def test_a_bad_location_is_named(evolve, store, message):
    with pytest.raises(StoreError, match=message):
        evolve(store=store)


@pytest.mark.slow
def test_engines_that_share_a_new_store_lose_no_update(evolve, any_store):
    def work(_):
        evo = evolve({"a": Clerk()}, store=any_store, learning="background")
        for _ in range(10):
            evo.feedback_sync(evo.solve_sync("hello", type="t"), score=0)
        evo.settle_sync()
        return evo

    with ThreadPoolExecutor(4) as threads:
        evo, *_ = threads.map(work, range(4))
    assert [(skill.profile, skill.count) for skill in evo.skills()] == [("a#1", 40)]


def test_postgresql_gets_the_same_schema_beside_other_tables_and_refuses_a_newer_one(evolve, postgres):
    engine = backend_for(url := postgres()).engine
    with engine.begin() as connection:
        connection.exec_driver_sql("create table orders (id int)")
    evolve(store=url.replace("postgresql:", "postgres:")).close()
    with engine.begin() as connection:
        connection.exec_driver_sql("drop table orders")
        context = MigrationContext.configure(connection, opts={"version_table": tables.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        connection.exec_driver_sql("update coevo_format set version_num = '9999'")
    engine.dispose()
    with pytest.raises(StoreError, match="Upgrade"):
        evolve(store=url)


def test_a_wrong_database_name_is_an_error_that_hides_the_password(evolve, postgres):
    url = sa.make_url(postgres()).set(database="typo", password="hush").update_query_dict({"password": "hush"})
    with pytest.raises(StoreError, match="does not exist") as raised:
        evolve(store=url.render_as_string(hide_password=False))
    assert "hush" not in str(raised.value)
