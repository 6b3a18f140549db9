import random
from collections import Counter

import pytest

from benchmarks.simulated.world import adaptive, pool, step
from coevo_plugins import Reply, Skill, Usage
from coevo_plugins.policies.common.beliefs import beliefs
from coevo_plugins.testing import ScriptedModel, SimulatedAgent, bag_of_words
from support import teach

pytestmark = pytest.mark.slow  # each needs dozens of rated tasks

PERSONA = "You reconcile ledgers line by line. You distrust round totals."


@pytest.fixture
def engine(evolve):
    return lambda agents, *without, **options: evolve(
        agents, **{"embedder": bag_of_words, "policy": adaptive("examples", *without), **options}
    )


def guesser(skill, seed):
    """Its mistakes are its own, so a vote helps."""
    rng = random.Random(seed)
    return lambda task, briefing: "right" if rng.random() < skill else f"wrong {rng.random()}"


async def test_teams_are_called_where_skill_is_low_and_they_help(engine):
    evo = engine({name: guesser(0.55, name) for name in "abc"}, "proof", repeatable=True)
    episodes = [await step(evo, n, label=True) for n in range(200)]
    assert sum(episode.structure != "solo" for episode in episodes[100:]) >= 8
    assert evo.events("failure") == []
    assert sum(usage.calls for usage in evo.usage().values()) <= 1.5 * 200


@pytest.mark.parametrize("why", ["high skill", "useless teams", "not repeatable"])
async def test_otherwise_one_member_answers(engine, why):
    def alike(task, briefing):
        return "right" if int(task.text.split()[-1]) % 2 else "wrong"

    agents = {
        name: alike if why == "useless teams" else guesser(0.95 if why == "high skill" else 0.5, name) for name in "abc"
    }
    evo = engine(agents, "proof", repeatable=why != "not repeatable")
    episodes = [await step(evo, n, label=True) for n in range(160)]
    assert sum(episode.structure != "solo" for episode in episodes[100:]) <= (8 if why == "useless teams" else 0)


@pytest.mark.parametrize(("prices", "cheaper"), [({}, "terse"), ({"terse": 1000}, "wordy")])
async def test_between_equals_the_cheaper_agent_is_preferred(engine, prices, cheaper):
    def costing(tokens):
        return lambda task, briefing: Reply(text="right", usage=Usage(calls=1, prompt_tokens=tokens))

    policy = adaptive("examples", selector={"prices": prices, "sharpness": 1})
    evo = engine({"wordy": costing(1000), "terse": costing(50)}, policy=policy)
    chosen = Counter([(await step(evo, n)).team[0].agent for n in range(120)][60:])
    assert chosen[cheaper] >= 50


def test_a_new_type_borrows_more_from_a_similar_one():
    skills = {"a": {"good": Skill(profile="a", type="good", count=40, total=40)}}
    assert beliefs(skills, "new", {"good": 0.75}) == {"a": (4, 1)}
    assert beliefs(skills, "new") == {"a": (2, 1)}


async def test_a_specialist_is_named_on_evidence_and_unnamed_when_it_falls(engine):
    agents = pool([0.95, 0.1, 0.1], seed=0)
    evo = engine(agents)
    for n in range(120):
        await step(evo, n)
    assert [profile.specialties for profile in evo.profiles()] == [("t",), (), ()]
    agents["a0"].skill, agents["a1"].skill, agents["a2"].skill = 0.0, 0.9, 0.9
    for n in range(40):
        await step(evo, n)
    assert evo.profiles()[0].specialties == ()


@pytest.mark.parametrize("helps", [True, False])
async def test_the_population_grows_only_for_a_persona_that_passes_the_gate(engine, helps):
    def agent(task, briefing):
        return "right" if briefing.persona and helps else "wrong"

    evo = engine({"a": agent}, "codream", "proof", repeatable=True, model=ScriptedModel(default={"persona": PERSONA}))
    episodes = [await step(evo, n, label=True) for n in range(70)]
    assert [profile.persona for profile in evo.profiles()] == ["", PERSONA][: 1 + helps]
    assert sum(episode.answer == "right" for episode in episodes[-10:]) == 10 * helps
    assert {(await evo.solve("other", type="u")).team[0].profile for _ in range(8)} == {"a#1"}


async def test_the_gain_is_measured_against_the_agent_as_written(engine):
    evo = engine({"a": SimulatedAgent(0.0, examples=1.0)}, policy="adaptive", repeatable=True)
    assert "can't be measured yet" in str(evo.gain())
    for n in range(100):
        await step(evo, n, label=True)
        if n == 25:
            assert "too early" in str(evo.gain())
    gain = evo.gain()
    assert (gain.method, gain.caveat, gain.controls) == ("replay", None, evo.usage()["learning"].calls)
    assert 0.6 < gain.low < gain.value <= gain.high == 1


async def test_a_generous_rating_does_not_pass_for_a_gain(engine):
    evo = engine({"a": lambda task, briefing: "wrong"}, repeatable=True)
    for n in range(80):
        await teach(evo, f"task {n}", score=1, expected="right")
    assert evo.gain().value == 0


async def test_a_live_holdout_measures_an_agent_that_runs_once_and_owns_up_to_skew(engine):
    runs = []
    agent = lambda task, briefing: runs.append(task) or ("right" if briefing.examples else "wrong")  # noqa: E731
    evo = engine({"a": agent}, policy=adaptive(proof={"holdout": 0.3}))
    for n in range(60):
        await step(evo, n, label=True)
        await evo.solve("unrated", type="t")
    gain = evo.gain()
    assert (len(runs), gain.method, gain.value > 0.6) == (120, "holdout", True)
    assert "Only 50% of tasks have a score" in str(gain)
