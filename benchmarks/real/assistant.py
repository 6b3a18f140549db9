"""An AutoGen `AssistantAgent` with each task's tools, plain and wrapped, on the model whose replies all arms share."""

from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import TaskResult
from autogen_agentchat.messages import ToolCallExecutionEvent, ToolCallRequestEvent
from autogen_core import CancellationToken
from autogen_core.tools import BaseTool
from pydantic import BaseModel, ConfigDict

from benchmarks.real.work import Outcome, Work, rules_of
from coevo_autogen import coevolve
from coevo_autogen.demo import as_client
from coevo_plugins import Evolution, Tool, tagged
from coevo_plugins.records.chat import read_call
from coevo_plugins.streams.scorers import as_answer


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


async def play(work: Work, wrapped: bool) -> Outcome:
    """The agent is rebuilt for each task under one name, as a server would do it."""
    model, scores, runs, asked, refused = work.answering(), [], list[str](), 0, 0
    client, items = as_client(model), work.items()
    skipped = len(items) // 2 if work.second_half and not wrapped else 0
    async with Evolution(
        store=":memory:", model=work.writing() or work.reflecting(), seed=work.seed, learning="manual"
    ) as evolution:
        for item in items[skipped:]:
            tools: Any = [CountedTool(tool, runs) for tool in item.tools or ()]
            agent: Any = AssistantAgent("assistant", client, tools=tools, system_message=item.instructions)
            agent = coevolve(agent, evolution=evolution) if wrapped else agent
            with tagged(type=item.type):
                result = await agent.run(task=item.text)
            made = [read_call(vars(call)) for call in _contents(result, ToolCallRequestEvent)]
            asked += len(made)
            refused += sum(bool(one.is_error) for one in _contents(result, ToolCallExecutionEvent))
            scores.append(
                work.score(item, as_answer(made) if work.scorer == "calls" else result.messages[-1].to_text())
            )
            if wrapped and (given := work.feedback_on(item, scores[-1])):
                await agent.feedback(result, **given)
                await evolution.settle()
        if failures := evolution.events("failure"):
            raise RuntimeError(f"Learning failed, so the score would mislead: {failures[0].reason}")
        usage = evolution.usage() if wrapped else {"serving": model.used}
        gain, rules = evolution.rehearsed_gain(), rules_of(evolution)
    remarks: dict[str, object] = {
        "rules": rules,
        "tool_runs": len(runs),
        "tool_calls": asked,
        "tool_calls_refused": refused,
    }
    return Outcome(
        scores=scores, skipped=skipped, **usage, remarks=remarks | {"rehearsed_gain": gain and gain.model_dump()}
    )


def _contents(result: TaskResult, kind: type[ToolCallRequestEvent | ToolCallExecutionEvent]) -> list[Any]:
    return [part for message in result.messages if isinstance(message, kind) for part in message.content]
