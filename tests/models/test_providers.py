"""What providers report and demand, for our own endpoint client and for agents that are plain functions."""

import json

import pytest
from openai import BadRequestError, OpenAI

from coevo_plugins import ModelError, OpenAIEmbedder, OpenAIModel, Reply, ToolCall
from coevo_plugins.records.chat import call_messages
from coevo_plugins.testing.providers import STRICT_PROVIDERS, StrictProvider
from support import Raw, teach

TOOLS = [{"type": "function", "function": {"name": "look_up"}}]
ASKED = {"role": "user", "content": "where is it"}


def completion(finish_reason="stop", **usage):
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": "Refund unless"}}
    return Raw(200, json.dumps({"choices": [choice], "usage": {"prompt_tokens": 20, "completion_tokens": 4, **usage}}))


@pytest.mark.parametrize(("total", "written"), [(24, 4), (500, 480), (None, 4)])
def test_thinking_that_shows_only_in_the_total_is_counted(server, total, written):
    server.reply = lambda messages: completion(total_tokens=total)
    assert OpenAIModel("m", base_url=server.url)([ASKED]).usage.completion_tokens == written


@pytest.mark.parametrize(("reason", "cut"), [("stop", False), ("content_filter", True), ("SAFETY", True)])
def test_a_filtered_reply_is_truncated(server, reason, cut):
    server.reply = lambda messages: completion(reason)
    assert OpenAIModel("m", base_url=server.url)([ASKED]).truncated == cut


@pytest.mark.parametrize(("limit", "indexed"), [(10, range(1, 99)), (1, ()), (99, range(99))])
def test_embeddings_keep_their_order_with_any_batch_limit_and_no_index(server, limit, indexed):
    def respond(body, authorization):
        rows = [
            {"embedding": [float(text)], **({"index": at} if at in indexed else {})}
            for at, text in enumerate(body["input"])
        ]
        return (
            Raw(200, json.dumps({"data": rows}))
            if len(rows) <= limit
            else Raw(400, '{"error": {"message": "Too many."}}')
        )

    server._respond = respond
    assert OpenAIEmbedder("m", base_url=server.url)([str(at) for at in range(40)]) == [[at] for at in range(40)]


def test_missing_embeddings_are_an_error(server):
    server._respond = lambda body, authorization: Raw(200, json.dumps({"data": [{"embedding": [1.0]}]}))
    with pytest.raises(ModelError, match="1 embeddings for 2 texts"):
        OpenAIEmbedder("m", base_url=server.url)(["a", "b"])


@pytest.mark.parametrize("name", STRICT_PROVIDERS)
def test_the_endpoint_client_meets_a_demand_after_one_refusal(name):
    called = call_messages([ToolCall(name="look_up", result="found")], None, "call", 0)
    with StrictProvider(name, "look_up", {"content": "Shipped."}) as server:
        model = OpenAIModel("m", base_url=server.url)
        assert [model([ASKED, *called, ASKED, *called]).text for _ in range(2)] == ["Shipped."] * 2
        assert len(server.refused) == 1


def desk_on(server):
    def desk(task, briefing):
        messages = briefing.messages(task, system="You run the desk.", tools=TOOLS)
        with OpenAI(base_url=server.url, api_key="x") as client:
            while True:
                messages.append(
                    reply := client.chat.completions.create(model="m", messages=messages).choices[0].message
                )
                if not reply.tool_calls:
                    return Reply(text=reply.content, messages=messages, tools=TOOLS)
                messages.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "found"})

    return desk


@pytest.mark.parametrize("name", ["deepseek", "mistral"])
@pytest.mark.parametrize("repeatable", [True, False])
async def test_a_functions_refusal_is_remembered_in_the_store(evolve, tmp_path, name, repeatable):
    with StrictProvider(name, "look_up", {"content": "Shipped."}) as server:
        options = {"store": tmp_path / "s.db", "repeatable": repeatable}
        await teach(evo := evolve(desk_on(server), **options), "where is order one", score=1)
        if repeatable:
            await evo.solve("where is order two", type="t")
        else:
            with pytest.raises(BadRequestError):  # it may have acted, so it isn't run again
                await evo.solve("where is order two", type="t")
        await evo.aclose()
        assert (await evolve(desk_on(server), **options).solve("where is order three", type="t")).answer == "Shipped."
        assert (len(server.refused), "order one" in server.requests[-1]) == (1, True)
