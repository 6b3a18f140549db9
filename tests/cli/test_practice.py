import json

import pytest


def reply(messages):
    asked = messages[-1]["content"]
    if asked.startswith("Write one"):
        return f"<question>Where is refund {len(asked)}?</question>"
    return "<score>10</score>" if asked.startswith("Grade") else "refund"


@pytest.mark.slow
def test_practice_from_a_file_never_shows_its_labels_and_exports_trajectories(coevo, server, stream, tmp_path):
    server.reply, store, out = reply, ["--store", tmp_path / "s.db"], tmp_path / "t.jsonl"
    command = ["practice", stream, *store, "--model", "m", "--base-url", server.url, "--rounds", 2]
    code, said, _ = coevo(*command)
    assert (code, "--calls" in said, server.requests) == (1, True, [])
    code, said, _ = coevo(*command, "--calls", 30, "--json")
    assert (code, json.loads(said)["tasks"], "login" in json.dumps(server.requests)) == (0, 2, False)
    heat = {(one["messages"][-1]["content"][:5], one["temperature"]) for one in server.requests}
    assert heat == {("Write", 0.8), ("Where", 0.8), ("Where", 1), ("Grade", 0)}
    assert "practice  2 tasks" in coevo("status", *store)[1]
    assert "judged 2 of 2" in coevo("agents", *store)[1]
    assert coevo("export", *store, "--trajectories", "-o", out)[0] == 0
    assert {json.loads(line)["role"] for line in out.read_text().splitlines()} == {"proposer", "solver", "judge"}


@pytest.mark.slow
def test_a_run_with_a_judge_scores_by_the_labels_and_keeps_unrated_ones_from_the_learner(coevo, run, server, tmp_path):
    server.reply = reply
    (policy := tmp_path / "p.toml").write_text('extends = "judge"\n[settings.judge]\nshare = 1')
    scores = [run("--policy", policy, "--feedback-rate", 0)["score"] for _ in range(2)]
    status = json.loads(coevo("status", "--store", tmp_path / "s.db", "--json")[1])
    assert (scores, status["rated"], status["judged"], "login" in json.dumps(server.requests)) == (
        [0.5, 0.5],
        0,
        4,
        False,
    )
