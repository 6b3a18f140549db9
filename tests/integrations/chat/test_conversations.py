"""Each request of a conversation begins with the whole of the one before."""

import json
import re
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import Field

from chat_support import Desk, Teaches, chat_openai, rate
from coevo_langchain import briefed, coevolve
from coevo_plugins import Briefing, Policy, hookimpl, tagged
from provider_support import TOO_LONG, text_of

TOPICS = ("the courier lost my parcel near the old depot", "this invoice shows the tax twice on each line")


def only_grows(requests):
    """Agent Framework itself gives a message its author's name when it saves it."""
    chats = [[message | {"name": None} for message in one["messages"]] for one in requests]
    return len(chats) > 1 and all(after[: len(before)] == before for before, after in pairwise(chats))


@pytest.mark.slow
async def test_it_holds_in_tool_loops_across_restarts_and_from_an_empty_briefing(framework, provider, engine, tmp_path):
    provider.reply = desk = Desk()
    for at, rule in enumerate((None, "Be kind.", None, "Be brief.")):
        evolution = engine(store=tmp_path / "store.db")
        agent = framework.wrapped(evolution, desk.refund)
        if rule:
            evolution.add_insight(rule)
        await framework.ask(agent, f"refund A{at}", "thread")
        await evolution.aclose()
    assert only_grows(provider.requests)
    assert (len(provider.requests), provider.last.count("Be kind."), provider.last.count("Be brief.")) == (8, 1, 1)
    assert "Be kind." not in framework.saved()


@pytest.mark.slow
async def test_a_later_turn_gets_closer_examples_masked_as_before(framework, provider, engine):
    agent = framework.wrapped(evolution := engine())
    for topic in TOPICS:
        for at in range(4):
            asked = await framework.ask(agent, f"{topic} {at}, says ann@example.com or bob@example.com")
            await rate(agent, asked, expected=f"answer-{topic[:8]}")
    provider.requests.clear()
    for text in (f"{TOPICS[0]}, says bob@example.com", TOPICS[1], "thank you"):
        await framework.ask(agent, text, "thread")
    assert only_grows(provider.requests)
    assert "answer-this inv" in text_of(provider.requests[1]["messages"][-1])
    assert "ann@example.com" not in provider.last
    assert "answer-" not in evolution.episodes()[-1].plan.model_dump_json()


async def test_a_persona_stays_and_a_check_is_hidden_after_its_example_has_passed(framework, provider, engine):
    class OnlyFirst(Teaches):
        @hookimpl
        def coevo_brief(self, task):
            first = super().coevo_brief().model_copy(update={"persona": "You are calm."})
            return first if task.text == "one" else Briefing()

    provider.reply = lambda messages: "<check>Is it late? No.</check>\nfine"
    agent = framework.wrapped(engine(plugins=[OnlyFirst("Is it late? Yes.")]))
    results = [await framework.ask(agent, text, "thread") for text in ("one", "two", "three")]
    assert [framework.text(one) for one in results] == ["fine"] * 3
    assert only_grows(provider.requests)
    assert "no longer apply" in text_of(provider.requests[1]["messages"][-1])


async def test_a_note_has_a_code_of_its_own_conversation_and_the_policys_wording(framework, provider, engine):
    prompts = {"conversation_note": "[[{{ code }}]] {{ note }}"}
    agent = framework.wrapped(evolution := engine(policy=Policy(extends="adaptive", prompts=prompts)))
    for thread in "ab":
        await framework.ask(agent, "hello", thread)
    evolution.add_insight("Be kind.")
    for thread in "ab":
        await framework.ask(agent, "again", thread)
    first, second = (re.match(r"\[\[(\w+)\]\]", text_of(one["messages"][-1]))[1] for one in provider.requests[2:])
    assert first != second


async def test_an_overflow_sheds_the_earlier_turns_examples_and_keeps_the_rules(framework, provider, engine):
    agent = framework.wrapped(evolution := engine(plugins=[Teaches()]))
    await framework.ask(agent, "one", "thread")
    evolution.add_insight("Be kind.")
    provider.reply = lambda messages: TOO_LONG if "shown-task" in json.dumps(messages) else "fine"
    assert framework.text(await framework.ask(agent, "two", "thread")) == "fine"
    assert all("Be kind." in json.dumps(one) for one in provider.requests[1:])


def test_where_the_model_takes_one_a_note_is_a_system_message(provider, engine):
    model = chat_openai(provider.url, profile={"mid_conversation_system_messages": True})
    agent, chat = coevolve(create_agent(model), evolution=(evolution := engine())), []
    for text in ("one", "two", "three"):  # with no checkpointer, the caller keeps the messages
        chat = agent.invoke({"messages": [*chat, ("user", text)]})["messages"]
        evolution.add_insight(f"Rule after {text}.")
    assert only_grows(provider.requests)
    assert [one["role"][0] for one in provider.requests[-1]["messages"]] == list("uausaus")


def test_each_seat_of_a_graph_has_its_own_conversation(provider, engine):
    seats = [briefed(chat_openai(provider.url), name) for name in ("writer", "editor")]
    nodes = [(one.seat, lambda state, one=one: {"messages": one.invoke(state["messages"])}) for one in seats]
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "writer").compile()
    graph, chat = coevolve(graph, seats=seats, evolution=engine()), []
    for text in ("one", "two", "three"):
        chat = (result := graph.invoke({"messages": [*chat, ("user", text)]}))["messages"]
        graph.feedback(result, seat="editor", rule=f"Rule after {text}.")
    assert only_grows(provider.requests[::2])
    assert only_grows(provider.requests[1::2])
    assert ("Rule after" in json.dumps(provider.requests[::2]), "Rule after two." in provider.last) == (False, True)


class Signing(BaseChatModel):
    """Signs its reasoning over all that it was sent, and refuses reasoning whose signature no longer fits."""

    requests: list = Field(default_factory=list)
    _llm_type = "signing"

    def _generate(self, messages, *_, **__):
        def signature(upto):
            return str(hash(tuple(str(one.text) for one in messages[:upto])))

        self.requests.append(repr([one.content for one in messages]))
        for at, one in enumerate(messages):
            if any(
                block.get("signature", signature(at)) != signature(at) for block in one.content if type(block) is dict
            ):
                raise ValueError("Invalid `signature` in `thinking` block.")
        content = [{"type": "thinking", "thinking": "hm", "signature": signature(None)}, {"type": "text", "text": "ok"}]
        return ChatResult(generations=[ChatGeneration(message=AIMessage(content))])


@pytest.fixture
def signed(engine):
    model = Signing()
    return model, coevolve(create_agent(model, checkpointer=InMemorySaver()), evolution=engine())


def say(agent, text, thread="thread"):
    return agent.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread}})


def test_forgetting_drops_the_signed_reasoning_and_the_thread_goes_on(signed):
    model, agent = signed
    agent.feedback(say(agent, "my secret parcel", "other"), expected="hidden")
    agent.evolution.settle_sync()
    say(agent, "my parcel")
    assert "secret" in model.requests[-1]
    agent.evolution.forget(agent.evolution.episodes()[0].id)
    model.requests.clear()
    say(agent, "two")
    say(agent, "three")
    assert [("secret" in one, one.count("signature")) for one in model.requests] == [(False, 0), (False, 1)]


def test_a_trimmed_thread_gets_every_rule_and_is_refused_only_once(signed):
    model, agent = signed
    say(agent, "one")
    agent.evolution.add_insight("Be kind.")
    chat = say(agent, "two")["messages"]
    model.requests.clear()
    agent.invoke({"messages": [*chat[2:], ("user", "three")]}, {"configurable": {"thread_id": "trimmed"}})
    say(agent, "four", "trimmed")
    assert [(one.count("Be kind."), one.count("signature")) for one in model.requests] == [(1, 1), (1, 0), (1, 1)]


async def test_a_forgotten_scopes_thread_goes_on_without_its_turns(framework, provider, engine):
    agent = framework.wrapped(evolution := engine())
    with tagged(scope="ann"):
        await framework.ask(agent, "I have gout", "thread")
        evolution.forget(scope="ann")
        provider.requests.clear()
        await rate(agent, await framework.ask(agent, "any cake?", "thread"), score=1)
    assert "gout" not in str([provider.requests, evolution.episodes(), evolution.insights()])


async def test_a_forgotten_turn_is_neither_sent_nor_stored_again(framework, provider, engine):
    agent = framework.wrapped(evolution := engine())
    for text in ("hello", "I have gout"):
        await framework.ask(agent, text, "thread")
    evolution.forget(evolution.episodes()[-1].id)
    provider.requests.clear()
    for text in ("any cake?", "thanks"):
        await rate(agent, await framework.ask(agent, text, "thread"), score=1)
    assert [text_of(one) for one in provider.requests[0]["messages"][1:]] == ["hello", "fine", "any cake?"]
    assert "gout" not in str([provider.requests, evolution.episodes(), evolution.insights()])
