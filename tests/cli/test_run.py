import json
import signal
import subprocess
import sys
import threading

import pytest

from coevo_plugins.scorers import code
from coevo_plugins.streams import scoring
from coevo_plugins.streams.reader import Item, read_stream
from support import copy_last_example


@pytest.mark.slow
def test_each_task_is_answered_before_its_label_is_seen(run, server):
    facts = run()
    assert [facts[name] for name in ("tasks", "score", "score_second_half", "calls")] == [
        8,
        0.75,
        1,
        len(server.requests),
    ]
    assert server.requests[0]["messages"] == [
        {"role": "system", "content": "Route it."},
        {"role": "user", "content": "Where is refund 0?"},
    ]
    assert "login" not in json.dumps(server.requests[:2])


@pytest.mark.slow
def test_none_learns_nothing_and_needs_a_store_of_its_own(run):
    facts = run("--policy", "none")
    assert (facts["score"], facts["examples"]) == (0, 0)
    assert "already run these tasks under the policy 'none'" in run()


@pytest.mark.slow
def test_score_feedback_keeps_the_right_answers_from_the_learner(run, server, tmp_path):
    assert (
        run("--feedback", "score", "--policy", "evochamber-paper", "--limit", 2)["calls"] == len(server.requests) > 10
    )
    assert "login" not in json.dumps(server.requests)
    assert b"login" not in (tmp_path / "s.db").read_bytes()


@pytest.mark.slow
def test_repeated_models_make_a_pool(run, server):
    run("--model", "other", "--model", "m", "--seed", 1)
    assert {request["model"] for request in server.requests} == {"m", "other"}


@pytest.mark.slow
def test_ctrl_c_stops_and_the_same_command_resumes(run, server, stream, tmp_path, real_embedder):
    reached, release = threading.Event(), threading.Event()

    def reply(messages):
        if messages[-1]["content"] == "Reset password 3" and not reached.is_set():
            reached.set()
            release.wait(120)
        return copy_last_example(messages)

    server.reply = reply
    command = [
        sys.executable,
        "-m",
        "coevo_plugins.cli",
        "run",
        stream,
        "--store",
        tmp_path / "s.db",
        "--model",
        "m",
        "--base-url",
        server.url,
    ]
    # A test runner in the background may have been started with Ctrl-C ignored.
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        assert reached.wait(120)
        process.send_signal(signal.SIGINT)
        errors = process.stderr.read()
    release.set()
    assert (process.returncode, errors.splitlines()[-1]) == (
        130,
        "Stopped. Finished tasks are saved: the same command resumes.",
    )
    facts = run()
    assert (facts["resumed"], facts["score"], facts["serving"]["calls"]) == (3, 0.75, 8)
    assert len(server.requests) == facts["calls"] + 1  # the one that was cut short


def test_an_endpoint_that_fails_is_named(run, server):
    server.reply = lambda messages: 404
    assert f"Error: The model m at {server.url}" in run()


AGENTS = """
import dspy
from autogen_support import agent, parrot
from dspy_support import scripted, parrot as copy_demo
from support import Clerk
from coevo_autogen import coevolve

print("importing")
function = Clerk()
assistant = agent("a", parrot)
wrapped = coevolve(assistant, store=":memory:")
program = dspy.Predict("question -> answer")
program.set_lm(scripted(copy_demo))
pair = [function, assistant]
"""


@pytest.mark.parametrize("attribute", ["function", "assistant", "wrapped", "program", "pair"])
@pytest.mark.slow
def test_the_users_own_objects_can_answer(coevo, stream, tmp_path, monkeypatch, attribute):
    (tmp_path / f"my_{attribute}.py").write_text(AGENTS)
    monkeypatch.chdir(tmp_path)
    _, out, _ = coevo("run", stream, "--store", "s.db", "--agent", f"my_{attribute}:{attribute}", "--json")
    assert json.loads(out)["score"] == 0.75


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no tasks"),
        (b'{"text": "a", "expected": "b"}\n{oops', "line 2: not JSON"),
        (b'{"body": "a"}', "only: body. Name it with --column text=NAME"),
        (b'{"text": " "}', "text is empty"),
        (b'{"text": "a"}', 'no "expected"'),
        (b'{"text": "a", "tests": "assert 1"}', "--scorer code"),
        (b'{"text": "caf\xe9 caf\xc3\xa9"}', "was read as Windows-125"),
    ],
)
def test_a_bad_stream_is_refused_before_any_model_call(run, stream, server, content, message):
    stream.write_bytes(content)
    assert message in run()
    assert server.requests == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_stream_saved_on_windows_reads_the_same(stream, encoding):
    clean = read_stream(stream)
    stream.write_bytes((stream.read_text() + "\n").replace("\n", "\r\n").encode(encoding))
    assert read_stream(stream) == clean


@pytest.mark.parametrize(
    ("scorer", "answer", "expected", "score"),
    [
        ("exact", "PTO request.", "pto_request", 1),
        ("exact", "It is pto_request", "pto_request", None),
        ("number", "3 + 4 = 7, so $1,250.00.", "1250", 1),
        ("number", "from 10-12", 12, 1),
        ("number", "It is -3", 3, 0),
        ("number", "no idea", 0, 0),
        ("contains", "I think it is an Order.", "order", 1),
        ("contains", "the border", "order", 0),
    ],
)
def test_scorers(scorer, answer, expected, score):
    assert scoring.SCORERS[scorer](Item(text="t", expected=expected, line=1), answer) == score


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        ("Here:\n```python\ndef root(x):\n    return math.sqrt(x)\n```\nDone.", True),
        ("    return math.sqrt(x)", True),
        ("    return x", False),
        ("import os; os._exit(0)", False),
        ("while True: pass", False),
        ("    bytearray(2 << 30)\n    return 2", False),
    ],
)
@pytest.mark.slow
def test_the_code_scorer_and_its_limits(monkeypatch, answer, passes):
    if "while" in answer:
        monkeypatch.setattr(code, "SECONDS", 0.3)
    assert code.passes('import math\ndef root(x):\n    """Square root."""', answer, "assert root(4) == 2") == passes


@pytest.mark.slow
def test_the_code_scorer_says_that_it_is_no_sandbox(coevo, stream, server):
    stream.write_text(json.dumps({"text": "Set x to one.", "tests": "assert x == 1"}))
    server.reply = lambda messages: "x = 1"
    _, out, err = coevo(
        "run", stream, "--store", ":memory:", "--model", "m", "--base-url", server.url, "--scorer", "code"
    )
    assert "not a security boundary" in err
    assert "score    1.00" in out


@pytest.mark.parametrize("framework", ["autogen", "dspy"])
@pytest.mark.slow
def test_the_demo_prints_frozen_beside_evolved(coevo, server, monkeypatch, framework, tmp_path, real_embedder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    status, out, _ = coevo("demo", "--framework", framework, "--model", "m", "--base-url", server.url, "--limit", 24)
    frozen, evolved = next(line for line in out.splitlines() if " all " in line).split("│")[3:5]
    assert (status, float(frozen)) == (0, 0)
    assert float(evolved) > 0.7
    assert all(title in out for title in ("Who is good at what", "What was learned", "Kept 24 examples"))
    assert "<b>24</b>tasks" in (tmp_path / "coevo-demo.html").read_text()


@pytest.mark.slow
def test_a_feedback_rate_scores_every_task_and_teaches_from_some(run, server):
    first = run("--feedback-rate", 0.5)
    assert (first["tasks"], 0 < first["examples"] < 8) == (8, True)
    assert run("--feedback-rate", 0.5) == first | {"resumed": 8}
