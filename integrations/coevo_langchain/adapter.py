"""The `Adapter` through which the engine calls a graph and its models."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage, convert_to_messages
from langchain_core.runnables import RunnableBinding
from langchain_core.runnables.config import var_child_runnable_config
from pydantic import BaseModel, JsonValue

from coevo_langchain.messages import Message, is_signed, to_openai, usage_of
from coevo_langchain.model import sampled, view
from coevo_plugins import Model, Seat, Usage, as_json
from coevo_plugins.kit import ChatAdapter, ChatRequest, ChatRun, is_cut_short, unshaped, without_provider_tools

_ENDINGS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")


class GraphAdapter(ChatAdapter):
    def __init__(self, graph: Any, seats: Sequence[Seat], models: dict[str, Any], **options: Any) -> None:
        super().__init__(seats, **options)
        self.graph = graph and graph.with_config(callbacks=[_Output(seats[0].name)])
        self.models = models
        self.asynchronous = True
        """How it last served. A graph's tools and middleware may work in only one of the two ways."""

    def model(self, episode: str, seat: str) -> Model | None:
        return super().model(episode, seat) if seat in self.models else None

    async def complete(self, seat: str, request: ChatRequest, *, as_agent: bool) -> tuple[Message, Usage]:
        model = self.models[seat]
        model = model.bound if isinstance(model, RunnableBinding) else model
        model = view(model, getattr(model, "plain_class", type(model)))
        model = _with_settings(model, without_provider_tools if as_agent else unshaped)
        model, settings = sampled(model, dict(request.settings), request.briefing)
        if tools := [tool.as_openai() for tool in (*request.tools, *request.output_tools)]:
            model = model.bind_tools(tools, **settings)
        elif as_agent:
            model = model.bind(**{k: v for k, v in settings.items() if k not in ("strict", "tool_choice")})
        system = [SystemMessage(request.instructions)] if request.instructions else []
        # Our own call is no part of whatever graph is running, and mustn't enter its stream.
        ask: Any = model.ainvoke if self.asynchronous else partial(asyncio.to_thread, model.invoke)
        outer = var_child_runnable_config.set(None)
        try:
            reply = await ask([*system, *convert_to_messages(request.messages)], {"callbacks": []})
        finally:
            var_child_runnable_config.reset(outer)
        truncated = is_cut_short(map(reply.response_metadata.get, _ENDINGS))
        return to_openai(reply) | {"truncated": truncated, "signed": is_signed(reply), "native": reply}, usage_of(reply)

    async def invoke(self, messages: Sequence[Message], arguments: Mapping[str, Any]) -> Any:
        graph = self.graph.copy({"checkpointer": False})
        given = {**arguments.get("state", {}), "messages": convert_to_messages(messages)}, {"tags": ["nostream"]}
        context = arguments.get("context")
        if self.asynchronous:
            return await graph.ainvoke(*given, context=context)
        return await asyncio.to_thread(graph.invoke, *given, context=context)

    def read(self, result: Any) -> tuple[JsonValue, Sequence[Message]]:
        state = dict(result) if isinstance(result, Mapping | BaseModel) else {}
        messages = messages_in(state)
        chat = [to_openai(one) for one in messages]
        if messages and isinstance(messages[-1], AIMessage) and messages[-1].tool_calls:
            return None, chat  # it has paused, and a structured response would be an earlier turn's
        if state.get("structured_response") is not None:
            return as_json(state["structured_response"]), chat
        return (chat[-1]["content"] or None) if chat and chat[-1]["role"] in ("assistant", "tool") else None, chat


class _Output(BaseCallbackHandler):
    """Sees the final state, whatever the caller streams. The graph itself is the last chain to end."""

    run_inline = True

    def __init__(self, seat: str) -> None:
        self._seat = seat

    def on_chain_end(self, outputs: Any, **_: Any) -> None:
        if run := ChatRun.current(self._seat):
            run.result = outputs


def messages_in(state: Any) -> list[Any]:
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    try:
        return convert_to_messages(found if isinstance(found, list) else [found]) if found else []
    except (ValueError, NotImplementedError):  # a graph's own kind of messages
        return []


def as_model(given: Any) -> Model | None:
    if not isinstance(given, BaseChatModel):
        return None
    adapter = GraphAdapter(None, [Seat(name="model")], {"model": given})
    adapter.asynchronous = False
    return adapter.model("", "model")


def _with_settings(model: BaseChatModel, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    own, fields = dict(model), type(model).model_fields
    kept = change(own)
    defaults = {name: fields[name].get_default(call_default_factory=True) for name in fields.keys() - kept.keys()}
    changes = {
        name: value for name, value in (kept | defaults).items() if value is not own[name] and value != own[name]
    }
    return model.model_copy(update=changes) if changes else model
