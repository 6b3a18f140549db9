"""A verifier scores every answer, and what it passes or fails is learned from with no feedback."""

import asyncio
import sys
import threading

import numpy as np
import pytest

from coevo_plugins import Budget, Policy, SetupError
from support import Clerk, counts, reasons


def is_paris(task, answer):
    return answer == "Paris", f"{answer} is not the capital"


def says(text):
    return lambda task, briefing: text


async def serve(evolution, text="The capital of France?", **fields):
    episode = await evolution.solve(text, type="t", **fields)
    await evolution.settle()
    return evolution.episode(episode.id)


async def test_a_pass_is_an_example_until_a_person_turns_it_down(evolve):
    evolution = evolve({"a": (clerk := Clerk("Paris"))}, verifier=is_paris)
    first = await serve(evolution)
    await serve(evolution, "And the capital of France, again?")

    assert (first.score, first.by_verifier, first.rated) == (1, True, False)
    assert [one.answer for one in clerk.briefing.examples] == ["Paris"]

    await evolution.feedback(first, score=0)
    await evolution.settle()
    assert all(first.id not in one.origin.episodes for one in evolution.insights("example"))

    await evolution.withdraw_feedback(first)
    await evolution.settle()
    assert evolution.episode(first.id).score == 1
    assert any(first.id in one.origin.episodes for one in evolution.insights("example"))


@pytest.mark.parametrize(("answer", "score"), [("Paris", 1), ("Lyon", 0)])
async def test_its_score_stands_under_feedback_that_rates_nothing(evolve, answer, score):
    evolution = evolve({"a": says(answer)}, verifier=is_paris)
    await evolution.feedback(episode := await serve(evolution), rule="Be brief.")
    await evolution.settle()

    assert (evolution.episode(episode.id).score, len(evolution.insights("example"))) == (score, score)
    assert counts(evolution) == {("a#1", "t"): (score, 1)}


async def test_a_pass_stays_in_its_scope(evolve):
    evolution = evolve({"a": (clerk := Clerk("Paris"))}, verifier=is_paris)
    await serve(evolution, scope="acme")
    await serve(evolution, scope="globex")

    assert clerk.briefing.examples == []


async def test_most_of_the_score_is_no_pass(evolve):
    evolution = evolve({"a": says("Paris")}, verifier=lambda task, answer: 0.9)

    assert (await serve(evolution)).score == 0.9
    assert evolution.insights("example") == []


@pytest.mark.parametrize("result", [True, np.True_, 1, 1.0, np.float32(1), (True, None), [1, "fine"]])
async def test_the_forms_of_a_pass(evolve, result):
    async def verifier(task, answer):
        return result

    assert (await serve(evolve({"a": says("Paris")}, verifier=verifier))).score == 1


async def test_an_agent_that_cannot_be_run_twice_is_only_scored(evolve):
    evolution = evolve({"a": (clerk := Clerk("Lyon"))}, verifier=is_paris)
    episode = await serve(evolution)

    assert (episode.answer, episode.score, episode.critique) == ("Lyon", 0, "Lyon is not the capital")
    assert len(clerk.seen) == 1


async def test_the_same_agent_tries_again_with_the_reason(evolve):
    def agent(task, briefing):
        return "Paris" if "Lyon is not the capital" in briefing.system() else "Lyon"

    evolution = evolve({"a": agent}, verifier=is_paris, repeatable=True)
    episode = await serve(evolution)

    assert [run.answer for run in episode.runs] == ["Lyon", "Paris"]
    assert (episode.answer, episode.score) == ("Paris", 1)
    assert counts(evolution) == {("a#1", "t"): (0, 1)}  # its first try
    assert [one.answer for one in evolution.insights("example")] == ["Paris"]


@pytest.mark.slow
async def test_a_pool_learns_who_rescues_a_failure(evolve):
    def knows(*remainders):
        return lambda task, briefing: "Paris" if int(task.key) % 10 in remainders else "Lyon"

    # The copy is better than the other, and of no use once the best has failed.
    agents = {"best": knows(*range(7)), "copy": knows(*range(6)), "other": knows(7, 8, 9)}
    evolution = evolve(agents, verifier=is_paris, repeatable=True)
    episodes = [await serve(evolution, "The capital?", key=at) for at in range(120)]
    late = episodes[60:]

    assert sum(one.score for one in late) >= 58
    assert sum(len(one.runs) for one in late) <= 1.55 * len(late)


@pytest.mark.slow
async def test_tries_stay_within_the_budget_and_the_first_answer_stands(evolve):
    answers = iter(range(1000))
    policy = Policy(extends="adaptive", budget=Budget(extra_calls=0.25))
    evolution = evolve(
        {"a": lambda task, briefing: str(next(answers))}, verifier=is_paris, repeatable=True, policy=policy
    )
    episodes = [await serve(evolution) for _ in range(40)]

    assert 40 < next(answers) <= 50
    assert all(one.answer == one.runs[0].answer for one in episodes)


def test_a_verifier_raises_only_the_default_budget(evolve):
    own = Policy(extends="adaptive", budget=Budget(extra_calls=0.5))

    assert evolve(verifier=is_paris).policy.budget.extra_calls == 1
    assert evolve(verifier=is_paris, policy=own).policy.budget.extra_calls == 0.5
    assert evolve().policy.budget.extra_calls == 0.5


@pytest.mark.parametrize(
    ("verifier", "cause"),
    [
        (lambda task, answer: 1 / 0, "ZeroDivisionError"),
        (lambda task, answer: sys.exit(1), "SystemExit"),
        (lambda task, answer: "yes", "it returned 'yes'"),
        (lambda task, answer: 7, "it returned 7"),
        (lambda task, answer: float("nan"), "it returned nan"),
        (lambda task, answer: (1, 3), "it returned (1, 3)"),
        (lambda task, answer: threading.Event().wait(3), "hadn't returned in 0.2 seconds"),
        (lambda task, answer: asyncio.sleep(60), "hadn't returned in 0.2 seconds"),
    ],
)
async def test_a_broken_verifier_gives_no_score_and_costs_no_answer(evolve, verifier, cause):
    policy = Policy(extends="adaptive", verifier_seconds=0.2 if "seconds" in cause else 60)
    evolution = evolve({"a": says("Paris")}, verifier=verifier, repeatable=True, policy=policy)
    episode = await serve(evolution)

    assert (episode.answer, episode.score, len(episode.runs)) == ("Paris", None, 1)
    (reason,) = reasons(evolution, "failure")
    assert reason.startswith("The verifier gave no score")
    assert cause in reason


@pytest.mark.parametrize("option", [{"verifier": "checks:run"}, {"verifier": lambda answer: 1}, {"extract": 3}])
def test_a_function_of_the_wrong_shape_is_refused(evolve, option):
    with pytest.raises(SetupError, match=f"{min(option)}= takes a"):
        evolve(**option)


@pytest.mark.slow
async def test_a_model_s_rule_is_tested_by_the_verifier(evolve):
    def agent(task, briefing):
        return task.text.upper() if "capitals" in briefing.system() else task.text

    def writer(messages):
        return '{"add": [{"rule": "Write in capitals."}]}'

    policy = Policy(extends="adaptive", without=["retry"])
    evolution = evolve(
        {"a": agent}, verifier=lambda task, answer: answer.isupper(), repeatable=True, model=writer, policy=policy
    )
    episodes = [await serve(evolution, f"word {'abcdefgh'[at % 8]}{at}") for at in range(60)]

    assert [(one.text, one.status) for one in evolution.insights("lesson")] == [("Write in capitals.", "proven")]
    assert all(one.score == 1 for one in episodes[-10:])


async def test_forgetting_reaches_the_verifier_s_reasons(evolve, tmp_path):
    def verifier(task, answer):
        return False, f"it should not say {answer}"

    def agent(task, briefing):
        return briefing.comments[0].answer if briefing.comments else "no idea"

    evolution = evolve({"a": agent}, verifier=verifier, extract=str.upper, store=tmp_path / "s.db")
    first = await serve(evolution)
    await evolution.feedback(first, comment="Ask Quillfeather at the embassy desk", by="staff")
    await evolution.settle()
    assert "Quillfeather" in (await serve(evolution)).critique

    evolution.forget(first.id)
    assert all(b"quillfeather" not in file.read_bytes().lower() for file in tmp_path.iterdir())


@pytest.mark.slow
async def test_frugal_pays_for_the_expensive_agent_only_after_a_failure(evolve):
    agents = {"cheap": lambda task, briefing: "Lyon" if int(task.key) % 4 == 0 else "Paris", "dear": says("Paris")}
    policy = Policy(extends="frugal", without=["recall"], prices={"cheap": 1, "dear": 20})
    evolution = evolve(agents, verifier=is_paris, repeatable=True, policy=policy)
    episodes = [await serve(evolution, key=at) for at in range(40)]

    assert all(one.answer == "Paris" for one in episodes)
    assert [at for at, one in enumerate(episodes) if one.runs[-1].profile == "dear#1"] == [*range(0, 40, 4)]
