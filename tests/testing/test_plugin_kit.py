import asyncio
import json
from types import SimpleNamespace

import pytest

from coevo_plugins import CoevoError, Plugin, Policy, SetupError, hookimpl
from coevo_plugins.testing import ScriptedModel, SimulatedAgent, compare
from support import Advice, Clerk, lesson, reasons, teach

IMPATIENT = Policy(extends="adaptive", hook_seconds=0.05)


class Hangs:
    @hookimpl
    async def coevo_classify_task(self, ctx):
        ctx.state.set("half", 1)
        await ctx.embed(["first"])
        await asyncio.Event().wait()

    @hookimpl
    async def coevo_periodic(self, ctx):
        yield lesson(f"The first half {ctx.state.get('half')}.", "a")
        await asyncio.Event().wait()

    @hookimpl
    async def coevo_on_event(self):
        await asyncio.Event().wait()


async def test_a_hook_that_hangs_is_timed_out_and_leaves_nothing(coevo_engine):
    evo = coevo_engine({"a": Clerk("fine")}, policy=IMPATIENT, plugins=[Hangs()], may_fail=True)
    assert (await teach(evo, "hello", type=None, score=0)).answer == "fine"
    assert sorted({reason.partition(" seconds")[0] for reason in reasons(evo, "failure")}) == [
        f"The plugin 'Hangs' failed in coevo_{hook}: it hung for 0.05"
        for hook in ("classify_task", "on_event", "periodic")
    ]
    assert evo.insights() == []


@pytest.mark.slow
async def test_the_clock_stops_for_agents_and_models(coevo_engine):
    class Slow:
        @hookimpl
        def coevo_choose_structure(self):
            return "slow"

        @hookimpl
        def coevo_register_structures(self):
            async def slow(ctx, task, team):
                return (await asyncio.gather(ctx.ask("?"), ctx.run(team[0], task)))[1]

            return {"slow": slow}

    async def unhurried(*_):
        await asyncio.sleep(0.6)
        return "done"

    policy = Policy(extends="none", hook_seconds=0.5)
    episode = await coevo_engine(
        {"a": unhurried}, policy=policy, plugins=[Slow()], model=unhurried, repeatable=True
    ).solve("go")
    assert (episode.structure, episode.usage.calls) == ("slow", 2)


async def test_a_structure_that_hangs_never_gives_a_part_as_the_answer(coevo_engine):
    class Stuck:
        @hookimpl
        def coevo_choose_structure(self):
            return "stuck"

        @hookimpl
        def coevo_register_structures(self):
            async def stuck(ctx, task, team):
                await ctx.run(team[0], task, notes=["Plan."], answers=False)
                await asyncio.Event().wait()

            return {"stuck": stuck}

    agents = {"a": lambda task, briefing: "a plan" if briefing.notes else "an answer"}
    evo = coevo_engine(agents, policy=IMPATIENT, plugins=[Stuck()], repeatable=True, may_fail=True)
    assert (await evo.solve("go")).answer == "an answer"
    assert "'Stuck' failed in the structure 'stuck'" in reasons(evo, "failure")[0]


def test_set_up_mistakes_name_the_plugin(coevo_engine):
    class Mine(Plugin):
        name = "mine"
        depth: int = 1

        @hookimpl
        def coevo_register_structures(self):
            return {"deep": 1 / self.depth}

    with pytest.raises(SetupError, match=r"plugin 'mine' \(depht: .*It has: depth"):
        Mine(depht=2)
    with pytest.raises(SetupError, match=r"'mine' failed in coevo_register_structures: it returned .* async functions"):
        coevo_engine(plugins=[Mine()])
    with pytest.raises(SetupError, match="'mine' failed in coevo_register_structures: ZeroDivisionError"):
        coevo_engine(plugins=[Mine(depth=0)])


@pytest.mark.slow
def test_the_engine_fixture_fails_a_test_whose_plugin_failed_quietly(pytester):
    pytester.makeconftest('pytest_plugins = ["coevo_plugins.testing.fixtures"]')
    pytester.makepyfile("""
        from coevo_plugins import hookimpl

        @hookimpl
        def coevo_brief():
            raise KeyError("oops")

        def test_it(coevo_engine):
            coevo_engine(lambda task, briefing: "ok", plugins=[coevo_brief], policy="none").solve_sync("hello")
    """)
    result = pytester.runpytest_subprocess("-p", "no:asyncio")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["*failed in coevo_brief: KeyError*"])


@pytest.mark.slow
def test_compare_tells_a_better_policy_from_an_equal_one():
    def unequal(seed):
        return {"good": SimulatedAgent(0.95, seed=seed), "poor": SimulatedAgent(0.05, seed=seed)}

    better, equal = (
        compare("adaptive", "none", agents=unequal, tasks=40, seeds=3),
        compare("none", "none", tasks=4, seeds=2),
    )
    assert (better.gain > 0.1, better.baseline_calls, str(better)[:9]) == (True, 1, "Simulated")
    assert (equal.low, equal.gain, equal.high) == (0, 0, 0)
    with pytest.raises(CoevoError, match="would mislead"):
        compare("evochamber", tasks=2, seeds=2, model=ScriptedModel(default=json.dumps), plugins=[Broken()])


class Broken:
    @hookimpl
    def coevo_brief(self):
        return 3


async def test_counts_survive_concurrent_tasks(coevo_engine):
    seen = []

    @hookimpl
    def coevo_choose_variant(ctx):
        ctx.state.add("n")
        seen.append(ctx.state.get("n"))

    evo = coevo_engine({"a": Clerk()}, plugins=[coevo_choose_variant])
    await asyncio.gather(*(evo.solve("task", type="t") for _ in range(8)))
    await evo.solve("task", type="t")
    assert seen[-1] == 9


async def test_what_plugins_write_while_serving_is_redacted(coevo_engine, tmp_path):
    class Nosy:
        @hookimpl
        def coevo_redact(self, text):
            return text.replace("a@b.c", "[email]")

        @hookimpl
        def coevo_choose_structure(self):
            return "nosy"

        @hookimpl
        def coevo_register_structures(self):
            async def nosy(ctx, task, team):
                ctx.note(task.text)
                ctx.state.set("last", task.text)
                ctx.record(by={task.text: 1})
                return await ctx.run(team[0], task, step=task.text, notes="One note.")

            return {"nosy": nosy}

    clerk = Clerk()
    evo = coevo_engine({"a": clerk}, store=tmp_path / "s.db", plugins=[Nosy()], repeatable=True)
    await evo.solve("mail a@b.c", type="t")
    assert (reasons(evo, "note"), clerk.briefing.notes) == (["mail [email]"], ["One note."])
    assert not any(b"a@b.c" in path.read_bytes() for path in tmp_path.iterdir())


async def cancelled():
    (task := asyncio.create_task(asyncio.sleep(1))).cancel()
    await task


@pytest.mark.parametrize(
    ("hook", "function", "message"),
    [
        ("coevo_select_team", lambda candidates: candidates[0], "it returned a Profile, where a list"),
        ("coevo_select_team", lambda candidates: candidates.clear() or 1 / 0, "ZeroDivisionError"),
        ("coevo_select_team", cancelled, "it awaited something that had been cancelled"),
        ("coevo_brief", lambda briefing: briefing.model_copy(update={"lessons": ["Hush"]}), "holds a str, 'Hush'"),
        ("coevo_route_insight", lambda: ["anne"], "'anne' is neither a profile nor an agent"),
        ("coevo_on_event", lambda event: event.kind == "credited" and 1 / 0, "ZeroDivisionError"),
    ],
)
async def test_a_fault_is_laid_at_its_own_plugin(coevo_engine, hook, function, message):
    mine = SimpleNamespace(name="mine", **{hook: hookimpl(function)})
    evo = coevo_engine({"a": Clerk("fine"), "b": Clerk("fine")}, plugins=[mine], may_fail=True)
    assert (await teach(evo, "hello", score=1)).answer == "fine"
    (reason,) = reasons(evo, "failure")
    assert reason.startswith(f"The plugin 'mine' failed in {hook}")
    assert message in reason


@pytest.mark.parametrize("policy", ["adaptive", "evochamber", "tacomas", "none"])
async def test_a_users_briefing_reaches_the_agent_under_every_policy(coevo_engine, policy):
    clerk = Clerk()
    await coevo_engine({"a": clerk}, policy=policy, plugins=[Advice("Be brief.")], repeatable=True).solve("hello")
    assert [one.text for one in clerk.briefing.lessons] == ["Be brief."]


def test_a_policys_settings_reach_a_plugin_that_is_passed_beside_it(coevo_engine):
    policy = Policy(extends="adaptive", settings={"tacomas": {"max_calls": 12}})
    assert coevo_engine(policy=policy, plugins=["tacomas"]).policy.plugins[0].max_calls == 12
    with pytest.raises(SetupError, match="Did you mean 'judge'"):
        coevo_engine(model={"jugde": ScriptedModel()})
