import asyncio
import threading

import pytest

from coevo_plugins import Budget, Policy, hookimpl
from coevo_plugins.engine.learning import running
from coevo_plugins.store import jobs
from coevo_plugins.testing import ScriptedModel
from support import Asker, Clerk, counts, lesson, reasons, teach, until

pytestmark = pytest.mark.usefixtures("both_databases")


def lessons(evo):
    return [insight.text for insight in evo.insights("lesson")]


@pytest.mark.slow
async def test_background_learning_notices_feedback_from_elsewhere(evolve, tmp_path):
    evo = evolve({"a": Clerk()}, store=tmp_path / "s.db", learning="background")
    episode = await evo.solve("hello", type="t")
    await evolve(store=tmp_path / "s.db").feedback(episode.id, expected="hi")
    await until(evo.insights)
    assert (await evo.solve("hello", type="t")).answer == "hi"


@pytest.mark.slow
async def test_serving_does_not_wait_for_learning_and_closing_loses_no_job(evolve, tmp_path):
    release = threading.Event()
    model = ScriptedModel(default=lambda messages: release.wait(60) and "rule")
    options = {"store": tmp_path / "s.db", "plugins": [Asker()], "model": model}
    evo = evolve({"a": Clerk()}, learning="background", **options)
    await evo.feedback(await evo.solve("hello", type="t"), score=1)
    await until(lambda: model.calls)
    await evo.solve("again", type="t")
    assert (await evo.settle(timeout=0.05)).waiting > 0
    await evo.aclose()
    release.set()
    again = evolve({"a": Clerk()}, **options)
    await again.settle()
    assert lessons(again) == ["rule 1"]


async def test_a_job_waits_for_a_process_with_the_scorer(evolve, tmp_path):
    options = {"store": tmp_path / "s.db", "scorer": lambda task, answer, expected: 0.25}
    served = evolve({"a": Clerk()}, learning="off", **options)
    await teach(served, "hello", expected="hi")
    assert served.skills() == []
    assert (await evolve({"a": Clerk()}, store=options["store"]).settle()).lacking == ["scorer"]
    await evolve({"a": Clerk()}, **options).settle()
    assert counts(served) == {("a#1", "t"): (0.25, 1)}


async def test_an_outage_is_retried_then_parked_and_holds_up_nothing_else(evolve, monkeypatch):
    monkeypatch.setattr(running, "BACK_OFF", (0.0, 0.0))
    model = ScriptedModel(default=ConnectionError("down"))
    evo = evolve({"a": Clerk()}, plugins=[Asker()], model=model)
    await teach(evo, "hello", expected="hi")
    assert (len(model.calls), (await evo.settle()).parked) == (3, 1)
    assert "down" in reasons(evo, "failure")[0]
    assert len(evo.insights("example")) == 1
    model.default = "rule"
    assert (await evo.settle(retry=True)).parked == 0
    assert lessons(evo) == ["rule 1"]  # the failed tries left nothing in its state
    assert counts(evo) == {("a#1", "t"): (0, 1)}


async def test_a_plugin_that_raises_leaves_no_half_change(evolve):
    class Half:
        @hookimpl
        def coevo_periodic(self):
            yield lesson("The first half.", "a")
            raise KeyError("the second")

    evo = evolve({"a": Clerk()}, plugins=[Half()])
    await teach(evo, "hello", score=0)
    assert (lessons(evo), (await evo.settle()).parked) == ([], 1)
    assert reasons(evo, "failure") == ["The plugin 'Half' failed in coevo_periodic: KeyError: 'the second'"]


@pytest.mark.parametrize("interruption", ["revision", "lost lease"])
async def test_a_job_that_is_overtaken_commits_nothing_but_its_cost(evolve, tmp_path, monkeypatch, interruption):
    release = threading.Event()
    slow = ScriptedModel(default=lambda messages: release.wait(60) and "stale")
    options = {"store": tmp_path / "s.db", "plugins": [Asker()]}
    first = evolve({"a": Clerk()}, model=slow, **options)
    second = evolve({"a": Clerk()}, model=ScriptedModel(default="fresh"), **options)
    if interruption == "lost lease":
        monkeypatch.setattr(jobs, "LEASE_SECONDS", 0.0)
        monkeypatch.setattr(running.LeaseKeeper, "_due", lambda self: None)
    episode = await first.solve("hello", type="t")
    await first.feedback(episode.id, score=1)
    settling = asyncio.create_task(first.settle())
    await until(lambda: slow.calls)
    if interruption == "revision":
        await second.feedback(episode.id, score=0)
    await second.settle()
    release.set()
    await settling
    assert lessons(first) == ["fresh 1"]
    assert first.usage()["learning"].calls == 2


def test_an_async_model_is_called_only_on_the_loop_that_served(evolve):
    loops = []

    async def model(messages):
        loops.append(asyncio.get_running_loop())
        return "rule"

    evo = evolve({"a": Clerk()}, plugins=[Asker()], model=model)
    evo.feedback_sync(asyncio.run(evo.solve("hello", type="t")), score=1)
    assert (evo.settle_sync().lacking, loops) == (["loop:model"], [])

    async def later():
        await evo.settle()
        return asyncio.get_running_loop()

    assert [asyncio.run(later())] == loops
    assert lessons(evo) == ["rule 1"]


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "calls"), [(Budget(), 5), (Budget(extra_calls=None, daily_tokens=6), 3)])
async def test_learning_stops_at_the_budget(evolve, budget, calls):
    model = ScriptedModel(default="rule")  # two tokens a call
    evo = evolve({"a": Clerk()}, policy=Policy(extends="adaptive", budget=budget), plugins=[Asker()], model=model)
    for _ in range(10):
        await teach(evo, "hello", score=1)
    assert len(model.calls) == evo.usage()["learning"].calls == calls
    assert sum("budget" in reason for reason in reasons(evo, "note")) == 10 - calls
