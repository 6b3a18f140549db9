import json

import pytest

from benchmarks.real import arms
from benchmarks.real.replies import RecordedModel
from benchmarks.real.work import Work
from tool_stream_support import write

RULE = "We take no case about parking."


@pytest.fixture
def bench(tmp_path, server):
    rows = [
        {
            "text": f"Case {n} is about parking",
            "type": "t",
            "instructions": "Take it?",
            "expected": "No",
            "comment": RULE,
        }
        for n in range(24)
    ]

    def reply(messages):
        answer = "No" if RULE in messages[0]["content"] else "Yes"
        return f"<answer>\n{answer}\n</answer>" if "<answer>" in str(messages) else answer

    server.reply = reply
    shared = {"stream": write(tmp_path / "s.jsonl", rows), "cache": tmp_path / "replies.db", "scorer": "yesno"}

    def run(arm, **settings):
        work = Work(models=["m"], base_url=server.url, **shared, **settings)
        return arms.run("t", *arms.narrowed(arm, work), tmp_path, again="")

    return run


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["adaptive", "dspy-predict-wrapped"])
def test_a_rule_reaches_the_next_task_and_the_rulebook_is_reported(bench, arm):
    done = bench(f"{arm}:4", feedback="rule")
    assert (done.scores, done.remarks["rules"]) == ([0, 1, 1, 1], [RULE])


@pytest.mark.slow
def test_the_weak_agent_is_tested_alone_and_never_has_the_strong_ones_instructions(bench, server):
    done = bench("taught-by-a-teammate", feedback="score")
    assert (done.skipped, done.scores, done.remarks["pool"]["score"] > 0.5) == (12, [0] * 12, True)


def test_a_large_models_reply_is_recorded_once_by_the_hash_of_its_prompt(tmp_path, monkeypatch):
    def answer(seconds):
        (asked,) = tmp_path.glob("*.prompt.txt")
        asked.with_name(asked.name.replace("prompt", "reply")).write_text(asked.read_text().upper())

    monkeypatch.setattr("benchmarks.real.replies.time.sleep", answer)
    messages, recording = [{"role": "user", "content": "a task"}], tmp_path / "recorded" / "r.json"
    assert RecordedModel(recording, tmp_path)(messages).text == "A TASK"
    assert RecordedModel(recording, tmp_path / "nowhere")(messages).text == "A TASK"
    assert ("a task" in recording.read_text(), "model-written" in json.loads(recording.read_text())["about"]) == (
        False,
        True,
    )
