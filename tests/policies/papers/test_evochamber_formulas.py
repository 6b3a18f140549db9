"""Each of the paper's formulas and thresholds, against values worked out by hand."""

import pytest

from coevo_plugins import Budget, Insight, Policy, SetPersona, Skill, hookimpl
from coevo_plugins.engine.plugins.policy_loading import resolve_policy
from coevo_plugins.policies.papers import evochamber
from coevo_plugins.policies.papers.evochamber.selector import Selector
from coevo_plugins.policies.papers.evochamber.skill import overlap
from coevo_plugins.testing import ScriptedModel, SimulatedAgent
from support import Changes, lesson, reasons, teach

PERSONA = "You are a patient specialist in invoices and ledgers."
PAPER = resolve_policy("evochamber-paper", [])


class World:
    """A real engine, in which the test says who works, how it goes, and when the lifecycle runs."""

    def __init__(self, evolve, profiles, *mechanisms, agents=("a",), **settings):
        self.team, self.changes, self.due = [], Changes(), False
        self.model = ScriptedModel({"Write a persona": {"persona": PERSONA}, "nearly the same": {"lesson": PERSONA}})
        own = {one.name: one.model_copy(update=settings.get(one.name)) for one in PAPER.plugins}
        self.mechanisms = [own[name] for name in mechanisms]
        quiet = [one for one in self.mechanisms if not hasattr(one, "coevo_evolve_population")]
        plugins = (self, self.changes, own["structures"], own["credit"], *quiet)
        policy = Policy(plugins=plugins, profiles=profiles, evolve_every=1, budget=Budget(extra_calls=None))
        pool = {name: SimulatedAgent(1.0) for name in agents}
        self.evo = evolve(pool, policy=policy, model=self.model, repeatable=True)

    @hookimpl
    def coevo_select_team(self, ctx):
        self.ctx = ctx
        return [ctx.profile(id if isinstance(id, str) else f"a#{id}") for id in self.team]

    @hookimpl
    async def coevo_evolve_population(self, ctx):
        due, self.due = self.due, False
        return await _maybe(self.mechanisms[0].coevo_evolve_population(ctx)) if due else None

    async def play(self, team, *rewards, type="z", evolve=False):
        self.team = team
        for at, reward in enumerate(rewards, 1):
            self.due = evolve and at == len(rewards)
            episode = await teach(self.evo, "task", type=type, score=reward)
        assert reasons(self.evo, "failure") == []
        return episode

    def __getitem__(self, number):
        return self.ctx.profile(f"a#{number}")

    @property
    def alive(self):
        return [int(profile.id.partition("#")[2]) for profile in self.evo.profiles()]


async def _maybe(result):
    return await result if hasattr(result, "__await__") else result


def test_the_papers_constants():
    assert (PAPER.profiles, PAPER.evolve_every, Selector().team_size, PAPER.budget.extra_calls) == (20, 10, 3, None)


async def test_skill_moves_three_tenths_toward_the_reward_for_all_members(evolve):
    world = World(evolve, 4)
    await world.play([1, 2, 3], 1, 0, 1)
    # 0.5 -> 0.65 -> 0.455 -> 0.6185
    assert [Selector().q(world.ctx.skill(world[n], "z")) for n in (1, 2, 3, 4)] == pytest.approx([0.6185] * 3 + [0.5])
    assert Selector().q(Skill(profile="p", type="z", prior=0.9, recent=((1, 0.0),))) == pytest.approx(0.63)


def test_overlap_is_a_cosine_with_unseen_types_as_zero():
    assert overlap({"x": 0.6, "y": 0.8}, {"x": 0.5}) == pytest.approx(0.6)
    assert overlap({"x": 0.6}, {"y": 0.6}) == overlap({"x": 0.6}, {}) == 0


async def test_synergy_is_zero_until_five_shared_tasks(evolve):
    world = World(evolve, 3)
    await world.play([1, 2], 1, 1, 0, 1)
    await world.play([1, 3], 1)
    await world.play([1, 2], 1, type="other")
    assert Selector().synergy(world.ctx, "z", world[1], world[2]) == 0
    await world.play([1, 2], 0)
    assert Selector().synergy(world.ctx, "z", world[1], world[2]) == pytest.approx(3 / 5)


async def test_anchor_complement_and_scout(evolve):
    world, selector = World(evolve, 4), Selector()
    await world.play([1, 2], 1, 1, 1, 1, 1)  # q = 1 - 0.5 * 0.7^5 = 0.915965
    await world.play([1], 1)  # q = 0.9411755
    await world.play([3], 1)  # q = 0.65 on z, and the same on y
    await world.play([3], 1, type="y")
    ctx = world.ctx
    assert [selector.complement(ctx, "z", world[n], world[1]) for n in (2, 3, 4)] == pytest.approx(
        [0.915965 + 0.3 * 1 + 0.5 * 0, 0.65 + 0 + 0.5 * (1 - 0.7071068), 0.5 + 0 + 0.5 * 1]
    )
    assert [selector.scout(ctx, "z", world[n], [world[1], world[2]]) for n in (3, 4)] == pytest.approx(
        [0.3 / 2 + 0.5 * (1 - 0.7071068), 0.3 / 1 + 0.5 * 1]
    )
    team = selector.coevo_select_team(ctx, world.evo.episodes()[0].task, ctx.profiles, None)
    assert [profile.id for profile in team] == ["a#1", "a#2", "a#4"]


async def test_ties_for_anchor_fall_at_random(evolve):
    evo = evolve({"a": SimulatedAgent(1.0)}, policy=Policy(plugins=(Selector(),), profiles=20))
    assert len({(await evo.solve("task", type="z")).team[0].profile for _ in range(20)}) > 8


@pytest.mark.parametrize(("reward", "dreams"), [(0.59, True), (0.6, False)])
async def test_codream_starts_under_a_reward_of_six_tenths(evolve, reward, dreams):
    world = World(evolve, 3, "codream")
    await world.play([1, 2, 3], reward)
    assert bool(world.model.calls) == dreams


async def test_an_insight_goes_to_those_below_the_median(evolve):
    world = World(evolve, 5, "routing")
    for number, reward in [(1, 1), (2, 0.6), (3, 0.4), (4, 0)]:  # q = 0.65, 0.53, 0.47, 0.35, and 0.5 unseen
        episode = await world.play([number], reward)
    insight = Insight(text="A rule.", origin={"plugin": "codream"})
    assert world.mechanisms[0].coevo_route_insight(world.ctx, episode, insight) == ["a#3", "a#4"]


@pytest.mark.parametrize(("cosine", "merged"), [(0.86, True), (0.84, False)])
async def test_lessons_are_merged_from_a_cosine_of_085(evolve, cosine, merged):
    def angles(texts):
        return [[cosine, (1 - cosine**2) ** 0.5] if text == "second" else [1, 0] for text in texts]

    class Writer:
        @hookimpl
        def coevo_propose_insights(self, episode):
            return [Insight(text=episode.task.text, holders=("a#1",))]

    model = ScriptedModel(default={"lesson": PERSONA})
    policy = Policy(plugins=(Writer(), evochamber.Duplicates()))
    evo = evolve({"a": SimulatedAgent(1.0)}, policy=policy, model=model, embedder=angles)
    for text in ("first", "second"):
        await teach(evo, text, score=1)
    assert [insight.text for insight in evo.insights()] == ([PERSONA] if merged else ["first", "second"])


@pytest.mark.parametrize(("pool", "parents"), [(20, [2, 3]), (21, [2, 3, 1]), (49, [2]), (50, [])])
async def test_the_top_tenth_fork_with_their_memory_up_to_fifty(evolve, pool, parents):
    world = World(evolve, pool, "fork")
    world.changes.pending = [lesson("A private rule.", "a#2")]
    await world.play([1], 0.5)
    await world.play([2], 0.8)
    await world.play([2], 1, type="y")
    await world.play([3], 0.7, evolve=True)
    forks = world.evo.profiles()[pool:]
    assert [(fork.parent, fork.persona) for fork in forks] == [(f"a#{n}", PERSONA) for n in parents]
    if forks:
        assert world.evo.insights()[0].holders == ("a#2", forks[0].id)
        assert Selector().vector(world.ctx, forks[0]) == pytest.approx({"z": 0.59, "y": 0.65})
        assert 'specialist in tasks of the type "y"' in world.model.calls[0][-1]["content"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pool", "tasks", "reward", "persona", "merged"),
    [
        (16, 10, 1, "", True),
        (16, 9, 1, "", False),
        (15, 10, 1, "", False),  # the floor
        (16, 10, 0.8, "", False),  # q = 0.986 against 0.792
        (16, 10, 1, PERSONA, False),
    ],
)
async def test_twins_with_ten_tasks_each_merge_their_memories(evolve, pool, tasks, reward, persona, merged):
    world = World(evolve, pool, "merge")
    same = [lesson("Check the ledger.", f"a#{n}") for n in (1, 2)]
    world.changes.pending = [*same, SetPersona(profile="a#2", persona=persona, reason="test")]
    await world.play([1], *[1] * 10)
    await world.play([2], *[reward] * tasks, evolve=True)
    assert (2 not in world.alive) == merged
    if merged:
        assert all("a#1" in insight.holders for insight in world.evo.insights())
        assert [skill.count for skill in world.evo.skills()] == [20]
        assert world.evo.profiles(retired=True)[1].merged_into == "a#1"


@pytest.mark.parametrize(("cosine", "twins"), [(0.96, 1), (0.94, 0)])
async def test_twins_are_nominated_above_a_cosine_of_095(evolve, cosine, twins):
    def angles(texts):
        return [[cosine, (1 - cosine**2) ** 0.5] if text else [1, 0] for text in texts]

    world = World(lambda *agents, **options: evolve(*agents, **options, embedder=angles), 2, "merge")
    world.changes.pending = [SetPersona(profile="a#2", persona=PERSONA, reason="test")]
    await world.play([1], 1)
    assert len(await world.ctx.twins(world.mechanisms[0].similarity)) == twins


async def test_two_of_the_users_agents_are_reported_and_not_merged(evolve):
    world = World(evolve, 20, "merge", agents=("a", "b"))
    await world.play(["a#1", "b#1"], *[1] * 10, evolve=True)
    await world.play(["a#1"], 1, evolve=True)
    assert len(world.alive) == 20
    assert sum("a and b look alike" in reason for reason in reasons(world.evo, "note")) == 1


@pytest.mark.parametrize(
    ("rewards", "pruned"),
    [
        ([0.66] * 10, True),  # the bar is 0.8 * (1 + 0.66) / 2 = 0.664
        ([0.67] * 10, False),  # the bar is 0.668
        ([0] * 9, False),
        ([0] * 5 + [1] + [0] * 9, False),
    ],
)
async def test_ten_tasks_in_a_row_under_eight_tenths_of_the_mean_are_pruned(evolve, rewards, pruned):
    world = World(evolve, 3, "prune")
    await world.play([1], 1)
    await world.play([2], *rewards, evolve=True)
    assert world.alive == ([1, 3] if pruned else [1, 2, 3])


@pytest.mark.parametrize(("pool", "born"), [(14, 1), (15, 0)])
async def test_genesis_under_fifteen(evolve, pool, born):
    world = World(evolve, pool, "genesis")
    world.changes.pending = [lesson("A private rule.", "a#1")]
    await world.play([1], 1, evolve=True)
    assert [(new.parent, new.persona) for new in world.evo.profiles()[pool:]] == [(None, PERSONA)] * born
    assert world.evo.insights()[0].holders == ("a#1",)


@pytest.mark.parametrize(
    ("rewards", "born"),
    [([0.37] * 5, 1), ([0.39] * 5, 0), ([0] * 4, 0)],  # q = r + (0.5 - r) * 0.16807: 0.392, 0.408
)
async def test_genesis_when_nobody_is_above_four_tenths_on_a_recurring_type(evolve, rewards, born):
    world = World(evolve, 2, "genesis", genesis={"min_pool": 0})
    await world.play([1, 2], *rewards, evolve=True)
    assert len(world.alive) == 2 + born


@pytest.mark.parametrize(
    ("rewards", "nudged"),
    [([0.87] * 5, True), ([0.85] * 5, False), ([1] * 4, False)],  # q = 0.808, 0.791
)
async def test_a_strong_profile_is_specialized_in_place_once(evolve, rewards, nudged):
    world = World(evolve, 2, "specialize")
    await world.play([1], *rewards, evolve=True)
    await world.play([2], 1, evolve=True)
    assert [profile.persona for profile in world.evo.profiles()] == [PERSONA if nudged else "", ""]
    assert len(world.model.calls) == nudged
