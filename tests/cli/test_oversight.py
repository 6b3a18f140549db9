import json
import subprocess
import sys

import pytest

from support import Clerk, teach

MARKUP = "[bold red]badge[/] \x1b[2J\x1b]0;owned\x07"


@pytest.fixture
def app(coevo_engine, tmp_path):
    """The application, which stays open while the commands run."""
    return coevo_engine({"clerk": Clerk()}, store=tmp_path / "s.db")


@pytest.fixture
def on(coevo, app, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments, text=False):
        status, out, err = coevo(*arguments, "--store", app.store, *([] if text else ["--json"]))
        return err if status else out if text else json.loads(out)

    return run


@pytest.mark.slow
async def test_seeing(app, on):
    await teach(app, MARKUP, expected="007")
    episode = await app.solve("badge", type="t", key="T-1")
    assert (on("status")["tasks"], on("agents")[0]["skills"]) == (2, {"t": {"total": 0, "count": 1}})
    assert [
        len(on("insights", *flags))
        for flags in ([], ["--search", "BADGE 007"], ["--kind", "lesson"], ["--holder", "clerk#1"], ["--type", "u"])
    ] == [1, 1, 0, 1, 0]
    assert [event["kind"] for event in on("log", "--limit", 2)] == ["credited", "insight_added"]
    assert on("explain", "T-1") == on("explain", 2) == on("explain", episode.id)
    for command in (["status"], ["agents"], ["log"], ["insights"], ["explain", episode.id]):
        out = on(*command, text=True)
        assert "\x1b" not in out
        assert ("[bold red]badge[/]" in out) == (command[0] in ("insights", "explain"))


@pytest.mark.slow
async def test_steering_and_undoing(app, on, coevo, tmp_path):
    on("checkpoint", "start")
    on("review")
    episode = await app.solve("badge", type="t")
    on("feedback", episode.id, "--score", "no", "--expected", "007")
    await app.settle()
    (pending,) = on("insights", "--status", "pending")
    on("insights", "approve", pending["id"])
    assert (await app.solve("badge", type="t")).answer == "007"
    edited = on("insights", "edit", pending["id"], "--answer", "008")
    lesson = json.loads(coevo("insights", "--store", app.store, "--json", "add", "Say please.")[1])
    assert (on("insights", "pin", lesson["id"])["pinned"], on("insights", "retire", edited["id"])["status"]) == (
        True,
        "retired",
    )
    on("freeze")
    assert (app.status().frozen, app.status().review) == (True, True)
    for name in ("all.json", "i.md", "i.csv"):
        on("export", "-o", tmp_path / name)
        assert "Say please" in (tmp_path / name).read_text()
    assert json.loads(coevo("import", tmp_path / "all.json", "--store", tmp_path / "new.db", "--json")[1])["tasks"] == 2
    on("report", "-o", tmp_path / "r.html")
    assert "roll back to before-rollback-1" in on("rollback", "start", text=True)
    assert (app.insights(), list(on("checkpoint"))) == ([], ["start", "before-rollback-1"])
    assert on("forget", episode.id)["data"] == {"episodes": 1, "insights": 2}


@pytest.mark.slow
def test_mistakes_are_named_and_lose_nothing(app, on, coevo, tmp_path):
    assert "There is no store" in coevo("status", "--store", tmp_path / "typo.db")[2]
    assert not (tmp_path / "typo.db").exists()
    assert "is the store itself" in on("report", "-o", app.store)
    assert "Can't write" in on("report", "-o", tmp_path / "no" / "r.html")
    assert "Insights go to .md or .csv" in on("export", "-o", tmp_path / "i.txt")
    assert "no episode 'x'" in on("explain", "x")
    assert "not from 0 to 1" in on("feedback", "x", "--score", "4")


@pytest.mark.slow
async def test_a_feedback_file_is_checked_whole_and_then_given(app, on, tmp_path):
    episodes = [await app.solve("task", type="t", key=key) for key in ("007", "8", "9")]
    path = tmp_path / "f.csv"
    good = "Ratings for May\r\n\r\n Key ;Rating;Correct answer;Comment\r\n007;0,5;café;\r\n8;yes;;Fine\r\n9;;;\r\n"
    for extra, message in (
        ("7;1;;", "line 7: No episode has the key '7'"),
        ("8;0;;", "lines 5 and 7"),
        ("9;4;;", "line 7: The score '4'"),
        ("9;down;no idea;", "expects the very answer"),
    ):
        path.write_bytes((good + extra).encode("cp1252"))
        assert message in on("feedback", "--file", path)
    path.write_bytes(good.encode("cp1252"))
    assert (len(on("feedback", "--file", path, "--dry-run")), app.status().rated) == (2, 0)
    assert on("feedback", "--file", path) == {"recorded": 2}
    assert [(e.score, e.expected, e.comment) for e in (app.episode(one.id) for one in episodes)] == [
        (0.5, "café", None),
        (1, None, "Fine"),
        (None, None, None),
    ]


@pytest.mark.slow
def test_looking_at_a_store_loads_no_model_and_no_framework(app):
    code = f"""
import sys
from coevo_plugins.cli import build
build()(["status", "--store", {app.store!r}], standalone_mode=False)
print(sorted({{"torch", "faiss", "dspy", "autogen_core"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1] == "[]"


def test_a_file_that_rates_another_scopes_episode_gives_nothing(coevo, evolve, tmp_path):
    evo = evolve({"a": lambda task, briefing: "hi"}, store=tmp_path / "scoped.db")
    own, theirs = (evo.solve_sync("hello", type="t", scope=scope).id for scope in ("ann", "bob"))
    (path := tmp_path / "f.csv").write_text(f"episode,scope,score\n{own},ann,1\n{theirs},ann,1\n")
    code, _, error = coevo("feedback", "--file", path, "--store", evo.store)
    assert (code, "not in the scope 'ann'" in error, evo.status().rated) == (1, True, 0)
