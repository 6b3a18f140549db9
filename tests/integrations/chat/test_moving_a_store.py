import json

import dspy
import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient

import coevo_autogen
import coevo_dspy
from autogen_support import INFO
from chat_support import PROMPT, Desk, rate
from provider_support import call

RULE = "Always write order ids in capitals."


@pytest.fixture
async def store(provider, engine, tmp_path):
    """Taught through AutoGen, and closed."""
    provider.reply = desk = Desk()
    client = OpenAIChatCompletionClient(base_url=provider.url, api_key="x", model="m", model_info=INFO)
    plain = AssistantAgent("desk", client, tools=[desk.refund], system_message=PROMPT)
    with engine(store=tmp_path / "desk.db") as evolution:
        agent = coevo_autogen.coevolve(plain, evolution=evolution)
        right = [{"name": "refund", "arguments": {"order": "TAUGHT"}}]
        await rate(agent, await agent.run(task="please refund A1"), rule=RULE, expected_calls=right)
    provider.requests.clear()
    return tmp_path / "desk.db"


def check(request):
    system, *chat = request["messages"]
    assert RULE in json.dumps(system)
    assert "please refund A1" in json.dumps(chat[0])
    assert chat[1]["role"] == "assistant"
    assert all(word in json.dumps(chat[1]) for word in ("refund", "TAUGHT"))


async def test_a_chat_framework_finds_what_autogen_learned(store, framework, provider, engine):
    await framework.ask(framework.wrapped(engine(store=store), Desk().refund), "please refund other")
    check(provider.requests[0])


@pytest.mark.parametrize("native", [False, True])
def test_dspy_finds_what_autogen_learned(store, provider, engine, native):
    submitted = json.dumps({"tool_calls": [{"name": "submit", "args": {"reply": "-"}}]})
    text = f"[[ ## next_thought ## ]]\nDone.\n\n[[ ## tool_calls ## ]]\n{submitted}"
    provider.reply = lambda messages: call("submit", reply="-") if provider.requests[-1].get("tools") else text
    lm = dspy.LM("openai/gpt-4o", model_type="chat", api_base=provider.url, api_key="x", cache=False)
    program = coevo_dspy.coevolve(
        dspy.ReAct("request -> reply", [Desk().refund]), name="desk", evolution=engine(store=store)
    )
    with dspy.context(lm=lm, adapter=dspy.ChatAdapter(use_native_function_calling=native)):
        program(request="please refund other")
    check(provider.requests[0])
