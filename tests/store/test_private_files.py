import os
import sqlite3
import sys
from contextlib import closing

import pytest

from coevo_plugins import StoreError, write_insights, write_report
from support import Clerk, teach

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes.")


@pytest.fixture(autouse=True)
def open_umask():
    old = os.umask(0)
    yield
    os.umask(old)


def modes(folder):
    return {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()}


@pytest.mark.parametrize("store", ["{}/s.db", "sqlite:///{}/s.db"])
async def test_every_file_that_we_write_is_private(coevo_engine, tmp_path, store):
    evo = coevo_engine({"a": Clerk()}, store=store.format(tmp_path))
    evo.forget(await teach(evo, "gone", expected="x"))
    await teach(evo, "kept", expected="y")
    evo.export_store(tmp_path / "all.json")
    evo.export_trajectories(tmp_path / "t.jsonl")
    evo.save_rules(tmp_path / "rules.md")
    write_insights(evo, tmp_path / "insights.csv")
    write_report(evo, tmp_path / "report.html")
    names = ["s.db", "s.db-wal", "s.db-shm", "all.json", "t.jsonl", "rules.md", "insights.csv", "report.html"]
    assert modes(tmp_path) == dict.fromkeys(names, 0o600)


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o664, 0o660), (0o640, 0o640), (0o666, 0o666)])
def test_an_old_store_is_closed_to_readers_who_were_not_let_in(coevo_engine, tmp_path, before, after):
    coevo_engine({"a": Clerk()}, store=tmp_path / "s.db").solve_sync("hello")
    for path in tmp_path.iterdir():
        path.chmod(before)
    coevo_engine(store=tmp_path / "s.db")
    assert modes(tmp_path) == dict.fromkeys(["s.db", "s.db-wal", "s.db-shm"], after)


@pytest.mark.parametrize(("before", "after"), [(0o644, 0o600), (0o666, 0o600), (0o640, 0o640), (0o400, 0o400)])
def test_an_export_over_an_old_file_is_no_more_open_than_that(coevo_engine, tmp_path, before, after):
    (tmp_path / "all.json").touch(before)
    coevo_engine().export_store(tmp_path / "all.json")
    assert modes(tmp_path) == {"all.json": after}


def test_another_programs_database_keeps_its_mode(coevo_engine, tmp_path):
    with closing(sqlite3.connect(tmp_path / "s.db")) as connection:
        connection.execute("create table orders (id)")
    with pytest.raises(StoreError):
        coevo_engine(store=tmp_path / "s.db")
    assert modes(tmp_path) == {"s.db": 0o644}
