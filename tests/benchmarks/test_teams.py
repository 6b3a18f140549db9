"""The benchmarks of teams, on scripted models."""

import json
import re
import sqlite3
from contextlib import closing

import pytest

from benchmarks.real import pools, queries, routing
from benchmarks.real.replies import CachedModel
from coevo_plugins.testing import bag_of_words


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(("told", "share"), [("unwrapped", 0.5), ("speaker", 1), ("thumbs", 1)])
def test_routing(server, tmp_path, told, share):
    server.reply = lambda messages: ["a", *re.findall(r"belongs to: (\w+)", messages[-1]["content"])][-1]
    asked = [("my lost card", "a"), ("the late payment", "b")] * 4
    rows = [{"text": text, "expected": desk, "speakers": {"a": "One.", "b": "Two."}} for text, desk in asked]
    model = CachedModel("m", server.url, 16, tmp_path / "replies.db")
    figures = routing.measure(written(tmp_path / "r.jsonl", rows), model, told, None, embedder=bag_of_words)

    assert figures["right speaker"] == share


def test_queries_are_only_read_and_the_right_rows_are_never_shown(server, tmp_path):
    with closing(sqlite3.connect(tmp_path / "d.sqlite")) as connection:
        connection.executescript("create table t (a); insert into t values ('Quill')")
    server.reply = lambda messages: "select a from t" if len(messages) > 1 else "delete from t"
    stream = written(tmp_path / "q.jsonl", [{"text": f"question {at}", "rows": [["Quill"]]} for at in range(2)])
    model = CachedModel("m", server.url, 16, tmp_path / "replies.db")
    figures = queries.measure(stream, tmp_path / "d.sqlite", model, slice(2), 1, embedder=bag_of_words, model=model)

    assert (figures["score"], figures["on the first try"], "Quill" in json.dumps(server.requests)) == (1, 1, False)
    assert "not authorized" in server.requests[1]["messages"][0]["content"]


@pytest.mark.slow
def test_a_verifier_lifts_a_recorded_pool_above_its_best_member():
    rows = [
        {"text": f"task {at}", "type": "t", "expected": "right"}
        | {"replies": {"odd": "one", "even": "two"}, "scores": {"odd": at % 2, "even": 1 - at % 2}}
        for at in range(20)
    ]
    figures = pools.measure(rows, bag_of_words, "adaptive", True, None, 0)

    assert (figures["score"], figures["the best member's"]) == (1, 0.5)
    assert 1 < figures["calls"] <= 2
