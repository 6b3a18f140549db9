"""An AutoGen `AssistantAgent` with each task's tools."""

from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import TaskResult
from autogen_agentchat.messages import ToolCallExecutionEvent, ToolCallRequestEvent
from autogen_core import CancellationToken
from autogen_core.tools import BaseTool
from pydantic import BaseModel, ConfigDict

from benchmarks.real.replies import CachedModel
from benchmarks.real.tool_agents import Served
from coevo_autogen import coevolve, episode_id
from coevo_autogen.demo import as_client
from coevo_plugins import Evolution, Tool
from coevo_plugins.records.chat import read_call


class _AnyArguments(BaseModel):
    model_config = ConfigDict(extra="allow")


class CountedTool(BaseTool[_AnyArguments, Any]):
    """It has the row's schema exactly, and does nothing but note that it ran."""

    def __init__(self, tool: Tool, runs: list[str]) -> None:
        super().__init__(_AnyArguments, str, tool.name, tool.description)
        self._tool, self._runs = tool, runs

    @property
    def schema(self) -> Any:
        return self._tool.as_openai()["function"]

    async def run(self, args: _AnyArguments, cancellation_token: CancellationToken) -> str:
        self._runs.append(self.name)
        return "Done."


async def serve(model: CachedModel, item: Any, evolution: Evolution | None, runs: list[str]) -> Served:
    tools: Any = [CountedTool(tool, runs) for tool in item.tools or ()]
    agent: Any = AssistantAgent("assistant", as_client(model), tools=tools, system_message=item.instructions)
    result = await (coevolve(agent, evolution=evolution) if evolution else agent).run(task=item.text)
    made = [read_call(vars(call)) for call in _contents(result, ToolCallRequestEvent)]
    refused = sum(bool(one.is_error) for one in _contents(result, ToolCallExecutionEvent))
    return Served(episode_id(result) if evolution else None, result.messages[-1].to_text(), made, refused)


def _contents(result: TaskResult, kind: type[ToolCallRequestEvent | ToolCallExecutionEvent]) -> list[Any]:
    return [part for message in result.messages if isinstance(message, kind) for part in message.content]
