"""`coevo check`, and `Evolution.check`."""

import json
import sys

import pytest

from coevo_plugins import CheckFailed, Evolution, Policy, SetupError
from coevo_plugins.testing import bag_of_words
from daily_support import busy_shop
from support import Clerk

APP = """
from coevo_plugins import Evolution
from coevo_plugins.testing import bag_of_words
from support import Clerk

print("starting")
app = Evolution({{"clerk": Clerk(), **{more}}}, store="live.db", embedder=bag_of_words, repeatable={repeatable})
"""
GOLDEN = "question,answer\nWhere is my refund?,refund\nReset my password,login\n"


@pytest.fixture
def check(coevo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Evolution({"clerk": Clerk()}, store="live.db", embedder=bag_of_words, learning="manual") as evo:
        evo.add_insight("Answer in one word.")
        evo.add_examples([("Where is the refund?", "refund")])
        evo.feedback_sync(evo.solve_sync("Reset a password"), expected="login")  # it waits to be learned
    (tmp_path / "golden.csv").write_text(GOLDEN)

    def run(*flags, repeatable=True, more="{}", file="golden.csv"):
        (tmp_path / "checked_app.py").write_text(APP.format(repeatable=repeatable, more=more))
        monkeypatch.setattr(sys, "dont_write_bytecode", True)
        sys.modules.pop("checked_app", None)
        return coevo("check", file, "--app", "checked_app:app", *flags)

    return run


def test_it_names_each_failure_with_what_it_was_shown(check):
    status, out, _ = check("--min-score", 0.9)
    assert (status, out.count("scored"), "starting" in out) == (1, 1, False)
    for said in ("golden.csv, line 3 scored 0: Reset my password", "expected: login", "answer: refund"):
        assert said in out
    assert ("Answer in one word." in out, "Where is the refund? -> refund" in out) == (True, True)
    status, out, _ = check("--min-score", 0.5, "--json")
    assert (status, json.loads(out)["score"], len(json.loads(out)["tasks"])) == (0, 0.5, 2)


def test_not_a_byte_changes_even_with_queued_feedback_and_a_new_agent(check, tmp_path):
    before = (tmp_path / "live.db").read_bytes()
    assert check("--min-score", 0, more='{"new": Clerk()}')[0] == 0
    assert (tmp_path / "live.db").read_bytes() == before


def test_another_store_is_checked_with_the_same_application(check):
    with Evolution(store="staging.db", embedder=bag_of_words) as evo:
        evo.add_examples([("Where is the refund?", "refund"), ("Reset the password", "login")])
    assert (check("--store", "staging.db")[0], check()[0]) == (0, 1)


@pytest.mark.parametrize(
    ("flags", "options", "error"),
    [
        ((), {"repeatable": None}, "--run-tools"),
        ((), {"file": "absent.csv"}, "Can't read absent.csv"),
        ((), {"more": "1/0"}, "ZeroDivisionError"),
        (("--store", "absent.db"), {}, "There is no store"),
        (("--column", "expected=gold"), {}, "gold"),
        (("--agent", "nobody"), {}, "Say which agent"),
        (("--min-score", 90), {}, "--min-score"),
    ],
)
def test_a_usage_error_exits_2(check, flags, options, error):
    status, out, err = check(*flags, **options)
    assert (status, out, error in err) == (2, "", True)


def test_a_team_is_checked_on_its_speaker_and_calls_only_when_its_tools_may_run(tmp_path):
    refund = {"name": "refund", "arguments": {"order": "A7", "amount": 20}}
    rows = [
        {"text": "My points have gone", "speaker": "loyalty"},
        {"text": "I was charged twice for order A7", "expected_calls": [refund]},
        {"text": "The kettle arrived broken", "expected_calls": [refund]},
        {"text": "The kettle arrived broken", "speaker": "loyalty"},
    ]
    with busy_shop(tmp_path / "s.db").evolution as evo:
        with pytest.raises(SetupError, match=r"its tools \(refund\) would really run"):
            evo.check(rows)
        before = evo.events(), evo.usage(), evo.episodes()
        with pytest.raises(CheckFailed, match="worked on by: returns") as failed:
            evo.check(rows, run_tools=True)
        assert [one.score for one in failed.value.result.tasks] == [1, 1, 0, 0]
        assert (evo.events(), evo.usage(), evo.episodes()) == before


def test_tasks_are_served_as_in_use_but_never_as_controls(evolve):
    def sampled(task, briefing):
        return "right" if briefing.examples and briefing.temperature else "wrong"

    policy = Policy(extends="adaptive", settings={"proof": {"holdout": 0.9}})
    evo = evolve({"a": sampled}, policy=policy, repeatable=True, verifier=lambda task, answer: answer == "right")
    evo.add_examples([("Add up a bill", "right")], scope="acme")
    assert evo.check([{"text": "Add up the bill", "scope": "acme"}] * 3).usage.calls == 6
    assert evo.check([{"text": "Add up the bill"}], min_score=0).score == 0


def test_an_error_or_an_unreadable_answer_counts_as_wrong(evolve):
    evo = evolve(
        {"a": lambda task, briefing: f"I would say that it is {12 // len(task.text[1:])}, or so."}, repeatable=True
    )
    result = evo.check([("a", "1"), ("abc", "6")], min_score=0)
    assert [(one.score, one.reason[:17]) for one in result.tasks] == [
        (0, "ZeroDivisionError"),
        (0, "it couldn't be sc"),
    ]
    assert evo.check([("abc", "6")], scorer=lambda task, answer, expected: expected in answer).passed


def test_a_row_that_nothing_can_score_is_refused(evolve):
    with pytest.raises(SetupError, match=r"rows\[0\] has no expected"):
        evolve({"a": Clerk()}, repeatable=True).check([{"text": "Hello"}])


@pytest.mark.usefixtures("both_databases")
def test_it_reads_either_database(evolve):
    evo = evolve({"a": Clerk()}, repeatable=True)
    evo.add_examples([("Where is the refund?", "refund")])
    assert evo.check([("Where is my refund?", "refund")]).score == 1
