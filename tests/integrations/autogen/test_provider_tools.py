"""Learning never makes a provider search, or run a tool."""

import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

from autogen_support import INFO, Client, agent, rate
from coevo_plugins import Budget, Policy
from support import Asker

CONTROLS = Policy(extends="adaptive", settings={"proof": {"share": 1}}, budget=Budget(extra_calls=None))
HOSTED = {
    "web_search_options": {"web_search_options": {"search_context_size": "low"}},
    "mcp_servers": {"extra_body": {"mcp_servers": [{"name": "shop"}], "top_k": 5}},
    "tools": {"extra_body": {"tools": [{"type": "code_interpreter"}]}},
    "data_sources": {"extra_body": {"data_sources": [{"type": "azure_search"}]}},
    "gpt-4o-search-preview": {"model": "gpt-4o-search-preview"},
}


class Fallback(Client):
    def __init__(self, *clients):
        super().__init__("")
        self.clients = clients

    async def create(self, messages, **options):
        return await self.clients[0].create(messages, **options)


@pytest.mark.parametrize("place", ["agent", "inside another client", "selector"])
@pytest.mark.parametrize("hosted", HOSTED)
@pytest.mark.slow
async def test_only_the_users_own_tasks_carry_a_providers_tool(wrap, server, hosted, place):
    server.reply = lambda messages: "a"
    real = OpenAIChatCompletionClient(
        **{"model": "m", "base_url": server.url, "api_key": "x", "model_info": INFO, **HOSTED[hosted]}
    )
    if place == "selector":
        original = SelectorGroupChat([agent("a"), agent("b")], real, max_turns=1)
    else:
        original = AssistantAgent("a", real if place == "agent" else Fallback(real))
    wrapped = wrap(original, policy=CONTROLS, plugins=[Asker()])
    for number in range(4):
        await rate(wrapped, f"refund order {number}", expected="escalated")
    await real.close()
    assert sum(repr(hosted) in str(request) for request in server.requests) == 4
    # Where the tool can be taken off, the agent's model still writes for learning.
    assert (len(server.requests) > 4) == (place == "agent" and "model" not in HOSTED[hosted])
