"""Agent Framework's `Agent` with each task's tools. Like the AutoGen agent, it stops after one round of calls."""

from typing import Any

from agent_framework import Agent, ChatResponse, FunctionTool, chat_middleware
from agent_framework.openai import OpenAIChatCompletionClient
from openai import AsyncOpenAI

from benchmarks.real.replies import CachedModel
from benchmarks.real.tool_agents import Served
from benchmarks.real.transport import URL, http_client
from coevo_agent_framework import coevolve, episode_id
from coevo_plugins import Evolution, Tool
from coevo_plugins.records.chat import read_call


@chat_middleware
async def _one_round(context: Any, call_next: Any) -> None:
    if len(context.messages) > 1:
        context.result = ChatResponse(messages=[])
    else:
        await call_next()


async def serve(model: CachedModel, item: Any, evolution: Evolution | None, runs: list[str]) -> Served:
    def counted(tool: Tool) -> FunctionTool:
        def run(**_: Any) -> str:
            runs.append(tool.name)
            return "Done."

        return FunctionTool(name=tool.name, description=tool.description, input_model=tool.parameters, func=run)

    openai = AsyncOpenAI(base_url=URL, api_key="none", http_client=http_client(model))
    agent: Any = Agent(
        client=OpenAIChatCompletionClient(model=model.name, async_client=openai),
        name="assistant",
        instructions=item.instructions,
        tools=[counted(tool) for tool in item.tools or ()],
        middleware=[_one_round],
    )
    result = await (coevolve(agent, evolution=evolution) if evolution else agent).run(item.text)
    parts = [part for message in result.messages for part in message.contents]
    made = [read_call(vars(part)) for part in parts if part.type == "function_call"]
    refused = sum(bool(part.exception) for part in parts if part.type == "function_result")
    return Served(episode_id(result) if evolution else None, result.text, made, refused)
