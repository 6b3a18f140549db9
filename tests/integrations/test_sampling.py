"""A second try is sampled where the agent is set to a temperature of 0, and the agent itself is left as it was."""

import dspy
import pytest
from agent_framework import Agent
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent

import coevo_agent_framework
import coevo_autogen
import coevo_dspy
import coevo_langchain
from autogen_support import INFO
from chat_support import chat_openai, completions_client
from coevo_plugins import Budget, Policy
from coevo_plugins.testing import bag_of_words
from dspy_support import scripted

OPTIONS = {
    "store": ":memory:",
    "embedder": bag_of_words,
    "learning": "manual",
    "policy": Policy(extends="adaptive", settings={"retry": {"attempts": 2}}, budget=Budget(extra_calls=None)),
    "verifier": lambda task, answer: False,
}
each = pytest.mark.parametrize(("own", "sent"), [({"temperature": 0}, [0, 1, 0, 1]), ({}, [None] * 4)])


@each
async def test_autogen(server, own, sent):
    model = OpenAIChatCompletionClient(model="m", base_url=server.url, api_key="x", model_info=INFO, **own)
    agent = coevo_autogen.coevolve(AssistantAgent("a", model), **OPTIONS)
    for _ in range(2):
        await agent.run(task="Add it up")
    await model.close()
    assert [one.get("temperature") for one in server.requests] == sent


@each
async def test_langchain(server, own, sent):
    agent = coevo_langchain.coevolve(create_agent(chat_openai(server.url, **own), name="a"), **OPTIONS)
    for _ in range(2):
        await agent.ainvoke({"messages": [{"role": "user", "content": "Add it up"}]})
    assert [one.get("temperature") for one in server.requests] == sent


@each
async def test_agent_framework(server, own, sent):
    original = Agent(client=completions_client(server.url), name="a", default_options=own)
    agent = coevo_agent_framework.coevolve(original, **OPTIONS)
    for _ in range(2):
        await agent.run("Add it up")
    assert [one.get("temperature") for one in server.requests] == sent


@each
def test_dspy(own, sent):
    seen = []
    program = coevo_dspy.coevolve(dspy.Predict("question -> answer", **own), **OPTIONS)
    with dspy.context(lm=scripted(lambda request: seen.append(request.config.temperature) or {"answer": "7"})):
        for _ in range(2):
            program(question="Add it up")
    assert seen == sent
