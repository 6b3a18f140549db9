import asyncio
import json
import os
import sqlite3

import pytest

from coevo_plugins import Evolution, StoreError
from coevo_plugins.store import transfer
from support import Clerk, counts, teach


@pytest.mark.slow
@pytest.mark.skipif("COEVO_TEST_PGBOUNCER" not in os.environ, reason="There is no PgBouncer. Run .ci/run.")
async def test_two_engines_behind_pgbouncer_in_transaction_mode(coevo_engine, tmp_path):
    engines = [coevo_engine({"a": Clerk()}, store=os.environ["COEVO_TEST_PGBOUNCER"]) for _ in range(2)]
    before = engines[0].status().rated

    async def rate(at):
        evo = engines[at % 2]
        await evo.feedback(await evo.solve(f"task {at}", type=f"t{before}"), expected="x")

    await asyncio.gather(*map(rate, range(40)))
    assert [one.parked for one in await asyncio.gather(*(evo.settle() for evo in engines))] == [0, 0]
    assert counts(engines[0])["a#1", f"t{before}"][1] == 40
    engines[1].export_store(tmp_path / "s.json")
    assert len(json.loads((tmp_path / "s.json").read_text())["episodes"]) == before + 40


def test_an_old_sqlite_is_named(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(StoreError, match=r"SQLite 3\.34\.1, and a store needs 3\.35"):
        Evolution(store=":memory:")


async def test_an_export_that_fails_midway_leaves_the_last_one_whole(any_store, coevo_engine, tmp_path, monkeypatch):
    await teach(evo := coevo_engine({"a": Clerk()}, store=any_store), "hello", expected="hi")
    (folder := tmp_path / "out").mkdir()
    evo.export_store(path := folder / "s.json")
    whole, dump = path.read_text(), transfer.dump

    def cut(tx):
        yield next(dump(tx))
        raise StoreError("gone")

    monkeypatch.setattr(transfer, "dump", cut)
    with pytest.raises(StoreError):
        evo.export_store(path)
    assert (path.read_text(), list(folder.iterdir())) == (whole, [path])
