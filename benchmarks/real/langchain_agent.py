"""LangChain's `create_agent` with each task's tools. Like the AutoGen agent, it stops after one round of calls."""

from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from benchmarks.real.replies import CachedModel
from benchmarks.real.tool_agents import Served
from benchmarks.real.transport import URL, http_client
from coevo_langchain import coevolve, episode_id
from coevo_plugins import Evolution, Tool, ToolCall


@before_model(can_jump_to=["end"])
def _one_round(state: Any, runtime: Any) -> dict[str, Any] | None:
    return {"jump_to": "end"} if len(state["messages"]) > 1 else None


async def serve(model: CachedModel, item: Any, evolution: Evolution | None, runs: list[str]) -> Served:
    def counted(tool: Tool) -> StructuredTool:
        def run(**_: Any) -> str:
            runs.append(tool.name)
            return "Done."

        return StructuredTool(name=tool.name, description=tool.description, args_schema=tool.parameters, func=run)

    settings: Any = {"model": model.name, "base_url": URL, "api_key": "none", "http_async_client": http_client(model)}
    agent: Any = create_agent(
        ChatOpenAI(**settings),
        [counted(tool) for tool in item.tools or ()],
        name="assistant",
        system_prompt=item.instructions,
        middleware=[_one_round],
    )
    result = await (coevolve(agent, evolution=evolution) if evolution else agent).ainvoke({"messages": item.text})
    _, reply, *rest = result["messages"]
    made = [ToolCall(name=call["name"], arguments=call["args"]) for call in reply.tool_calls]
    refused = sum(getattr(one, "status", None) == "error" for one in rest)
    return Served(episode_id(result) if evolution else None, reply.text, made, refused)
