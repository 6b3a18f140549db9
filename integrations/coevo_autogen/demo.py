"""The agents of `coevo demo`: real AutoGen agents, on any function from chat messages to a reply."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import ChatAgent, Team
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat
from autogen_core import FunctionCall
from autogen_core.models import ChatCompletionClient, CreateResult, LLMMessage, ModelInfo, RequestUsage

from coevo_autogen.messages import to_openai
from coevo_plugins import Reply, Tool

Chat = Callable[..., Reply]

_SELECTOR = "Which desk takes this request? Reply with one word from {participants}.\n\n{history}"


def build(model: Chat, prompt: str) -> AssistantAgent:
    return AssistantAgent("clerk", as_client(model), system_message=prompt)


def build_team(model: Chat, prompt: str, tools: Sequence[Callable[..., str]]) -> RoundRobinGroupChat:
    clerk = AssistantAgent("clerk", as_client(model), tools=[*tools], system_message=prompt)
    writer = AssistantAgent("writer", as_client(model), system_message="Say what was done, in at most ten words.")
    return RoundRobinGroupChat([clerk, writer], max_turns=2)


def build_desks(model: Chat, prompts: Mapping[str, str]) -> SelectorGroupChat:
    desks: list[ChatAgent | Team] = [
        AssistantAgent(name, as_client(model), description="A desk of the office.", system_message=prompt)
        for name, prompt in prompts.items()
    ]
    return SelectorGroupChat(desks, as_client(model), selector_prompt=_SELECTOR, max_selector_attempts=1, max_turns=1)


def as_client(model: Chat) -> ChatCompletionClient:
    """`model` takes messages in OpenAI's form, and a list of tools if any are offered."""
    return _Client(model)


class _Client(ChatCompletionClient):
    def __init__(self, model: Chat) -> None:
        self._model = model
        self._used = RequestUsage(0, 0)

    async def create(self, messages: Sequence[LLMMessage], **options: Any) -> CreateResult:
        whole = (one for sent in messages for one in to_openai(sent))
        chat = [{key: part for key, part in one.items() if key not in ("name", "is_error")} for one in whole]
        tools = [Tool.model_validate(getattr(tool, "schema", tool)) for tool in options.get("tools") or ()]
        reply = await asyncio.to_thread(self._model, chat, *([tools] if tools else []))
        calls = [
            # Arguments that weren't JSON stay unreadable, so that the agent refuses them as it would have.
            FunctionCall(f"call{at}", call.error or json.dumps(call.arguments), call.name)
            for at, call in enumerate(reply.tool_calls)
        ]
        usage = RequestUsage(reply.usage.prompt_tokens, reply.usage.completion_tokens)
        self._used.prompt_tokens += usage.prompt_tokens
        self._used.completion_tokens += usage.completion_tokens
        return CreateResult(
            finish_reason="function_calls" if calls else "length" if reply.truncated else "stop",
            content=calls or reply.text,
            thought=reply.text if calls and reply.text else None,
            usage=usage,
            cached=False,
        )

    async def create_stream(
        self, messages: Sequence[LLMMessage], **options: Any
    ) -> AsyncGenerator[str | CreateResult, None]:
        yield await self.create(messages)

    async def close(self) -> None:
        """There is no connection to close."""

    def actual_usage(self) -> RequestUsage:
        return self._used

    def total_usage(self) -> RequestUsage:
        return self._used

    def count_tokens(self, messages: Sequence[LLMMessage], **options: Any) -> int:
        raise NotImplementedError("The demo's client doesn't count tokens in advance.")

    remaining_tokens = count_tokens

    @property
    def model_info(self) -> ModelInfo:
        return ModelInfo(
            vision=False, function_calling=True, json_output=False, family="unknown", structured_output=False
        )

    @property
    def capabilities(self) -> Any:
        return self.model_info
