import asyncio
import inspect

import pytest

from coevo_plugins import Call, Evolution, FeedbackError, Outcome, Task, Usage, tagged
from coevo_plugins.kit import (
    FeedbackArguments,
    ModelsByScope,
    OpenTurn,
    Options,
    attach_episode,
    current_tags,
    find_episode,
    keep_tags,
)


def keywords(function):
    return {one.name for one in inspect.signature(function).parameters.values() if one.kind is one.KEYWORD_ONLY}


def test_the_types_list_every_argument_that_the_engine_takes():
    assert set(Options.__annotations__) == keywords(Evolution) | {"evolution"}
    assert set(FeedbackArguments.__annotations__) == keywords(Evolution.feedback) == keywords(Evolution.feedback_sync)


def test_the_engine_suggests_a_misspelt_option():
    with pytest.raises(TypeError, match=r"Evolution has no option 'stor'\. Did you mean 'store'"):
        Evolution(stor=":memory:")


def test_a_turn_that_is_left_is_abandoned_once_and_a_late_finish_records_nothing(coevo_engine):
    evolution = coevo_engine()
    turn = evolution.bind({"a": lambda task, briefing: "x"}).begin_sync(Task(text="q"))
    with pytest.raises(KeyboardInterrupt), OpenTurn(turn):
        raise KeyboardInterrupt
    asyncio.run(turn.abandon(ValueError()))
    asyncio.run(turn.finish(Outcome("late", [], Usage())))
    assert (evolution.episodes(), [event.reason for event in evolution.events("abandoned")]) == (
        [],
        ["the run ended with KeyboardInterrupt"],
    )


async def test_cancelling_solve_abandons_the_turn(coevo_engine):
    async def agent(task, briefing):
        running.cancel()
        await asyncio.Event().wait()

    evolution = coevo_engine(agent)
    await asyncio.wait([running := asyncio.ensure_future(evolution.solve("q"))])
    assert (running.cancelled(), len(evolution.events("abandoned"))) == (True, 1)


def test_a_model_serves_another_scope_only_once_it_is_known_to_be_shared():
    served, model = ModelsByScope(), object()
    served.remember(Call("1", Task(text="q", scope="a"), {}), model, "first")
    served.remember(Call("2", Task(text="q", scope="b"), {}, replay=True), model, "replay")
    assert [served.find("1"), served.find(scope="a"), served.find(scope="b")] == ["first", "first", None]
    served.remember(Call("3", Task(text="q", scope="c"), {}), model, "second")
    assert served.find(scope="b") == "first"


async def test_a_stream_keeps_its_tags_and_may_yield_none():
    async def stream():
        yield None
        yield current_tags()

    with tagged(scope=7):
        kept = keep_tags(stream())
    assert ([item async for item in kept], current_tags()) == ([None, {"scope": "7"}], {})


def test_the_first_id_is_kept_and_a_dict_is_found_by_its_parts():
    message, result = Task(text="said"), {}
    for item, episode in [(result, "1"), (message, "1"), (message, "2")]:
        attach_episode(item, episode)
    assert find_episode(result, message) == "1"
    with pytest.raises(FeedbackError, match="This dict carries no episode"):
        find_episode(result)
