"""Teams in LangChain and Agent Framework: at one model step, and with a selector that learns."""

import json
import re

import pytest
from agent_framework.orchestrations import GroupChatBuilder, HandoffBuilder
from langchain_core.messages import SystemMessage
from langgraph.graph import START, MessagesState, StateGraph

import coevo_agent_framework
import coevo_langchain
from chat_support import AgentFramework, Desk, Votes, chat_openai, rate
from coevo_plugins import Budget, Policy
from provider_support import call, text_of

ROOMY = Policy(extends="adaptive", budget=Budget(extra_calls=None))
DESKS = {"billing": "charged twice on my invoice", "loyalty": "my points balance"}


def careless_lead(messages):
    if messages[-1]["role"] == "tool":
        return "Done."
    return call("refund", order="right" if "Be careful." in text_of(messages[0]) else "wrong")


def pool(wrapping, engine, desk, **options):
    prompts = {"lead": "Be quick.", "second": "Be careful.", "third": "Be careful. Very."}
    agents = [wrapping.build(desk.refund, name=name, prompt=prompt) for name, prompt in prompts.items()]
    return wrapping.wrap(agents, evolution=engine(plugins=[Votes()], **{"policy": ROOMY, **options}))


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_team_settles_each_step_and_the_tool_runs_once(wrapping, provider, engine, streamed):
    provider.reply = careless_lead
    agent = pool(wrapping, engine, desk := Desk())
    if streamed:
        said = "".join([wrapping.token(item) async for item in wrapping.stream(agent, "Refund it")])
    else:
        said = wrapping.text(await wrapping.ask(agent, "Refund it"))
    (episode,) = agent.evolution.episodes()

    assert (said, desk.runs) == ("Done.", ["right"])
    assert (len(provider.requests), episode.usage.calls, episode.runs[0].usage.calls) == (6, 6, 2)
    assert [one.arguments for one in episode.attempts[0].tool_calls] == [{"order": "right"}]
    assert agent.evolution.events("failure") == []


async def test_with_no_budget_the_agent_works_alone(wrapping, provider, engine):
    provider.reply = careless_lead
    agent = pool(wrapping, engine, desk := Desk(), policy=Policy(extends="adaptive", budget=Budget(extra_calls=0)))
    await wrapping.ask(agent, "Refund it")

    assert (desk.runs, len(provider.requests)) == (["wrong"], 2)
    assert [one.agent for one in agent.evolution.episodes()[0].team] == ["lead"]


async def test_if_the_team_fails_the_agent_still_answers(wrapping, provider, engine):
    provider.reply = lambda messages: 400 if "Be careful." in text_of(messages[0]) else careless_lead(messages)
    agent = pool(wrapping, engine, desk := Desk())

    assert (wrapping.text(await wrapping.ask(agent, "Refund it")), desk.runs) == ("Done.", ["wrong"])


@pytest.mark.parametrize(("read_only", "runs"), [(["refund"], ["1", "2"]), ([], ["1"])])
async def test_an_agent_whose_tools_only_read_may_try_again(wrapping, provider, engine, read_only, runs):
    desk = Desk()

    def reply(messages):
        done = messages[-1]["role"] == "tool"
        return text_of(messages[-1]) if done else call("refund", order=str(len(desk.runs) + 1))

    provider.reply = reply
    evolution = engine(read_only=read_only, verifier=lambda task, answer: answer == "refunded 2", policy=ROOMY)
    result = await wrapping.ask(wrapping.wrapped(evolution, desk.refund), "Look it up")

    assert (desk.runs, wrapping.text(result)) == (runs, f"refunded {runs[-1]}")


def advised(messages):
    return [None, *re.findall(r"this request belongs to: (\w+)", json.dumps(messages))][-1] or "billing"


def role(messages):
    return re.search(r"You are (\w+)", json.dumps(messages))[1]


def supervisor(provider, evolution):
    provider.reply = lambda messages: advised(messages) if role(messages) == "boss" else f"{role(messages)} here"
    models = {name: coevo_langchain.briefed(chat_openai(provider.url), name) for name in ("boss", *DESKS)}

    def node(name):
        return lambda state: {"messages": [models[name].invoke([SystemMessage(f"You are {name}"), *state["messages"]])]}

    graph = StateGraph(MessagesState)
    for name in models:
        graph.add_node(name, node(name))
    graph.add_edge(START, "boss").add_conditional_edges("boss", lambda state: state["messages"][-1].text, list(DESKS))
    team = coevo_langchain.coevolve(graph.compile(), seats=list(models.values()), evolution=evolution)
    return team, lambda text: team.ainvoke({"messages": [("user", text)]})


def framework_agents(provider, **more):
    return [AgentFramework(provider.url).build(name=one, prompt=f"You are {one}", **more) for one in ("boss", *DESKS)]


def group_chat(provider, evolution):
    def reply(messages):
        if role(messages) != "boss":
            return f"{role(messages)} here"
        done = any(f"{desk} here" in json.dumps(messages) for desk in DESKS)
        return json.dumps({"terminate": done, "reason": "-", "next_speaker": None if done else advised(messages)})

    provider.reply = reply
    return fresh(
        lambda boss, *desks: GroupChatBuilder(participants=desks, orchestrator_agent=boss), provider, evolution
    )


def handoffs(provider, evolution):
    provider.reply = lambda messages: call(f"handoff_to_{advised(messages)}") if role(messages) == "boss" else "here"
    saving = {"require_per_service_call_history_persistence": True}
    return fresh(
        lambda *agents: HandoffBuilder(participants=agents).with_start_agent(agents[0]), provider, evolution, **saving
    )


def fresh(builder, provider, evolution, **more):
    """A workflow keeps its conversation, so each task gets a new one."""

    def wrapped():
        return coevo_agent_framework.coevolve(builder(*framework_agents(provider, **more)).build(), evolution=evolution)

    return wrapped(), lambda text: wrapped().run(text)


@pytest.mark.slow
@pytest.mark.parametrize("build", [supervisor, group_chat, handoffs])
@pytest.mark.parametrize("told", ["speaker", "thumbs"])
async def test_whoever_chooses_the_speaker_learns(provider, engine, build, told):
    team, ask = build(provider, evolution := engine())
    for at in range(2):
        for desk, topic in DESKS.items():
            result = await ask(f"{topic} {at}")
            right = evolution.episodes(1)[0].workers == [desk]
            await rate(team, result, **({"speaker": desk} if told == "speaker" else {"score": right}))
    episodes = sorted(evolution.episodes(), key=lambda one: one.number)

    assert [one.workers for one in episodes] == [["billing"], ["billing"], ["billing"], ["loyalty"]]
    assert told == "thumbs" or episodes[1].credits == {"boss#1": 0}
    assert evolution.events("failure") == []
