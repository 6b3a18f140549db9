"""`--verifier`, `--speaker` and the team demo."""

import json
import re
import sys

import pytest

from coevo_plugins import Evolution, Reply
from coevo_plugins.cli import demo_team
from coevo_plugins.testing import bag_of_words
from support import copy_last_example


@pytest.mark.slow
def test_a_verifier_teaches_with_no_labels_and_no_feedback(run, stream, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_checks.py").write_text("def short(task, answer):\n    return answer == 'yes', 'Say yes.'\n")
    stream.write_text("".join(json.dumps({"text": f"Is {at} fine?"}) + "\n" for at in range(6)))
    server.reply = lambda messages: "yes" if "Say yes." in str(messages) else copy_last_example(messages)
    facts = run("--verifier", "own_checks:short", "--feedback", "none")

    assert (facts["score"], facts["calls"], facts["examples"]) == (1, 7, 6)
    assert "has no 'long'" in run("--verifier", "own_checks:long")


@pytest.mark.slow
def test_with_no_feedback_the_labels_only_score(run, server):
    facts = run("--feedback", "none")

    assert (facts["score"], facts["examples"], "login" in json.dumps(server.requests)) == (0, 0, False)


@pytest.mark.slow
def test_speaker_is_a_flag_and_a_column(coevo, tmp_path):
    agents = {name: lambda task, briefing: "done" for name in ("billing", "returns")}
    with Evolution(agents, store=(store := tmp_path / "s.db"), embedder=bag_of_words, learning="off") as evolution:
        for key in "ab":
            evolution.solve_sync("Hello", key=key)
        (tmp_path / "f.csv").write_text("key,speaker\nb, billing\n")

        assert coevo("feedback", "--store", store, "--key", "a", "--speaker", "returns")[0] == 0
        assert coevo("feedback", "--store", store, "--file", tmp_path / "f.csv")[0] == 0
        assert [evolution.episode(key=key).feedback.speaker for key in "ab"] == ["returns", "billing"]


@pytest.mark.slow
def test_the_team_demo_shows_routing_and_answers_improving(coevo, tmp_path, monkeypatch):
    def model(messages):
        if "Which desk takes" not in messages[0]["content"]:
            return Reply(text=copy_last_example(messages))
        return Reply(text=["north", *re.findall(r"belongs to: (\w+)", messages[0]["content"])][-1])

    demo = sys.modules["coevo_plugins.cli.demo"]
    rows = demo._STREAM.read_text().splitlines(keepends=True)[:4]
    (tmp_path / "demo.jsonl").write_text("".join(rows * 4))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_STREAM", tmp_path / "demo.jsonl")
    monkeypatch.setattr(demo_team, "load_model", lambda *_, **__: model)
    status, out, _ = coevo("demo", "--scenario", "team")

    assert status == 0
    assert "right desk    0.25 frozen, 1.00 evolved" in out
    assert "right answer  0.00 frozen, 1.00 evolved" in out
