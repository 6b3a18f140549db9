import pytest
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import FunctionExecutionResultMessage
from autogen_ext.models.openai import OpenAIChatCompletionClient

from autogen_support import INFO, agent, call
from coevo_autogen import coevolve
from coevo_plugins import SetupError
from coevo_plugins.testing import ADAPTER_CHECKS, AdapterHarness, check_adapter


def build_agent(model, tool):
    def reply(messages):
        if tool and not isinstance(messages[-1], FunctionExecutionResultMessage):
            return call(tool.__name__)
        return model(repr(messages))

    return agent("a", reply, tools=[tool] if tool else None, reflect_on_tool_use=True)


def real_agent(url, tool):
    model = OpenAIChatCompletionClient(model="m", base_url=url, api_key="x", model_info=INFO, max_retries=0)
    return AssistantAgent("a", model, tools=[tool], max_tool_iterations=2)


def build_team(model, tool):
    return RoundRobinGroupChat([build_agent(model, tool)], max_turns=1)


@pytest.mark.parametrize("check", ADAPTER_CHECKS)
@pytest.mark.parametrize("build", [build_agent, pytest.param(build_team, marks=pytest.mark.slow)])
async def test_it_conforms(build, check):
    def ask(one, text):
        return one.run(task=text)

    def on_server(url, tool):
        made = real_agent(url, tool)
        return made if build is build_agent else RoundRobinGroupChat([made], max_turns=1)

    own = {"continues": True, "start": ask, "on_server": on_server}
    harness = AdapterHarness(build, coevolve, ask, lambda one: one.save_state(), **own)
    await check_adapter(harness, check)


def test_a_misspelt_option_of_its_own_is_suggested(wrap):
    with pytest.raises(SetupError, match=r"no option 'team_sise'\. Did you mean 'team_size'"):
        wrap(agent("a"), team_sise=2)


async def test_an_adapter_that_meets_no_demand_fails_on_strict_providers(monkeypatch):
    monkeypatch.setattr("coevo_plugins.records.providers.DEMANDS", {})
    harness = AdapterHarness(build_agent, coevolve, lambda one, text: one.run(task=text), None, on_server=real_agent)
    with pytest.raises(AssertionError, match="gemini: a rehearsal failed"):
        await check_adapter(harness, "strict_providers")
