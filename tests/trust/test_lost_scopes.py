"""A task that arrives with no scope may be anyone's."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from coevo_plugins import Task, hookimpl, tagged
from support import Clerk, teach

SECRET = "Refund the insulin of Ann Vogel"


async def prompt(evo, clerk, scope, text="Refund the order"):
    await evo.solve(text, type="t", scope=scope)
    return str(clerk.briefing.messages("task"))


async def test_a_task_whose_thread_lost_its_scope_teaches_no_scope(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    with tagged(scope="ann"), ThreadPoolExecutor() as threads:
        episode = await asyncio.wrap_future(threads.submit(evo.solve_sync, SECRET, type="t"))
    await evo.feedback(episode, score=1, comment="Refund the insulin at once.", rule="Be brief.", by="staff")
    await evo.settle()
    evo.add_examples([("Refund the lamp", "refund")])
    seen = await prompt(evo, clerk, "bob")
    assert ["insulin" in seen, "Be brief." in seen, "the lamp" in seen] == [False, True, True]
    assert "Ann Vogel" in await prompt(evo, clerk, None)


async def test_a_task_keeps_the_scope_of_the_block_that_it_was_started_in(coevo_engine):
    evo, built_earlier = coevo_engine({"a": Clerk()}), Task(text=SECRET)
    with tagged(scope="ann"):
        started = [evo.solve(SECRET), evo.solve(built_earlier)]
    assert [one.task.scope for one in await asyncio.gather(*started)] == ["ann", "ann"]


async def test_learning_in_a_scope_reads_no_unscoped_task(coevo_engine):
    read = []

    @hookimpl
    async def coevo_periodic(ctx):
        read[:] = [one.task.text for one in await ctx.episodes()] + [one.text for one in ctx.insights()]

    evo = coevo_engine({"a": Clerk()}, plugins=[coevo_periodic])
    await teach(evo, SECRET, score=1)
    await teach(evo, "own", scope="bob", score=0)
    assert read == ["own"]


@pytest.mark.parametrize(
    "detail",
    ["4111 1111 1111 1111", "ann.vogel@example.com", "DE89 3704 0044 0532 0130 00", "123-45-6789", "+44 20 7946 0958"],
)
@pytest.mark.parametrize("form", ["Refund to {} please", "请退款到{}谢谢"])
async def test_details_are_masked_in_tasks_answers_and_arguments(coevo_engine, detail, form):
    evo, text = coevo_engine({"a": (clerk := Clerk())}), form.format(detail)
    await teach(evo, text, expected=f"Sent to {detail}.")
    evo.add_examples([{"text": f"{text}!", "expected_calls": [{"name": "pay", "arguments": {"to": [detail]}}]}])
    for tools in (None, [{"name": "pay"}]):
        await evo.solve(form.format("me"), type="t", tools=tools)
        seen = str(clerk.briefing.messages("task"))
        assert (len(clerk.briefing.examples), detail[:4] in seen, detail[-4:] in seen) == (1, False, False)


async def test_details_that_the_reader_has_anyway_and_a_scopes_own_are_left(coevo_engine):
    evo = coevo_engine({"a": (clerk := Clerk())})
    evo.add_insight("Our address is help@example.com.")
    await teach(evo, "Refund the kettle", expected="Write to help@example.com.")
    await teach(evo, "Refund to ann@example.com", scope="ann", expected="done")
    assert "Write to help@example.com." in await prompt(evo, clerk, None)
    assert "ann@example.com" in await prompt(evo, clerk, "ann")
