import asyncio
import json
from concurrent.futures import CancelledError
from uuid import uuid4

import pytest

from chat_support import LangChainMiddleware
from coevo_langchain import CoevolveMiddleware
from coevo_plugins.kit import current_tags
from coevo_plugins.testing import ADAPTER_CHECKS, AdapterHarness, check_adapter
from provider_support import TOO_LONG, call


@pytest.mark.slow
@pytest.mark.parametrize("check", ADAPTER_CHECKS)
async def test_conformance_over_http(framework, provider, check):
    loop, replying, parts = asyncio.get_running_loop(), [], {}

    def build(model, tool):
        def reply(messages):
            if tool and messages[-1]["role"] != "tool":
                return call(tool.__name__)
            replying.append(own := asyncio.run_coroutine_threadsafe(model(json.dumps(messages)), loop))
            try:
                return own.result()
            except (RuntimeError, CancelledError):
                return TOO_LONG

        provider.reply = reply
        if tool:
            tool.__doc__ = "Look it up."
        parts[id(agent := framework.build(tool))] = tool
        return agent

    def on_server(url, tool):
        framework.url = url
        parts[id(agent := framework.build(tool))] = tool
        return agent

    def with_middleware(agent, evolution):
        teacher = CoevolveMiddleware(name="desk", evolution=evolution)
        agent = framework.build(parts[id(agent)], more=[teacher])
        agent.feedback, agent.withdraw_feedback, agent.evolution = (
            teacher.feedback,
            teacher.withdraw_feedback,
            evolution,
        )
        return agent

    async def ask(agent, text):
        # One thread for each agent, unless its tasks overlap.
        thread = uuid4().hex if check == "concurrent_runs" else vars(agent).setdefault("thread", uuid4().hex)
        return await framework.ask(agent, text, thread)

    async def history(agent):
        return framework.saved()

    def start(agent, text):
        if isinstance(framework, LangChainMiddleware):  # it first runs when the graph does, so the config has the scope
            config = {"configurable": {"thread_id": "one", "coevo_scope": current_tags()["scope"]}}
            return agent.ainvoke({"messages": [("user", text)]}, config)
        return framework.start(agent, text)

    wrap = with_middleware if isinstance(framework, LangChainMiddleware) else framework.wrap
    try:
        await check_adapter(
            AdapterHarness(
                build, wrap, ask, history, concurrent=True, continues=True, start=start, on_server=on_server
            ),
            check,
        )
    finally:
        for one in replying:
            one.cancel()
