"""A team works on the model steps of an agent with tools, which run only once."""

import asyncio

import pytest
from autogen_core import CancellationToken
from autogen_core.models import FunctionExecutionResultMessage

from autogen_support import agent, call, rate
from chat_support import Votes
from coevo_autogen import coevolve
from coevo_plugins import Budget, Policy, SetupError, tagged
from coevo_plugins.testing import bag_of_words

OPTIONS = {"store": ":memory:", "embedder": bag_of_words, "learning": "manual"}
ROOMY = {"policy": Policy(extends="adaptive", budget=Budget(extra_calls=None)), "plugins": [Votes()], **OPTIONS}


class Shop:
    def __init__(self):
        self.runs = []

    def search(self, words: str) -> str:
        self.runs.append(f"search {words}")
        return "found"

    def refund(self, order: str) -> str:
        self.runs.append(f"refund {order}")
        return "paid"

    def clerk(self, name, *steps, **options):
        def reply(messages):
            return [*steps, "Done."][sum(isinstance(one, FunctionExecutionResultMessage) for one in messages)]

        return agent(name, reply, tools=[self.search, self.refund], **{"max_tool_iterations": 3, **options})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("read_only", "searches"), [([], ["search a"]), (["search"], ["search a", "search b"])])
async def test_only_the_winning_step_acts_and_any_member_may_read(stream, read_only, searches):
    shop = Shop()
    plans = {"x": ("a", "wrong"), "y": ("a", "right"), "z": ("b", "right")}
    clerks = [
        shop.clerk(name, call("search", words=words), call("refund", order=order), model_client_stream=stream)
        for name, (words, order) in plans.items()
    ]
    result = await coevolve(clerks, read_only=read_only, **ROOMY).run(task="Refund it")

    assert sorted(shop.runs) == ["refund right", *searches]
    assert result.messages[-1].content == "Done."


async def test_only_members_that_would_have_done_the_same_are_credited():
    shop = Shop()
    clerks = [shop.clerk(name, call("refund", order=order)) for name, order in zip("xyz", "122", strict=True)]
    pool = coevolve(clerks, **ROOMY)

    assert (await rate(pool, "Refund it", score=1)).credits == {"y#1": 1, "z#1": 1}
    assert [one.tool_calls[0].arguments for one in pool.evolution.insights("example")] == [{"order": "2"}]


@pytest.mark.parametrize(("traces", "proposed"), [(True, "refund"), (False, "something else")])
async def test_the_story_says_what_an_outvoted_member_proposed(traces, proposed):
    shop = Shop()
    clerks = [shop.clerk(name, call("refund", order=order)) for name, order in zip("xyz", "122", strict=True)]
    pool = coevolve(clerks, traces=traces, **ROOMY)
    (told,) = [one for one in pool.evolution.explain((await rate(pool, "Refund it", score=1)).id).why if "took" in one]

    assert (", step 1: x#1 proposed" in told, proposed in told, "took that of" in told) == (True, True, True)


async def test_an_agent_with_other_tools_is_left_out():
    shop = Shop()
    other = agent("y", call("search", words="a"), tools=[shop.search])
    pool = coevolve([shop.clerk("x", call("refund", order="1")), other], **ROOMY)
    await pool.run(task="Refund it")

    assert (shop.runs, other._model_client.prompts) == (["refund 1"], [])


async def test_cancelling_stops_the_members():
    shop, token, asked = Shop(), CancellationToken(), asyncio.Event()

    async def hang(messages):
        asked.set()
        await asyncio.Event().wait()

    pool = coevolve([agent(name, hang, tools=[shop.refund]) for name in "xyz"], **ROOMY)
    running = asyncio.ensure_future(pool.run(task="Refund it", cancellation_token=token))
    await asked.wait()
    token.cancel()

    with pytest.raises(asyncio.CancelledError):
        await running
    assert (shop.runs, pool.evolution.episodes()) == ([], [])


@pytest.mark.slow
async def test_the_default_policy_escalates_a_hard_task_within_its_budget():
    shop = Shop()

    def clerk(name, fails_on):
        def reply(messages):
            number = int(messages[-1].content.split()[-1])
            return call("refund", order=name if number % 3 == fails_on else "right")

        return agent(name, reply, tools=[shop.refund])

    policy = Policy(extends="adaptive", without=["codream", "proof"], settings={"escalation": {"below": 0.9}})
    pool = coevolve([clerk(name, at) for at, name in enumerate("xyz")], policy=policy, **OPTIONS)
    right = [{"name": "refund", "arguments": {"order": "right"}}]
    with tagged(type="refunds"):
        episodes = [await rate(pool, f"Refund {at}", expected_calls=right) for at in range(80)]
    teams = [one for one in episodes if one.structure == "tiebreak"]

    assert teams
    assert all(one.score == 1 for one in teams)
    assert len(shop.runs) == 80
    assert sum(one.calls for one in pool.evolution.usage().values()) <= 1.5 * 80


def test_a_misspelt_tool_is_refused():
    with pytest.raises(SetupError, match=r"read_only= names 'serch'.*Did you mean 'search'"):
        coevolve(Shop().clerk("x"), read_only=["serch"], **OPTIONS)
