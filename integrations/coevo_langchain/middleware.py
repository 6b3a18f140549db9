"""The same learning as a middleware, which also briefs a model that other middleware has chosen."""

import copy
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Unpack

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import ensure_config
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime

from coevo_langchain.adapter import GraphAdapter, as_model
from coevo_langchain.feedback import TakesFeedback, parts_of
from coevo_langchain.model import briefed_request
from coevo_langchain.tags import tagged_by
from coevo_plugins import Attempt, Call, Model, ModelError, Seat, SetupError, TraceStep
from coevo_plugins.kit import ChatTurn, ModelsByScope, Options, connect, current_tags

_WAITING_KEPT = 1000


class _Adapter(GraphAdapter):
    """It meets its model only in a request, and that model may hold one customer's key."""

    def __init__(self, name: str) -> None:
        seat = Seat(name=name, hides_checks=True, recalls=True, hides_tools=True)
        super().__init__(None, [seat], {}, never_repeated="a middleware can't run its agent, but coevolve can")
        self.served = ModelsByScope[BaseChatModel]()

    def model(self, episode: str, seat: str) -> Model | None:
        return self._with(self.served.find(episode)).model(episode, seat)

    async def rehearse(self, call: Call, attempt: Attempt) -> TraceStep:
        if (model := self.served.find(call.episode, call.task.scope)) is None:
            raise ModelError("The middleware has yet to see a model that may be used for this task.")
        return await self._with(model).rehearse(call, attempt)

    async def invoke(self, messages: Sequence[Any], arguments: Mapping[str, Any]) -> Any:
        raise SetupError("A middleware can't run its agent. Invoke the agent itself, or wrap it with coevolve.")

    def _with(self, model: BaseChatModel | None) -> GraphAdapter:
        adapter = GraphAdapter(None, self.seats, {self.seats[0].name: model} if model else {})
        adapter.asynchronous = self.asynchronous
        return adapter


class _Turn(ChatTurn):
    invocation: object = None
    """Stands for the call of the graph that it is a part of."""


class CoevolveMiddleware(TakesFeedback, AgentMiddleware[Any, Any]):
    """Makes the agent that it is given to learn from feedback. List it last, so that it sees the final request.

    Args:
        name: The agent's identity in the store. Without one it is "agent", and if quite another agent in the store
            has that name, the first run raises `SetupError`.
        version: Change it when the agent changes. Its insights are kept, and its skills are measured again.
        **options: The options of `Evolution`, such as `store=`, or `evolution=` to share an existing one.

    Attributes:
        evolution: The engine, for seeing and changing what was learned.

    Raises:
        SetupError: An option is unknown or invalid, or would need the agent to be run again.
    """

    def __init__(
        self, *, name: str | None = None, version: str | int | None = None, **options: Unpack[Options[BaseChatModel]]
    ) -> None:
        self._seat, self._unchecked = name or "agent", not name
        self._adapter = _Adapter(self._seat)
        self.evolution, self._pool = connect(
            CoevolveMiddleware, [self._adapter], options, version=version, as_model=as_model
        )
        self._waiting: dict[tuple[Any, ...], _Turn] = {}
        """The turns that are between two model calls, by their last reply, thread, scope and question."""
        self._lock = threading.Lock()

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        turn, asked, paused = self._turn(request, asynchronous=False)
        if paused:
            paused.end_sync()
        try:
            with turn.active():
                response = handler(asked)
        except BaseException as error:
            turn.end_sync(None if isinstance(error, GraphBubbleUp) else error)
            raise
        for stale in self._put_aside(turn, request, response):
            stale.end_sync()
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        turn, asked, paused = self._turn(request, asynchronous=True)
        if paused:
            await paused.end()
        try:
            with turn.active():
                response = await handler(asked)
        except BaseException as error:
            await turn.end(None if isinstance(error, GraphBubbleUp) else error)
            raise
        for stale in self._put_aside(turn, request, response):
            await stale.end()
        return response

    def after_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        if turn := self._finished(state):
            turn.end_sync()

    async def aafter_agent(self, state: Any, runtime: Runtime[Any]) -> None:
        if turn := self._finished(state):
            await turn.end()

    def _episode_of(self, result: Any) -> str | None:
        """A run that is paused for approval is recorded as it stands, so that it can be rated."""
        episode = super()._episode_of(result)
        with self._lock:
            rated = [self._waiting.pop(key) for key, turn in list(self._waiting.items()) if turn.episode == episode]
        for turn in rated:
            turn.end_sync()
        return episode

    def _turn(self, request: ModelRequest[Any], asynchronous: bool) -> tuple[_Turn, ModelRequest[Any], _Turn | None]:
        """A resumed run is a new turn, since rules may have changed in the pause. The paused turn comes last."""
        if self._unchecked:
            self._check_name(request)
        asked = briefed_request(request, self._seat, shared=True)
        self._adapter.asynchronous = asynchronous
        messages = request.state["messages"]
        last = self._take(messages) if messages and messages[-1].type != "human" else None
        if last and last.invocation is request.runtime.control:
            return last, asked, None
        with tagged_by():
            turn = _Turn(self._pool, self._adapter, conversation=_thread())
        turn.said = next((str(one.text) for one in reversed(messages) if one.type == "human"), "")
        turn.invocation = request.runtime.control
        return turn, asked, last

    def _check_name(self, request: ModelRequest[Any]) -> None:
        """Only a request shows which agent this is. Its prompt may be one person's, so the seat doesn't keep it."""
        tools = tuple(sorted(one.name for one in request.tools if not isinstance(one, dict)))
        seen = {"description": request.system_prompt or "", "tool_names": tools, "unnamed": True}
        described = copy.copy(self._adapter)
        described.seats = [self._adapter.seats[0].model_copy(update=seen)]
        self.evolution.bind([described])  # the turn that follows puts the blank seat back
        self._unchecked = False

    def _finished(self, state: Any) -> _Turn | None:
        if turn := self._take(state["messages"]):
            turn.result = state
            turn.mark(*(one for one in parts_of(state["messages"]) if isinstance(one, AIMessage)))
        return turn

    def _take(self, messages: Sequence[BaseMessage]) -> _Turn | None:
        """By its last reply, or by the question if other middleware has replaced that reply."""
        asked, ids = _asked(messages), {one.id for one in messages}
        with self._lock:
            keys = [key for key in self._waiting if key[1:-1] == asked[:-1] and key[0] in ids]
            keys = keys or [key for key in self._waiting if key[1:] == asked]
            return self._waiting.pop(keys[-1]) if keys else None

    def _put_aside(self, turn: _Turn, request: ModelRequest[Any], response: ModelResponse[Any]) -> list[_Turn]:
        """Returns the turns that have waited too long: their tool raised, or nobody resumed them."""
        if turn.call is not None:
            self._adapter.served.remember(turn.call, request.model, request.model)
        key = response.result[0].id, *_asked(request.state["messages"])
        with self._lock:
            stale = {*list(self._waiting)[:-_WAITING_KEPT], key} & self._waiting.keys()
            ended = [self._waiting.pop(old) for old in stale]
            self._waiting[key] = turn
        return ended


def _thread() -> Any:
    return ensure_config()["configurable"].get("thread_id")


def _asked(messages: Sequence[BaseMessage]) -> tuple[Any, ...]:
    with tagged_by():
        question = next((one.id for one in reversed(messages) if one.type == "human"), None)
        return _thread(), current_tags().get("scope"), question
