import json
from pathlib import Path

import pytest

from benchmarks.real import arms, tables
from benchmarks.real.work import Work
from coevo_plugins import SetupError
from tool_stream_support import TOOLS, copy_last_call, rows, write


@pytest.fixture
def bench(tmp_path, server):
    server.reply = copy_last_call
    shared = {"stream": write(tmp_path / "s.jsonl", rows(6)), "cache": tmp_path / "replies.db", "scorer": "calls"}

    def run(arm, **settings):
        work = Work(models=["m"], base_url=server.url, **shared, **settings)
        return arms.run("t", *arms.narrowed(arm, work), tmp_path, again="")

    return run


@pytest.mark.slow
def test_retrieval_shows_three_solved_tasks_as_tool_calls(bench, server):
    assert bench("example-retrieval").scores == [0, 1, 1, 1, 1, 1]
    assert [one["role"] for one in server.requests[-1]["messages"]] == [
        "system",
        *["user", "assistant", "tool"] * 3,
        "user",
    ]
    assert all(one["tools"] == TOOLS for one in server.requests)
    assert "A5" not in json.dumps(server.requests[-1]["messages"][:-1])


def test_only_arms_that_learn_nothing_from_their_answers_skip_the_first_half(bench, server):
    late = {name: bench(name, second_half=True) for name in ("example-retrieval", "frozen")}
    assert len(server.requests) == 6
    assert tables.table(late).splitlines()[-1].startswith("| frozen | 6 | 0.000 |  | +1.00 (")
    assert late["example-retrieval"].scores == bench("example-retrieval").scores[3:]
    assert len(server.requests) == 9  # the second half's prompts were the same
    assert bench("example-retrieval", second_half=True, feedback="score").scores == [0] * 6
    assert bench("example-retrieval", second_half=True, feedback="comment").scores == [1, 1, 1]


def test_the_plain_agent_asks_what_frozen_asks(bench, server):
    bench("frozen")
    outcome = bench("assistant-agent")
    assert (len(server.requests), outcome.serving.calls, outcome.remarks["tool_runs"]) == (6, 6, 6)


@pytest.mark.slow
@pytest.mark.parametrize("feedback", ["expected", "comment"])
def test_the_policy_learns_the_calls(bench, feedback):
    assert bench("adaptive", feedback=feedback).scores == [0, 1, 1, 1, 1, 1]


WRAPPED = ["assistant-agent-wrapped", "langchain-wrapped", "agent-framework-wrapped"]


@pytest.mark.slow
@pytest.mark.parametrize("arm", WRAPPED)
def test_the_wrapped_agent_runs_its_tools_only_while_serving(bench, server, arm):
    outcome = bench(arm)
    assert "6 real tool runs, for 6 calls made while serving" in tables.table({"wrapped": outcome})
    assert server.requests[0]["tools"] == TOOLS
    assert outcome.scores == [0, 1, 1, 1, 1, 1]
    assert outcome.learning.calls > 0  # rehearsals


@pytest.mark.parametrize("arm", WRAPPED)
def test_the_wrapped_agent_and_the_bare_model_share_replies(bench, server, arm):
    bench("example-retrieval:2")
    bench(f"{arm}:2")
    assert [len(one["messages"]) for one in server.requests].count(5) == 1


def test_an_arm_that_makes_no_calls_is_refused(bench):
    with pytest.raises(SetupError, match="makes no tool calls"):
        bench("gepa")


def test_the_suite_has_tables_for_right_calls_and_for_thumbs(tmp_path):
    planned = arms.read_suite(Path(arms.__file__).parents[1] / "suite.toml", tmp_path, cache=tmp_path)
    assert {work.feedback for _, _, work in planned if work.scorer == "calls"} == {
        "expected",
        "score",
        "comment",
        "rule",
    }
