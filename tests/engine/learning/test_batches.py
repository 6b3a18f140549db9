import asyncio
import threading
from collections import Counter

import pytest
import sqlalchemy as sa

from coevo_plugins import AddInsight, Insight, Policy, hookimpl
from coevo_plugins.engine.learning import batch, worker
from coevo_plugins.store import learned, tables
from support import Clerk, Tally, teach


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


async def test_jobs_that_piled_up_behind_a_slow_one_let_new_feedback_pass(coevo_engine):
    order, asked, replied = [], threading.Event(), threading.Event()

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
    assert order.index(("quick", 22)) < order.index(("slow", 15))
    assert [number for name, number in order if name == "slow"] == [*range(1, 23)]


async def test_a_batch_is_scored_in_one_commit_and_learned_from_in_one(coevo_engine, monkeypatch):
    monkeypatch.setattr(batch, "_SECONDS", 60)
    monkeypatch.setattr(worker, "_PATIENCE_SECONDS", 60)
    await backlog(evo := coevo_engine(Clerk(), policy=Policy(extends="adaptive", without=("proof", "codream"))), 9)
    await evo.settle()
    rows = evo._core.read_now(lambda tx: tx.execute(tables.events.select()).all())
    for kind in ("credited", "insight_added"):
        assert list(Counter(row.revision for row in rows if row.kind == kind).values()) == [9]


@pytest.mark.slow
@pytest.mark.parametrize("review", [False, True])
async def test_a_backlog_teaches_what_its_feedback_would_one_at_a_time(coevo_engine, review):
    async def taught(at_once):
        evo = coevo_engine(Clerk())
        await teach(evo, "task 0", expected="first")
        evo.review(review)
        episodes = [await evo.solve(f"task {at % 3}", type="t", scope=[None, "ann"][at % 2]) for at in range(14)]
        for at, episode in enumerate(episodes):
            await evo.feedback(episode, expected=f"label {at}")
            if not at_once:
                await evo.settle()
        await evo.settle()
        every = {one.id: one for one in evo.insights(retired=True)}
        return [(one.answer, one.status, [every[id].answer for id in one.replaces]) for one in every.values()]

    together = await taught(at_once=True)
    assert together == await taught(at_once=False)
    assert ("label 6", "pending" if review else "retired", ["first" if review else "label 0"]) in together


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["calls a model", "fails"])
async def test_a_hook_that_gets_its_own_job_makes_no_hook_run_twice(coevo_engine, trouble):
    runs = []

    def plugin(own):
        class Counting:
            name = own

            @hookimpl
            async def coevo_propose_insights(self, ctx, episode):
                runs.append((own, episode.number))
                if (own, episode.number) == ("middle", 2):
                    await ctx.ask("Think.") if trouble == "calls a model" else {}["oops"]
                ctx.note(str(episode.number))

        return Counting()

    names = ("first", "middle", "last")
    evo = coevo_engine(Clerk(), policy="none", plugins=[*map(plugin, names)], model=lambda _: "ok", may_fail=True)
    await backlog(evo, 3)
    settled = await evo.settle()
    assert sorted(runs) == sorted((name, number) for name in names for number in (1, 2, 3))
    assert (settled.waiting, settled.parked) == (0, trouble == "fails")
    assert [notes(evo, name) for name in names] == [[*"123"], [*"13"] if trouble == "fails" else [*"123"], [*"123"]]
    if trouble == "calls a model":  # to when its second episode was half learned from
        evo.rollback([one for one in evo.events("note") if one.plugin == "first"][1].number)
        runs.clear()
        await evo.settle()
        assert sorted(runs) == [("first", 3), ("last", 2), ("last", 3), ("middle", 2), ("middle", 3)]


async def test_settle_raises_an_error_outside_any_job_and_loses_no_feedback(coevo_engine, monkeypatch):
    await backlog(evo := coevo_engine(Clerk()), 1)
    with monkeypatch.context() as patch:
        patch.setattr(worker.handlers, "parts_of", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await evo.settle(timeout=30)
    assert ((await evo.settle()).waiting, len(evo.insights())) == (0, 1)
