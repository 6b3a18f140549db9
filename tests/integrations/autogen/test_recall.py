import json

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ModelClientStreamingChunkEvent, TextMessage
from autogen_core.memory import ListMemory
from autogen_core.models import UserMessage
from pydantic import BaseModel

from autogen_support import Client
from coevo_autogen import coevolve
from frugal_support import frugal, label_of, stream, text_on

pytestmark = pytest.mark.slow  # each learns from three dozen tasks


class Ticket(BaseModel):
    desk: str


async def trained(coevo_engine, right, **options):
    client = Client(lambda messages: as_reply(right(messages[-1].content)))
    agent = coevolve(AssistantAgent("clerk", client, **options), evolution=coevo_engine(policy=frugal()))
    for text in stream(36):
        await agent.feedback(await agent.run(task=text), expected=right(text))
        await agent.evolution.settle()
        await agent.reset()
    client.prompts.clear()
    return agent, client


def as_reply(answer):
    return answer if isinstance(answer, str) else json.dumps(answer)


@pytest.mark.parametrize("streams", [False, True])
async def test_a_recalled_reply_is_an_ordinary_message_and_the_next_turn_sees_it(coevo_engine, streams):
    agent, client = await trained(coevo_engine, label_of, model_client_stream=streams)
    first = text_on("refund")
    *events, result = [item async for item in agent.run_stream(task=first)]
    said = result.messages[-1]
    assert (said.content, said.metadata, client.prompts) == ("desk_refund", {"coevo_recalled": "true"}, [])
    assert [one.content for one in events if isinstance(one, ModelClientStreamingChunkEvent)] == [
        said.content
    ] * streams
    assert (await agent.run(task=text_on("login"))).messages[-1].metadata == {}
    assert client.last[-3:-1] == [first, "desk_refund"]


async def test_structured_output_keeps_its_class(coevo_engine):
    agent, client = await trained(coevo_engine, lambda text: {"desk": label_of(text)}, output_content_type=Ticket)
    assert (await agent.run(task=text_on("refund"))).messages[-1].content == Ticket(desk="desk_refund")
    assert not client.prompts


async def test_an_agent_with_tools_is_always_asked(coevo_engine):
    def look_up(order: str) -> str:
        return "sent"

    agent, client = await trained(coevo_engine, label_of, tools=[look_up])
    await agent.run(task=text_on("refund"))
    assert len(client.prompts) == 1


@pytest.mark.parametrize("where", ["memory", "context", "task"])
async def test_nothing_is_recalled_when_the_model_would_be_told_more(coevo_engine, where):
    agent, client = await trained(coevo_engine, label_of, memory=[ListMemory()] if where == "memory" else None)
    task, note = [TextMessage(content=text_on("refund"), source="user")], "This customer goes to finance."
    if where == "context":
        await agent.model_context.add_message(UserMessage(content=note, source="crm"))
    if where == "task":
        agent = coevolve(agent.unwrapped, evolution=agent.evolution, task_text=lambda messages: messages[-1].content)
        task.insert(0, TextMessage(content=note, source="crm"))
    await agent.run(task=task)
    assert len(client.prompts) == 1
