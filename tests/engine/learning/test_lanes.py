"""Cheap learning never waits for a model. Models are held at a gate, so nothing here depends on speed."""

import asyncio
import threading

import pytest

from coevo_plugins import Budget, Policy, hookimpl
from coevo_plugins.testing import ScriptedModel, bag_of_words
from support import Asker, Clerk, until

pytestmark = pytest.mark.usefixtures("both_databases")


class Gate(ScriptedModel):
    def __init__(self):
        super().__init__(default=lambda messages: self.open.wait(60) and "a rule")
        self.open = threading.Event()


@pytest.fixture
def gate():
    yield (model := Gate())
    model.open.set()


def policy(extra_calls=None, **more):
    return Policy(extends="adaptive", without=("codream",), budget=Budget(extra_calls=extra_calls), **more)


class AsksForCredit:
    @hookimpl
    async def coevo_assign_credit(self, ctx, episode):
        if episode.expected is None:
            await ctx.ask("Well?")


class SlowByItself:
    def __init__(self, gate):
        self.gate = gate

    @hookimpl
    async def coevo_propose_insights(self):
        await asyncio.to_thread(self.gate, [{"content": ""}])


def asks_on(text, calls=1):
    class Asks:
        name = f"asks on {text}"

        @hookimpl
        async def coevo_periodic(self, ctx, episode):
            if episode.task.text == text and await ctx.can_afford(calls):
                for _ in range(calls):
                    await ctx.ask(text)

    return Asks()


@pytest.mark.slow
@pytest.mark.parametrize("slow", [lambda _: Asker(), lambda _: AsksForCredit(), SlowByItself])
async def test_a_correction_is_in_use_while_a_backlog_waits_for_the_model(coevo_engine, gate, slow):
    evo = coevo_engine({"a": Clerk()}, model=gate, plugins=[slow(gate)], policy=policy(), learning="background")
    for number in range(12):
        await evo.feedback(await evo.solve(f"task {number}", type="t"), score=0)
    await until(lambda: gate.calls)
    await evo.feedback(await evo.solve("badge", type="t"), expected="security")
    await until(lambda: evo.insights("example"))
    assert ((await evo.solve("badge", type="t")).answer, evo.usage()["learning"].calls) == ("security", 0)
    assert evo.status().lag > 0
    gate.open.set()
    assert ((await evo.settle()).waiting, evo.status().lag, evo.skills()[0].count) == (0, 0, 13)
    assert len(gate.calls) in (12, 13)


async def test_model_jobs_run_side_by_side_up_to_the_limit(coevo_engine, gate):
    plugins = [asks_on(text) for text in "abcde"]
    evo = coevo_engine({"a": Clerk()}, model=gate, plugins=plugins, policy=policy(model_jobs=3))
    for text in "abcde":
        await evo.feedback(await evo.solve(text, type="t"), score=0)
    settling = asyncio.create_task(evo.settle())
    await until(lambda: len(gate.calls) >= 3)
    await asyncio.sleep(0.2)
    assert sorted(call[-1]["content"] for call in gate.calls) == ["a", "b", "c"]
    gate.open.set()
    assert ((await settling).waiting, len(gate.calls)) == (0, 5)


async def test_jobs_that_run_side_by_side_keep_to_the_budget(coevo_engine, coevo_model):
    coevo_model.default = "a rule"
    evo = coevo_engine({"a": Clerk()}, plugins=[asks_on(text, 3) for text in "abcd"], policy=policy(2))
    for text in "abcd":
        await evo.feedback(await evo.solve(text, type="t"), score=0)
    await evo.settle()
    assert sorted(call[-1]["content"] for call in coevo_model.calls) == [*"aaabbb"]


async def test_closing_gives_back_every_job_that_was_running_or_waiting(evolve, gate, tmp_path):
    options = {"store": tmp_path / "s.db", "plugins": [asks_on(text) for text in "abc"], "policy": policy(model_jobs=2)}
    evo = evolve({"a": Clerk()}, model=gate, embedder=bag_of_words, **options)
    for text in "abc":
        await evo.feedback(await evo.solve(text, type="t"), score=0)
    await evo.settle(timeout=0.01)
    await until(lambda: len(gate.calls) == 2)
    await evo.aclose()
    again = evolve({"a": Clerk()}, model=(model := ScriptedModel(default="a rule")), embedder=bag_of_words, **options)
    assert ((await again.settle(timeout=15)).waiting, len(model.calls), again.events("failure")) == (0, 3, [])
