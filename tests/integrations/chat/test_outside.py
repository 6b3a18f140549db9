"""Real middleware, and the providers' own clients against servers on loopback."""

import json

import pytest
from agent_framework import Agent, Message, agent_middleware, chat_middleware
from agent_framework.openai import OpenAIChatClient
from agent_framework_anthropic import AnthropicClient
from anthropic import AsyncAnthropic
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, wrap_model_call
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import HumanMessage
from langchain_google_genai import ChatGoogleGenerativeAI

import coevo_agent_framework
import coevo_langchain
from chat_support import AgentFramework, Desk, Teaches, Votes, chat_openai, rate
from coevo_plugins import Briefing, Budget, FeedbackError, Insight, Policy, SetupError, ToolCall, hookimpl
from provider_support import call, text_of
from support import Raw

RULE = "Heating goes to facilities."
ASKED = {"messages": [("user", "The boiler hums")]}
CLAUDE = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
CLAUDE |= {"content": [{"type": "text", "text": "Hello."}], "usage": {"input_tokens": 9, "output_tokens": 3}}
GEMINI = {"candidates": [{"content": {"role": "model", "parts": [{"text": "Hello."}]}, "finishReason": "STOP"}]}


def always(server, body):
    server._respond = lambda *_: Raw(200, json.dumps(body))
    return server.url.removesuffix("/v1")


@pytest.fixture(params=["wrapper", "middleware first", "middleware last"])
def langchain(request, engine):
    def make(model, tools=(), more=()):
        if request.param == "wrapper":
            return coevo_langchain.coevolve(
                create_agent(model, tools, middleware=more, name="desk"), evolution=engine()
            )
        teacher = coevo_langchain.CoevolveMiddleware(name="desk", evolution=engine())
        agent = create_agent(
            model, tools, middleware=[teacher, *more] if "first" in request.param else [*more, teacher]
        )
        agent.teacher, agent.evolution = teacher, teacher.evolution
        return agent

    return make


@pytest.mark.parametrize("question", ["Is this spam?", [HumanMessage("Is this spam?")]])
async def test_a_middlewares_own_call_is_neither_the_task_nor_briefed(langchain, provider, question):
    @wrap_model_call
    def guard(request, handler):
        request.model.invoke(question)
        return handler(request)

    agent = langchain(chat_openai(provider.url), more=[guard])
    await rate(agent, agent.invoke(ASKED), rule=RULE)
    agent.invoke(ASKED)
    assert [RULE in json.dumps(one) for one in provider.requests[-2:]] == [False, True]
    assert {one.task.text for one in agent.evolution.episodes()} == {"The boiler hums"}


ADDED = [["The boiler hums", "(One word only.)"], ["From the handbook: be brief.\n\nThe boiler hums"]]


@pytest.mark.parametrize("texts", ADDED)
@pytest.mark.parametrize("kind", [agent_middleware, chat_middleware])
async def test_what_agent_framework_middleware_adds_is_no_part_of_the_task(provider, engine, kind, texts):
    async def nudge(context, call_next):
        context.messages = [Message("user", [text]) for text in texts]
        await call_next()

    agent = coevo_agent_framework.coevolve(
        AgentFramework(provider.url).build(middleware=[kind(nudge)]), evolution=engine()
    )
    await rate(agent, await agent.run("The boiler hums"), expected="facilities")
    assert [(one.task, one.answer) for one in agent.evolution.insights()] == [("The boiler hums", "facilities")]


@pytest.mark.parametrize("texts", ADDED)
async def test_what_langchain_middleware_adds_is_no_part_of_the_task(langchain, provider, texts):
    @wrap_model_call
    def nudge(request, handler):
        own = {one.text: one for one in request.messages}
        return handler(request.override(messages=[own.get(text, HumanMessage(text)) for text in texts]))

    agent = langchain(chat_openai(provider.url), more=[nudge])
    await rate(agent, agent.invoke(ASKED), expected="facilities")
    assert [(one.task, one.answer) for one in agent.evolution.insights()] == [("The boiler hums", "facilities")]


async def test_the_task_is_all_that_the_user_said_in_the_turn(framework, provider, engine):
    agent, said = framework.wrapped(evolution := engine()), ["The boiler hums.", "Who mends that?"]
    if isinstance(framework, AgentFramework):
        result = await agent.run([Message("user", [text]) for text in said])
    else:
        result = await agent.ainvoke(
            {"messages": [("user", text) for text in said]}, {"configurable": {"thread_id": "1"}}
        )
    await rate(agent, result, expected="facilities")
    assert {evolution.episodes()[0].task.text, evolution.insights()[0].task} == {"\n".join(said)}


async def test_staff_can_name_a_tool_that_middleware_hid(langchain, provider):
    def opening_hours() -> str:
        """Say when it is open."""

    @wrap_model_call
    def hide(request, handler):
        return handler(request.override(tools=request.tools[:1]))

    agent = langchain(chat_openai(provider.url), [opening_hours, Desk().refund], [hide])
    await rate(agent, result := agent.invoke(ASKED), expected_calls=[{"name": "refund", "arguments": {"order": "7"}}])
    assert [one.tool_calls[0].name for one in agent.evolution.insights()] == ["refund"]
    with pytest.raises(FeedbackError, match="opening_hour"):
        await rate(agent, result, expected_calls=[{"name": "opening_hour"}])


async def test_an_outage_that_middleware_answers_for_marks_nobody_down(provider, engine):
    provider.reply = lambda messages: Raw(503, "{}")
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0)
    agent = coevo_langchain.coevolve(create_agent(chat_openai(provider.url), middleware=[retry]), evolution=engine())
    await rate(agent, agent.invoke(ASKED), score=0, expected="facilities")
    (episode,) = agent.evolution.episodes()
    assert (episode.score, episode.credits, [one.answer for one in agent.evolution.insights()]) == (
        None,
        {},
        ["facilities"],
    )


async def test_status_says_which_examples_were_left_out_and_the_rules_arrive(framework, provider, engine):
    def picky(messages):
        return Raw(400, '{"error": {"message": "No."}}') if "shown-task" in json.dumps(messages) else "fine"

    provider.reply, evolution = picky, engine(plugins=[Teaches()])
    agent = framework.wrapped(evolution)
    evolution.add_insight(RULE)
    await framework.ask(agent, "The boiler hums")
    assert RULE in provider.last
    assert ["without 2 of its examples" in one for one in evolution.status().warnings] == [True]
    provider.reply = lambda messages: "fine"
    await framework.ask(agent, "The boiler hums")
    assert evolution.status().warnings == []


async def test_a_model_with_no_system_role_still_gets_the_rules(framework, provider, engine):
    refusal = Raw(400, '{"error": {"message": "Developer instruction is not enabled for this model"}}')
    provider.reply = lambda messages: refusal if messages[0]["role"] == "system" else "fine"
    agent = framework.wrapped(evolution := engine(), prompt=None)
    evolution.add_insight(RULE)
    for _ in range(2):
        await framework.ask(agent, "The boiler hums")
    assert (len(provider.requests), RULE in text_of(provider.requests[-1]["messages"][0])) == (3, True)


async def test_a_member_that_cant_be_shown_the_calls_as_calls_sits_the_step_out(wrapping, provider, engine):
    refusal = Raw(400, '{"error": {"message": "Function call is missing a thought_signature"}}')

    def gemini(messages):
        if messages[-1]["role"] != "tool":
            return call("refund", order="7")
        return refusal if "You are b." in json.dumps(messages) else "Done."

    provider.reply, desk = gemini, Desk()
    evolution = engine(plugins=[Votes()], policy=Policy(extends="adaptive", budget=Budget(extra_calls=None)))
    members = [wrapping.build(desk.refund, name=name, prompt=f"You are {name}.") for name in "ab"]
    result = await wrapping.ask(wrapping.wrap(members, evolution=evolution), "Refund it")
    assert (wrapping.text(result), desk.runs) == ("Done.", ["7"])
    assert "You have called" not in json.dumps(provider.requests)


def responses(*parts):
    """https://platform.openai.com/docs/api-reference/responses"""
    output = [
        {
            "type": "message",
            "id": phase,
            "role": "assistant",
            "phase": phase,
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }
        for phase, text in parts
    ]
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": "completed",
        "output": output,
    }


async def test_commentary_is_no_part_of_the_answer(server, engine):
    always(server, responses(("commentary", "Let me look."), ("final_answer", "facilities")))
    evolution, model = engine(), chat_openai(server.url, use_responses_api=True)
    coevo_langchain.coevolve(create_agent(model, name="a"), evolution=evolution).invoke(ASKED)
    other = Agent(client=OpenAIChatClient(base_url=server.url, api_key="x", model="m"), name="b")
    await coevo_agent_framework.coevolve(other, evolution=evolution).run("The boiler hums")
    assert [one.answer for one in evolution.episodes()] == ["facilities"] * 2


async def test_a_check_comes_before_its_call_on_the_responses_api(server, engine):
    class Worked:
        @hookimpl
        def coevo_brief(self):
            made = (ToolCall(name="refund", arguments={"order": "shown-order"}),)
            return Briefing(examples=[Insight(kind="example", text="Refund it", tool_calls=made, check="Late? No.")])

    always(server, responses(("final_answer", "Hi.")))
    client = OpenAIChatClient(base_url=server.url, api_key="x", model="m")
    original = Agent(client=client, name="a", tools=[Desk().refund], default_options={"store": False})
    await coevo_agent_framework.coevolve(original, evolution=engine(plugins=[Worked()])).run("Refund it")
    sent = json.dumps(server.requests[-1]["input"])
    assert sent.index("Late? No.") < sent.index("shown-order")


async def test_instructions_as_blocks_keep_their_cache_mark(server, engine):
    """https://docs.claude.com/en/docs/build-with-claude/prompt-caching"""
    client = AnthropicClient(model="m", anthropic_client=AsyncAnthropic(base_url=always(server, CLAUDE), api_key="x"))
    blocks = [{"type": "text", "text": "You run the desk.", "cache_control": {"type": "ephemeral"}}]
    original = Agent(client=client, name="a", default_options={"instructions": blocks})
    agent = coevo_agent_framework.coevolve(original, evolution=engine())
    agent.evolution.add_insight(RULE)
    await agent.run("The boiler hums")
    own, ours = server.requests[-1]["system"]
    assert (own, RULE in ours["text"]) == (blocks[0], True)
    assert agent.evolution.episodes()[0].attempts[0].setup.instructions == "You run the desk."


def test_a_cache_mark_doesnt_stop_rehearsal(langchain, server):
    model = ChatAnthropic(model="claude-sonnet-4-5", base_url=always(server, CLAUDE), api_key="x", max_tokens=99)
    (agent := langchain(model, [Desk().refund], [AnthropicPromptCachingMiddleware()])).invoke(ASKED)
    assert agent.evolution.episodes()[0].attempts[0].trace[0].rehearsable


@pytest.mark.parametrize(
    ("options", "tools"), [({"cached_content": "cachedContents/a"}, []), ({}, [{"google_search": {}}])]
)
def test_gemini_gets_the_rules_beside_cached_content_or_its_own_tools(langchain, server, options, tools):
    """https://ai.google.dev/gemini-api/docs/caching"""
    model = ChatGoogleGenerativeAI(
        model="gemini-2.5-flash", base_url=always(server, GEMINI), api_key="x", vertexai=False, **options
    )
    (agent := langchain(model, tools)).evolution.add_insight(RULE)
    agent.invoke(ASKED)
    assert RULE in json.dumps(server.requests[-1])
    assert not agent.evolution.episodes()[0].attempts[0].trace[0].rehearsable


def test_a_langchain_that_has_moved_its_model_call_is_refused(provider, engine, monkeypatch):
    monkeypatch.setattr("coevo_langchain.agents._HANDLERS", ())
    with pytest.raises(SetupError, match="CoevolveMiddleware"):
        coevo_langchain.coevolve(create_agent(chat_openai(provider.url)), evolution=engine())
