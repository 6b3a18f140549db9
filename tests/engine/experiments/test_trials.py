import itertools

import pytest

from benchmarks.simulated.world import adaptive
from coevo_plugins import Insight, hookimpl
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


@pytest.mark.slow
async def test_a_lesson_is_shown_to_half_of_the_tasks_and_once_proven_to_all(trying):
    evo = trying({"a": SimulatedAgent(0.0, lessons={"euros": 1.0})}, RULE)
    episodes = [await teach(evo, f"task {n}", expected="right") for n in range(60)]
    (lesson,) = evo.insights()
    assert (lesson.status, "with it and 0 of" in lesson.evidence.verdict) == ("proven", True)
    chances = [one.attempts[0].trials[lesson.candidate] for one in episodes[1:]]
    assert [chance for chance, _ in itertools.groupby(chances)] == [0.5, 1]
    assert sum(episode.score for episode in episodes[-30:]) == 30


@pytest.mark.slow
async def test_a_team_shares_one_coin(trying):
    trio = adaptive("examples", "escalation", selector={"team_size": 3})
    evo = trying({name: Clerk() for name in "abc"}, RULE, policy=trio, repeatable=True)
    episodes = [await teach(evo, f"task {n}", score=0) for n in range(12)]
    assert {tuple(bool(attempt.insights) for attempt in e.attempts) for e in episodes} == {(0, 0, 0), (1, 1, 1)}


@pytest.mark.slow
async def test_revised_feedback_replaces_its_trial_count(trying):
    evo = trying({"a": Clerk()}, RULE)
    _, second = [await teach(evo, "task", score=0) for _ in range(2)]
    for feedback, scores in (({"score": 1}, [1]), (None, [])):
        await (evo.feedback(second, **feedback) if feedback else evo.withdraw_feedback(second))
        await evo.settle()
        assert [row[3] for row in evo.insights()[0].evidence.trial] == scores


async def test_each_turn_of_a_conversation_is_a_trial_of_its_own(trying):
    evo = trying({"a": Clerk()}, RULE)
    await teach(evo, "task", score=0)
    turns = [[await evo.solve(f"turn {n}", type="t", conversation=c) for n in range(3)] for c in "abcdefgh"]
    assert len({tuple(len(e.attempts[0].insights) for e in one) for one in turns}) > 2
    assert {tuple(bool(e.attempts[0].trials) for e in one) for one in turns} == {(1, 1, 1)}


async def test_few_trials_run_at_once(trying):
    evo = trying({"a": Clerk()}, RULE, "Round totals down.", "List overdue invoices.", "Sign it.", "Date it too.")
    for _ in range(5):
        await teach(evo, "task", score=0)
    assert reasons(evo, "insight_rejected") == ["4 of its candidates are already on trial for this type"]


@pytest.mark.slow
async def test_a_rule_and_its_opposite_are_never_shown_together_and_the_better_one_stays(evolve):
    old, new = "Always write dates as DD/MM on invoices.", "Always write dates as MM/DD on invoices."
    agent = SimulatedAgent(0.0, lessons={"MM/DD": 1.0})
    evo = evolve(
        {"a": agent}, policy=adaptive("examples"), embedder=bag_of_words, plugins=[Proposes(old, new, new.upper())]
    )
    episodes = [await teach(evo, f"task {n}", expected="right") for n in range(30)]
    assert max(len(evo.explain(episode).prompts[0].briefing.lessons) for episode in episodes) == 1
    assert [(one.text, one.status) for one in evo.insights(retired=True)] == [(old, "retired"), (new, "proven")]
    assert reasons(evo, "insight_rejected") == ["it is already known"]
