"""`coevolve`, and the real `ChatAgent` or `Team` that it returns."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Collection, Coroutine, Mapping, Sequence
from contextlib import aclosing
from typing import Any, Unpack, overload

from autogen_agentchat.base import ChatAgent, Response, TaskResult, Team
from autogen_agentchat.messages import BaseChatMessage, TextMessage
from autogen_core import CancellationToken, ComponentModel
from autogen_core.models import ChatCompletionClient

from coevo_autogen.adapter import AutoGenAdapter, linked, stop
from coevo_autogen.answers import Choice
from coevo_autogen.client import as_model
from coevo_autogen.conversation import Conversation, TaskText
from coevo_autogen.participant import Streamed, StreamingAgent
from coevo_plugins import Evolution, Model, SetupError
from coevo_plugins.kit import Options, Wrapper, connect, current_tags, find_episode, keep_tags, members_of

Given = str | BaseChatMessage | Sequence[BaseChatMessage] | None


class AutoGenOptions(Options[ChatCompletionClient], total=False):
    """All the options of `coevolve`, for type checkers."""

    name: str | None
    version: str | int | None
    task_text: TaskText | None
    answer: Choice
    interchangeable: bool | Collection[str]
    team_size: int | None


class Evolving(Wrapper):
    """What a wrapped agent and a wrapped team have in common."""

    def __init__(self, evolution: Evolution, conversation: Conversation) -> None:
        self.evolution = evolution
        self._conversation = conversation

    @property
    def _roots(self) -> list[ChatAgent | Team]:
        return [working.root for working in self._conversation.chat.copies.values()]

    @property
    def unwrapped(self) -> Any:
        """The agent or team that was passed to `coevolve`, or the list of them."""
        originals = [adapter.original for adapter in self._conversation.adapters]
        return originals if len(originals) > 1 else originals[0]

    def _episode_of(self, result: Any) -> str | None:
        return result if result is None or isinstance(result, str) else episode_id(result)

    async def reset(self) -> None:
        """End the conversation. What was learned stays."""
        await self._conversation.reset()

    async def save_state(self) -> Mapping[str, Any]:
        """Return the state of the conversation, with its scope. It holds no lessons or examples."""
        return await self._conversation.save_state()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        """Continue the conversation from what `save_state` returned."""
        await self._conversation.load_state(state)

    def dump_component(self) -> ComponentModel:
        """Return the unwrapped object's configuration. Call `coevolve` on it again after loading.

        Raises:
            NotImplementedError: A list was wrapped.
        """
        if len(self._roots) > 1:
            raise NotImplementedError("A wrapped list has no single configuration. Dump each of its agents.")
        return self._conversation.adapters[0].original.dump_component()

    async def _forward(self, to_team: str, to_agent: str, token: CancellationToken) -> None:
        for root in self._roots:
            await (getattr(root, to_team)() if isinstance(root, Team) else getattr(root, to_agent)(token))


class EvolvingAgent(Evolving, StreamingAgent):
    """What `coevolve` returns for an agent or a list of agents: an AutoGen `ChatAgent` that also takes feedback.

    Attributes:
        evolution: The engine, for seeing and changing what was learned.
    """

    def __init__(self, evolution: Evolution, conversation: Conversation, name: str, description: str) -> None:
        Evolving.__init__(self, evolution, conversation)
        StreamingAgent.__init__(self, name, description)

    def __getattr__(self, name: str) -> Any:
        """The agent's own public attributes, such as `model_context`."""
        if name.startswith("_") or len(self._roots) > 1:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(getattr(self._roots[0], "agent", None), name)

    @property
    def produced_message_types(self) -> Sequence[type[BaseChatMessage]]:
        own = ([TextMessage] if isinstance(root, Team) else root.produced_message_types for root in self._roots)
        return list(dict.fromkeys(kind for kinds in own for kind in kinds))

    # These are not `async def`, which would read the tags only when it is awaited.
    def run(self, **arguments: Any) -> Coroutine[Any, Any, TaskResult]:
        return keep_tags(super().run(**arguments))

    def on_messages(
        self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken
    ) -> Coroutine[Any, Any, Response]:
        return keep_tags(super().on_messages(messages, cancellation_token))

    def run_stream(self, **arguments: Any) -> AsyncGenerator[Any, None]:
        return keep_tags(super().run_stream(**arguments))

    def on_messages_stream(
        self, messages: Sequence[BaseChatMessage], cancellation_token: CancellationToken
    ) -> AsyncGenerator[Streamed, None]:
        return self._respond(list(messages), cancellation_token, current_tags())

    async def _respond(
        self, messages: list[BaseChatMessage], token: CancellationToken, tags: dict[str, Any]
    ) -> AsyncGenerator[Streamed, None]:
        async with aclosing(self._conversation.stream(messages, linked(token), tags)) as items:
            async for item in items:
                if isinstance(item, TaskResult):  # a team in a list of agents
                    said = next(m for m in reversed(item.messages) if isinstance(m, BaseChatMessage))
                    item = Response(chat_message=said, inner_messages=[m for m in item.messages if m is not said])
                if isinstance(item, Response) and len(self._roots) > 1:
                    # To a team around it, the pool is one participant.
                    item.chat_message.source = self.name
                yield item

    async def on_reset(self, cancellation_token: CancellationToken) -> None:
        await self.reset()

    async def on_pause(self, cancellation_token: CancellationToken) -> None:
        await self._forward("pause", "on_pause", cancellation_token)

    async def on_resume(self, cancellation_token: CancellationToken) -> None:
        await self._forward("resume", "on_resume", cancellation_token)

    async def close(self) -> None:
        for root in self._roots:
            if isinstance(root, ChatAgent):
                await root.close()


class EvolvingTeam(Evolving, Team):
    """What `coevolve` returns for a team or a list of teams: an AutoGen `Team` that also takes feedback.

    Attributes:
        evolution: The engine, for seeing and changing what was learned.
    """

    def __init__(self, evolution: Evolution, conversation: Conversation, name: str, description: str) -> None:
        super().__init__(evolution, conversation)
        self._name = name
        self._description = description
        self._running: tuple[asyncio.Task[None], CancellationToken, weakref.ref[Any]] | None = None

    @property
    def name(self) -> str:
        return self._name

    @property
    def description(self) -> str:
        return self._description

    def run(
        self,
        *,
        task: Given = None,
        cancellation_token: CancellationToken | None = None,
        output_task_messages: bool = True,
    ) -> Coroutine[Any, Any, TaskResult]:
        async def last() -> TaskResult:
            return [item async for item in stream if isinstance(item, TaskResult)][-1]

        # Made now, so that it has the tags even if it is awaited outside `tagged`.
        stream = self.run_stream(
            task=task, cancellation_token=cancellation_token, output_task_messages=output_task_messages
        )
        return last()

    def run_stream(
        self,
        *,
        task: Given = None,
        cancellation_token: CancellationToken | None = None,
        output_task_messages: bool = True,
    ) -> AsyncGenerator[Any, None]:
        reader: list[weakref.ref[Any]] = []
        stream = self._relay(task, linked(cancellation_token), output_task_messages, current_tags(), reader)
        reader.append(weakref.ref(stream))
        return stream

    async def _relay(
        self, task: Given, token: CancellationToken, echo: bool, tags: dict[str, Any], reader: list[weakref.ref[Any]]
    ) -> AsyncGenerator[Any, None]:
        """The team runs in a task of its own, so that we can stop it when its reader goes away."""
        messages = _as_messages(task)
        if await self._busy():
            raise ValueError("The team is already running, it cannot run again until it is stopped.")
        queue: asyncio.Queue[Any] = asyncio.Queue()
        pool = len(self._roots) > 1

        async def pump() -> None:
            for message in messages if pool and echo else ():
                queue.put_nowait(message)
            async for item in self._conversation.stream(messages, token, tags, echo and not pool):
                if isinstance(item, TaskResult) and pool and echo:
                    item.messages = [*messages, *item.messages]
                queue.put_nowait(item)

        work = asyncio.create_task(pump())
        work.add_done_callback(lambda _: queue.put_nowait(None))
        self._running = (work, token, reader[0])
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, TaskResult):
                    await work
                yield item
            await work
        finally:
            if not work.done():
                await stop(work, token)

    async def _busy(self) -> bool:
        if self._running is None:
            return False
        work, token, reader = self._running
        if not work.done() and reader() is None:  # the last stream was left with `break`
            await stop(work, token)
        return not work.done()

    async def reset(self) -> None:
        if await self._busy():
            raise RuntimeError("The group chat is currently running. It must be stopped before it can be reset.")
        await super().reset()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        if await self._busy():
            raise RuntimeError("The team cannot be loaded while it is running.")
        await super().load_state(state)

    async def pause(self) -> None:
        await self._forward("pause", "on_pause", CancellationToken())

    async def resume(self) -> None:
        await self._forward("resume", "on_resume", CancellationToken())


@overload
def coevolve(agent: Team | Sequence[Team], /, **options: Unpack[AutoGenOptions]) -> EvolvingTeam: ...  # type: ignore[overload-overlap]
@overload
def coevolve(agent: ChatAgent | Sequence[ChatAgent | Team], /, **options: Unpack[AutoGenOptions]) -> EvolvingAgent: ...
def coevolve(
    agent: Any,
    /,
    *,
    name: str | None = None,
    version: str | int | None = None,
    task_text: TaskText | None = None,
    answer: Choice = None,
    interchangeable: bool | Collection[str] = False,
    team_size: int | None = None,
    **options: Any,
) -> EvolvingAgent | EvolvingTeam:
    """Wrap an AutoGen agent or team so that it learns from feedback. The original is not changed.

    A `UserProxyAgent`, or a code executor without a model, runs unchanged. With `system_message=None`, rules go at the
    start of the first user message. A list's replies carry `name`, or else "pool".

    Args:
        agent: An agent or a team. With a list of them, the policy chooses who answers each task.
        name: Its identity in the store. By default, its own name, and each participant's.
        version: Change it when the agent changes. Its insights are kept, and its skills are measured again.
        task_text: A function from a turn's messages to the text that is used to find similar tasks.
        answer: The participant whose last message is the team's answer, or a function from a `TaskResult` to it.
            Without it, a critic who never says its stop word is known by having that word in its prompt.
        interchangeable: The names of the participants that can replace each other, or True for all. Your own
            `selector_func` and `candidate_func` take precedence.
        team_size: How many of those take part in a task. One, by default.
        **options: The options of `Evolution`, such as `store=`, or `evolution=` to share an existing one.
            `model=` may be an AutoGen model client.

    Returns:
        An `EvolvingTeam` for a team or a list of teams, and an `EvolvingAgent` otherwise.

    Raises:
        SetupError: The object can't be wrapped, or an option is unknown or invalid.
    """
    listed = isinstance(agent, list | tuple)
    members: list[ChatAgent | Team] = members_of(agent, ChatAgent | Team, "an AutoGen agent or team")
    for member in (member for member in members if isinstance(member, Evolving)):
        raise SetupError(f"{member.name} is already wrapped. Use it as it is, or wrap its `.unwrapped`.")
    adapters = [
        AutoGenAdapter(member, name=identity, answer=answer, interchangeable=interchangeable, team_size=team_size)
        for member, identity in zip(members, _identities(members, name) if listed else [name], strict=True)
    ]
    evolution, pool = connect(coevolve, adapters, options, version=version, as_model=_as_model)
    kind = EvolvingTeam if all(isinstance(member, Team) for member in members) else EvolvingAgent
    title = name if listed and name and name.isidentifier() else "pool" if len(members) > 1 else members[0].name
    return kind(evolution, Conversation(pool, adapters, task_text), title, members[0].description)


def episode_id(result: Any) -> str:
    """Return the id of the episode that produced a result. Keep it to give feedback later.

    Args:
        result: A `TaskResult`, a `Response` or a streamed message.

    Raises:
        FeedbackError: It did not come from a wrapper, or is a copy of something that did.
    """
    if isinstance(result, Response):
        return find_episode(result, result.chat_message)
    return find_episode(result, *(reversed(result.messages) if isinstance(result, TaskResult) else ()))


def _as_model(given: Any) -> Model | None:
    return as_model(given) if isinstance(given, ChatCompletionClient) else None


def _identities(members: list[ChatAgent | Team], name: str | None) -> list[str]:
    names = [member.name for member in members]
    if twice := next((one for one in names if names.count(one) > 1), None):
        raise SetupError(
            f"Two members of the list are called {twice!r}. The store tells them apart by name, so rename one."
        )
    return [f"{name}/{own}" if name else own for own in names]


def _as_messages(task: Given) -> list[BaseChatMessage]:
    if task is None:
        return []
    if isinstance(task, str):
        return [TextMessage(content=task, source="user")]
    messages = [task] if isinstance(task, BaseChatMessage) else task
    if not isinstance(messages, list) or not messages or not all(isinstance(m, BaseChatMessage) for m in messages):
        raise ValueError("Task must be a string, a BaseChatMessage, or a non-empty list of BaseChatMessage.")
    return list(messages)
