import itertools
import math

import pytest

from benchmarks.simulated.world import adaptive
from coevo_plugins import Evidence, Insight, hookimpl
from coevo_plugins.gates import change_point, evidence_of, fall, log_evidence_of_difference
from coevo_plugins.policies.rules.trials import Trials
from coevo_plugins.testing import SimulatedAgent, bag_of_words
from support import Clerk, reasons, teach

RULE = "Convert every amount to euros before adding."


class Proposes:
    def __init__(self, *texts):
        self.texts = list(texts)

    @hookimpl
    def coevo_propose_insights(self):
        return [Insight(text=self.texts.pop(0), type="t")] if self.texts else []


@pytest.fixture
def trying(evolve):
    def make(agents, *texts, policy=None, **options):
        policy = policy or adaptive("examples")
        return evolve(agents, policy=policy, plugins=[Proposes(*texts)], embedder=bag_of_words, **options)

    return make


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


def test_no_lesson_is_proven_on_a_run_of_heads():
    heads = tuple((n, 0.5, True, 1.0) for n in range(30))
    assert Trials().verdict(Insight(text=RULE, status="trial", evidence=Evidence(trial=heads))) is None


async def test_a_lesson_is_shown_to_half_then_proven_and_keeps_a_holdout(trying):
    evo = trying({"a": SimulatedAgent(0.0, lessons={"euros": 1.0})}, RULE)
    episodes = [await teach(evo, f"task {n}", expected="right") for n in range(90)]
    (lesson,) = evo.insights()
    assert lesson.status == "proven"
    assert "with it, 0 of" in lesson.evidence.verdict
    assert [chance for chance, _ in itertools.groupby(row[1] for row in lesson.evidence.trial)] == [0.5, 0.9]
    assert 50 <= sum(episode.score for episode in episodes[-60:]) < 60


async def test_a_team_shares_one_coin(trying):
    trio = adaptive("examples", "escalation", selector={"team_size": 3})
    evo = trying({name: Clerk() for name in "abc"}, RULE, policy=trio, repeatable=True)
    episodes = [await teach(evo, f"task {n}", score=0) for n in range(12)]
    assert {tuple(len(attempt.insights) for attempt in e.attempts) for e in episodes} == {(0, 0, 0), (1, 1, 1)}


async def test_revised_feedback_replaces_its_trial_count(trying):
    evo = trying({"a": Clerk()}, RULE)
    _, second = [await teach(evo, "task", score=0) for _ in range(2)]
    for feedback, scores in (({"score": 1}, [1]), ({"comment": "Unsure."}, [])):
        await evo.feedback(second, **feedback)
        await evo.settle()
        assert [row[3] for row in evo.insights()[0].evidence.trial] == scores


async def test_each_turn_of_a_conversation_is_a_trial_of_its_own(trying):
    evo = trying({"a": Clerk()}, RULE)
    await teach(evo, "task", score=0)
    turns = [[await evo.solve(f"turn {n}", type="t", conversation=c) for n in range(3)] for c in "abcdefgh"]
    assert len({tuple(len(e.attempts[0].insights) for e in one) for one in turns}) > 2
    assert {tuple(len(e.attempts[0].trials) for e in one) for one in turns} == {(1, 1, 1)}


async def test_few_trials_run_at_once(trying):
    evo = trying({"a": Clerk()}, RULE, "Round totals downward to whole pence.", "List overdue invoices first.")
    for _ in range(3):
        await teach(evo, "task", score=0)
    assert reasons(evo, "insight_rejected") == ["2 lessons are already on trial for its type"]


async def test_a_rule_and_its_opposite_are_never_shown_together_and_the_better_one_stays(evolve):
    old, new = "Always write dates as DD/MM on invoices.", "Always write dates as MM/DD on invoices."
    agent = SimulatedAgent(0.0, lessons={"MM/DD": 1.0})
    evo = evolve({"a": agent}, policy=adaptive("examples"), plugins=[Proposes(old, new, new.upper())])
    episodes = [await teach(evo, f"task {n}", expected="right") for n in range(30)]
    assert max(len(episode.attempts[0].insights) for episode in episodes) == 1
    assert [(one.text, one.status) for one in evo.insights(retired=True)] == [(old, "retired"), (new, "proven")]
    assert reasons(evo, "insight_rejected") == ["it is already known"]
