import asyncio
import threading

import pytest
import sqlalchemy as sa

from coevo_plugins import AddInsight, Insight, hookimpl
from coevo_plugins.engine.learning.worker import Worker
from coevo_plugins.store import learned
from support import Clerk, Tally


async def backlog(evo, count):
    episodes = [await evo.solve(f"task {at}", type="t") for at in range(count)]
    for episode in episodes:
        await evo.feedback(episode, expected="label")
    return episodes


def notes(evo, plugin):
    return [one.reason for one in evo.events("note") if one.plugin == plugin]


async def test_a_backlog_takes_few_transactions_and_each_job_sees_the_state_before_it(coevo_engine):
    evo, commits = coevo_engine(Clerk(), policy="none", plugins=[Tally()]), []
    await backlog(evo, 9)
    sa.event.listen(evo._core.database._engine, "commit", commits.append)
    assert (await evo.settle()).done == 18
    assert notes(evo, "Tally") == [str(at) for at in range(1, 10)]
    assert len(commits) <= 4


async def test_each_job_sees_the_insights_of_those_before_it(coevo_engine):
    class Counting:
        @hookimpl
        def coevo_periodic(self, ctx):
            return [AddInsight(insight=Insight(kind="note", text=str(len(ctx.insights()))), reason="a count")]

    await backlog(evo := coevo_engine(Clerk(), policy="none", plugins=[Counting()]), 5)
    await evo.settle()
    assert sorted(one.text for one in evo.insights("note")) == list("01234")


async def test_jobs_that_built_on_a_cancelled_one_are_run_again(coevo_engine):
    class Listing:
        forgets = True

        @hookimpl
        def coevo_periodic(self, ctx, episode):
            ctx.state.set("seen", seen := [*ctx.state.get("seen", []), episode.number])
            ctx.note(str(seen))
            if episode.number == 3 and self.forgets:
                self.forgets = False
                evo.forget(episode=episodes[1].id)

    episodes = await backlog(evo := coevo_engine(Clerk(), policy="none", plugins=[Listing()]), 4)
    await evo.settle()
    assert notes(evo, "Listing") == ["[1]", "[1, 3]", "[1, 3, 4]"]


async def test_a_job_that_cant_be_written_takes_no_other_with_it(coevo_engine, monkeypatch):
    class Marking:
        @hookimpl
        def coevo_periodic(self, ctx, episode):
            ctx.state.set(f"n{episode.number}", 1)
            ctx.note(str(episode.number))

    def put(tx, item, usual=learned.put):
        if getattr(item, "key", None) == "n2":
            raise ValueError("unwritable")
        usual(tx, item)

    monkeypatch.setattr(learned, "put", put)
    await backlog(evo := coevo_engine(Clerk(), policy="none", plugins=[Marking()], may_fail=True), 4)
    settled = await evo.settle()
    assert (notes(evo, "Marking"), settled.parked, settled.waiting) == (["1", "3", "4"], 1, 0)


@pytest.mark.parametrize("polled_as_it_ends", [False, True])
async def test_jobs_that_piled_up_behind_a_slow_one_let_new_feedback_pass(coevo_engine, monkeypatch, polled_as_it_ends):
    order, asked, replied = [], threading.Event(), threading.Event()

    async def poll_then_end(worker, place, ended, end=Worker._end):
        if place.aside.done():
            await (await worker._kick())
        return await end(worker, place, ended)

    if polled_as_it_ends:
        monkeypatch.setattr(Worker, "_end", poll_then_end)

    async def model(messages):
        asked.set()
        await asyncio.to_thread(replied.wait, 60)
        return "ok"

    class Slow:
        @hookimpl
        async def coevo_propose_insights(self, ctx, episode):
            order.append(("slow", episode.number))
            if episode.number == 1:
                await ctx.ask("Think.")
            if episode.number == 2:
                await ctx.call(rate_late)

    class Quick:
        @hookimpl
        def coevo_propose_insights(self, episode):
            order.append(("quick", episode.number))

    def rate_late():
        evo.feedback_sync(late, score=1)

    evo = coevo_engine(Clerk(), policy="none", plugins=[Slow(), Quick()], model=model, learning="background")
    await backlog(evo, 1)
    assert await asyncio.to_thread(asked.wait, 60)
    await backlog(evo, 20)
    late = await evo.solve("late", type="t")
    while ("quick", 21) not in order:
        await asyncio.sleep(0.01)
    replied.set()
    await evo.settle()
    assert order.index(("quick", 22)) < order.index(("slow", 10))
