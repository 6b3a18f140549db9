"""The default gate on tables of numbers, at each threshold, and the statistics under it."""

import itertools
import math

import pytest

from benchmarks.simulated.lessons import bare_trial
from coevo_plugins import Candidate, Draw, Insight, Pair
from coevo_plugins.gates import SequentialGate, change_point, evidence_of, fall, log_evidence_of_difference

SCORES = {"+": (0, 1), "-": (1, 0), "0": (0, 0), "1": (1, 1)}


def decide(pairs="", draws=(), claim="helps", gate=None, **more):
    """A pair is a fix (+), a break (-), or the same score on both sides."""
    seen = [Pair(episode=0, before=SCORES[one][0], after=SCORES[one][1], **more) for one in pairs]
    seen += [Draw(episode=0, chance=0.5, shown=shown, score=score) for shown, score in draws]
    return (gate or SequentialGate()).decide(Candidate(changes=[Insight(text="x")], claim=claim, reason="x"), seen)


@pytest.mark.parametrize(
    ("pairs", "outcome"),
    [
        ("", "continue"),
        ("+++++", "continue"),
        ("++++++", "accept"),
        ("+1+1+1+1+1+", "accept"),
        ("++++++-", "continue"),
        ("--", "continue"),
        ("---", "reject"),
        ("+---", "continue"),
        ("010101", "continue"),
        ("0101010", "reject"),
        ("+0000", "continue"),
        ("1" * 12, "continue"),
    ],
)
def test_pairs(pairs, outcome):
    assert decide(pairs).outcome == outcome


def test_fixes_count_for_less_where_failures_were_sought_out_and_for_nothing_if_simulated():
    assert [decide("+" * 8, **more).outcome for more in ({}, {"weight": 0.25}, {"simulated": True})] == [
        "accept",
        "continue",
        "continue",
    ]
    assert decide("---", simulated=True).outcome == "reject"


def test_draws():
    helps, harms, idle = ([(True, on), (False, off)] for on, off in ((1, 0), (0, 1), (1, 1)))
    assert [decide(draws=one * 12).outcome for one in (helps, harms, idle)] == ["accept", "reject", "continue"]
    assert decide(draws=[(True, 1)] * 30).outcome == "continue", "a run of heads proves nothing"
    assert (decide(draws=helps * 2).outcome, decide("++++", helps * 2).outcome) == ("continue", "accept")
    assert decide(draws=idle * 5, gate=SequentialGate(limit=10)).outcome == "reject"


def test_a_harmless_change_need_not_help():
    idle = [(True, 1), (False, 1), (True, 0), (False, 0)]
    assert [decide("0000", idle * count, "harmless").outcome for count in (5, 50)] == ["continue", "accept"]
    assert decide("---", claim="harmless").outcome == "reject"


def test_the_verdict_has_its_figures():
    verdict = decide("++10", [(True, 1), (False, 0)])
    assert (verdict.how, verdict.tasks, verdict.before, verdict.after) == ("replays and live tasks", 6, 0.2, 0.8)
    assert (
        "scored 1 without it and 3 with it, and live tasks scored 1 of 1 with it and 0 of 1 without" in verdict.reason
    )
    assert [decide(pairs).chance for pairs in ("11", "+11", "++-", "+++-")] == [0.5, 0.8, 0.5, 0.8]


@pytest.mark.slow
@pytest.mark.parametrize(("effect", "least", "most"), [(0, 0, 2), (-0.2, 0, 0), (0.2, 30, 40)])
def test_how_often_it_accepts(effect, least, most):
    assert least <= sum(bare_trial(seed, 0.5, effect)["accepted"] for seed in range(40)) <= most


@pytest.mark.parametrize("chance", [0.5, 0.9])
@pytest.mark.parametrize("helping", [True, False])
def test_the_e_value_averages_one_over_the_coin_whatever_the_scores(chance, helping):
    scores, mean = [1, 0, 0, 1, 1], 0
    for coins in itertools.product([True, False], repeat=len(scores)):
        trial = [(0, chance, coin, score) for coin, score in zip(coins, scores, strict=True)]
        mean += math.prod(chance if coin else 1 - chance for coin in coins) * evidence_of(trial, helping=helping)
    assert mean == pytest.approx(1)


def test_change_points_by_hand():
    # Ten successes, then four failures: 10 ln(14/10) + 4 ln(14/4) = 8.38.
    scores = [1] * 10 + [0] * 4
    assert (change_point(scores, 8.37), change_point(scores, 8.39)) == (10, 0)
    assert (fall(scores, 8), fall(scores[::-1], 8), fall([0] * 40 + [1] * 30 + [0] * 5, 8)) == (10, 0, 70)
    # 2 of 2 against 0 of 2: (1/3)(1/3) over (1/2)^4.
    assert math.exp(log_evidence_of_difference((2, 2), (0, 2))) == pytest.approx(16 / 9)
