"""The gain has the right sign however tasks are chosen for rating, or else none is stated."""

import random

import pytest

from coevo_plugins import Policy

pytestmark = pytest.mark.slow


def policy(**proof):
    return Policy(extends="adaptive", without=["withholding", "codream", "conflicts"], settings={"proof": proof})


async def measured(coevo_engine, rate, *, briefed=0.8, alone=0.4, miss="bad", tasks=90, scorer=None, **proof):
    """`rate(n, good)` gives a task's feedback, perhaps with its scope."""
    rng = random.Random(0)

    def agent(task, briefing):
        return (
            "good" if rng.random() < (briefed if briefing.examples else alone) else "bad" if briefing.examples else miss
        )

    options = {"repeatable": True, "scorer": scorer, "policy": policy(**{"share": 0.45, **proof})}
    evo = coevo_engine({"a": agent}, **options)
    evo.add_examples([("ticket", "good")])
    for n in range(tasks):
        episode = await evo.solve(f"ticket {n}", type="t", scope=(rate(n, True) or {}).get("scope"))
        if given := rate(n, episode.answer == "good"):
            await evo.feedback(episode, **{name: value for name, value in given.items() if name != "scope"})
        if n % 5 == 4:
            await evo.settle()
    return evo.gain()


@pytest.mark.parametrize(("briefed", "alone"), [(0.8, 0.3), (0.3, 0.8)])
async def test_thumbs_for_successes_and_answers_for_failures_give_the_true_gain(coevo_engine, briefed, alone):
    def rate(n, good):
        return {"score": 1} if good else {"expected": "good"}

    gain = await measured(coevo_engine, rate, briefed=briefed, alone=alone)
    assert gain.low < briefed - alone < gain.high
    assert gain.low * gain.high > 0


@pytest.mark.parametrize(
    ("is_rated", "briefed", "alone", "holdout"),
    [
        (lambda n, good: not good, 0.6, 0.4, 0),
        (lambda n, good: good, 0.5, 0.7, 0),
        (lambda n, good: not good or n % 6 == 0, 0.7, 0.5, 0),
        (lambda n, good: not good, 0.6, 0.2, 0.5),
    ],
    ids=["only failures", "only successes", "mostly failures", "only failures in a holdout"],
)
async def test_no_gain_is_stated_if_the_unrated_tasks_could_turn_it(coevo_engine, is_rated, briefed, alone, holdout):
    def rate(n, good):
        return is_rated(n, good) and {"expected": "good"}

    gain = await measured(coevo_engine, rate, briefed=briefed, alone=alone, holdout=holdout)
    assert (gain.value, gain.controls >= 10) == (None, True)
    assert "Rate successes as well as failures" in str(gain)


async def test_a_holdout_has_the_right_sign_when_failures_are_rated_more_often(coevo_engine):
    def rate(n, good):
        return (not good or n % 3 == 0) and {"score": good}

    gain = await measured(coevo_engine, rate, briefed=0.9, alone=0.2, holdout=0.5)
    assert (gain.method, gain.value > 0, "keep people's rules" in str(gain)) == ("holdout", True, True)


async def test_controls_that_the_scorer_cannot_read_are_neither_wrong_nor_left_out(coevo_engine):
    def scorer(task, answer, expected):
        return None if answer == "Hard to say." else float(answer == expected)

    gain = await measured(coevo_engine, lambda n, good: {"expected": "good"}, miss="Hard to say.", scorer=scorer)
    assert (gain.value, "the scorer couldn't read" in str(gain)) == (None, True)


@pytest.mark.usefixtures("both_databases")
@pytest.mark.parametrize("lies", [True, False])
async def test_one_customer_cannot_decide_it(coevo_engine, lies):
    def rate(n, good):
        if n % 3:
            return {"expected": "bad" if lies else "good", "by": "customer", "scope": "busy"}
        return {"expected": "good"}

    gain = await measured(coevo_engine, rate, briefed=1, alone=0.1)
    assert (gain.value is None, "one customer's ratings" in str(gain)) == (lies, lies)
