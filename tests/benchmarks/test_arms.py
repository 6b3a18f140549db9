import json

import pytest
from typer.testing import CliRunner

from benchmarks.__main__ import app
from benchmarks.real.arms import ARMS


@pytest.fixture
def bench(tmp_path, server):
    asked = [("Where is refund {}?", "alpha"), ("Reset password {}", "omega")] * 16
    rows = [
        {"text": text.format(n), "expected": label, "type": "t", "instructions": "Route."}
        for n, (text, label) in enumerate(asked)
    ]
    (tmp_path / "s.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def run(*extra):
        arguments = [
            "stream",
            tmp_path / "s.jsonl",
            "--model",
            "m",
            "--base-url",
            server.url,
            "--out",
            tmp_path,
            *extra,
        ]
        out = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
        return {
            row[1].strip(): [cell.strip() for cell in row[2:-1]]
            for line in out.splitlines()
            if len(row := line.split("|")) > 2
        }

    return run


@pytest.mark.slow
@pytest.mark.parametrize("arm", ARMS)
def test_every_arm_answers_before_it_sees_the_label(bench, server, arm):
    if arm.startswith("task-centric"):
        pytest.importorskip("chromadb", reason="Install the benchmarks extra.")
    late = arm in ("taught-by-a-teammate", "one-codream-lesson")  # scored only after the first half
    whole_run = "" if late else "0.000"
    assert bench("--arm", f"{arm}:2")[arm][:3] == ["2", "0.000", whole_run]
    assert "alpha" not in json.dumps(server.requests[:1])


@pytest.mark.slow
def test_arms_are_compared_on_the_same_tasks_and_replies_are_cached(bench, server, tmp_path):
    arms = ("--arm", "example-retrieval", "--arm", "frozen", "--arm", "adaptive")
    table = bench(*arms)
    assert table["frozen"] == ["32", "0.000", "0.000", "+1.00 (+0.71 to +1.00)", "1.00 + 0.00", "10 + 0"]
    assert table["adaptive"][1] == table["example-retrieval"][1] == "1.000"
    calls = len(server.requests)
    assert (bench(*arms, "--again", "*"), len(server.requests)) == (table, calls)
    assert (tmp_path / "learning-curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_every_arm_gets_feedback_on_the_same_tasks(bench):
    table = bench("--arm", "adaptive", "--arm", "nearest-neighbour", "--feedback-rate", 0.15)
    assert table["adaptive"][2] == table["nearest-neighbour"][2] < "0.900"


@pytest.mark.slow
def test_gepa_is_compiled_and_its_calls_are_counted(bench, server):
    server.reply = lambda messages: "alpha" if "Say alpha" in messages[0]["content"] else "Say alpha"
    tasks, _, score, _, calls, _ = bench("--arm", "gepa")["gepa"]
    assert (tasks, score) == ("32", "0.031")  # the one such task after it was compiled
    assert float(calls.split("+")[1]) > 2
