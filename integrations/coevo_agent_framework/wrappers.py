"""`coevolve`, and the agent or workflow that it returns."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack, overload
from uuid import uuid4

from agent_framework import (
    Agent,
    AgentSession,
    BaseAgent,
    BaseChatClient,
    Message,
    ResponseStream,
    Workflow,
    WorkflowAgent,
    normalize_messages,
)

from coevo_agent_framework.adapter import AgentAdapter, agent_adapter, as_model, copy_of, workflow_adapter
from coevo_agent_framework.briefing import claim
from coevo_agent_framework.messages import to_openai
from coevo_agent_framework.serving import Turns, agent_turn, awaited, parts_of, ready, streamed, text_of
from coevo_plugins import Pool, SetupError, as_json, as_text, tagged
from coevo_plugins.kit import (
    ChatTurn,
    Options,
    Wrapper,
    connect,
    current_tags,
    find_episode,
    keep_tags,
    members_of,
)

_PAUSED = "coevo_paused_member"


class AgentFrameworkOptions(Options[BaseChatClient[Any]], total=False):
    """All the options of `coevolve`, for type checkers."""

    name: str | None
    version: str | int | None
    answer: str | Callable[[Any], Any] | None


class _Evolving(Wrapper):
    unwrapped: Any
    _pool: Pool
    _adapters: list[AgentAdapter]

    def _episode_of(self, result: Any) -> str | None:
        return result if result is None or isinstance(result, str) else episode_id(result)


class EvolvingAgent(_Evolving, Agent[Any]):
    """What `coevolve` returns for an agent: an `Agent` of the same class that also takes feedback.

    Attributes:
        evolution: The engine, for seeing and changing what was learned.
        unwrapped: The agent that was passed to `coevolve`.
    """

    def run(self, *given: Any, **options: Any) -> Any:
        return _keeping_tags(super().run(*given, **options))

    def to_dict(self, **options: Any) -> dict[str, Any]:
        """Return the unwrapped agent's description. Call `coevolve` on it again after loading."""
        return dict(self.unwrapped.to_dict(**options))


class EvolvingPool(_Evolving, BaseAgent):
    """What `coevolve` returns for a list: an agent that lets one of them answer each task, and takes feedback.

    Attributes:
        evolution: The engine, for seeing and changing what was learned.
        unwrapped: The list that was passed to `coevolve`.
    """

    def run(
        self, messages: Any = None, *, stream: bool = False, session: AgentSession | None = None, **options: Any
    ) -> Any:
        given = normalize_messages(messages)
        turn = agent_turn(self._pool, self._adapters[0], session, options)
        turn.said = text_of(given) or ""
        state = session.state if session else {}

        async def start() -> Any:
            await turn.begin([*to_openai(_history(state)), *to_openai(given)])
            if text_of(given) is None:  # an approval goes to the member that asked for it
                asked = (one for one in self._adapters if one.seats[0].name == state.get(_PAUSED))
                turn.run_instead(next(asked, self._adapters[0]) if _PAUSED in state else turn.adapter)
            member: Any = turn.adapter
            if member.seats[0].tools:
                state[_PAUSED] = member.seats[0].name
            started = member.runnable().run(given, stream=stream, session=session, **options)
            return started if stream else await started

        return streamed(turn, start) if stream else awaited(turn, start)


class EvolvingWorkflow(_Evolving, Workflow):
    """What `coevolve` returns for a workflow: a `Workflow` that also takes feedback.

    Its seats are the agents of the sequential, concurrent, group chat and handoff builders, of nested workflows, and of
    your own executors. An executor of your own is shared with the original, unless it holds an agent: then it is
    copied, with its lists and dicts. A run in another scope starts from a fresh copy.

    Attributes:
        evolution: The engine, for seeing and changing what was learned.
        unwrapped: The workflow that was passed to `coevolve`.
    """

    _conversation: str | None = None
    _scope: str | None = None
    _text: str | None = None
    _turn: ChatTurn

    def as_agent(self, *given: Any, **options: Any) -> WorkflowAgent:
        """Return the workflow as an agent, which also has `feedback` and `evolution`."""
        agent: Any = super().as_agent(*given, **options)
        agent.__class__, agent.evolution = _WorkflowAgent, self.evolution
        return agent  # type: ignore[no-any-return]

    def run(self, message: Any = None, **options: Any) -> Any:
        scope = current_tags().get("scope")
        if message is not None and not self._is_run_active():
            if self._conversation and scope != self._scope:  # its agents and executors remember earlier runs
                vars(self).update(vars(self._adapters[0].runnable()))
                self._conversation = None
            self._scope = scope
        started = super().run(message, **options)
        self._conversation = self._conversation or uuid4().hex
        if message is not None or options.get("checkpoint_id"):
            self._text = None if message is None else _text_in([message]) or as_text(as_json(message))
        self._text = _text_in(list((options.get("responses") or {}).values())) or self._text
        self._turn = turn = ChatTurn(self._pool, self._adapters[0], conversation=self._conversation, text=self._text)
        return streamed(turn, lambda: ready(started)) if options.get("stream") else awaited(turn, lambda: started)


class _WorkflowAgent(_Evolving, WorkflowAgent):
    """It makes new updates from the workflow's events, so those are linked to the episode again."""

    def run(self, *given: Any, **options: Any) -> Any:
        workflow: Any = self.workflow
        claim(options.get("session"), current_tags().get("scope"))

        def marked(item: Any) -> Any:
            workflow._turn.mark(*parts_of(item))
            return item

        async def finish() -> Any:
            return marked(await started)

        started = _keeping_tags(super().run(*given, **options))
        return started.with_transform_hook(marked).with_result_hook(marked) if options.get("stream") else finish()


@overload
def coevolve(agent: Agent[Any], /, **options: Unpack[AgentFrameworkOptions]) -> EvolvingAgent: ...
@overload
def coevolve(agent: Workflow, /, **options: Unpack[AgentFrameworkOptions]) -> EvolvingWorkflow: ...
@overload
def coevolve(agent: Sequence[Agent[Any]], /, **options: Unpack[AgentFrameworkOptions]) -> EvolvingPool: ...
def coevolve(
    agent: Any,
    /,
    *,
    name: str | None = None,
    version: str | int | None = None,
    answer: str | Callable[[Any], Any] | None = None,
    **options: Any,
) -> EvolvingAgent | EvolvingPool | EvolvingWorkflow:
    """Wrap an agent or a workflow so that it learns from feedback. The original is not changed.

    Args:
        agent: An `Agent`, or a `Workflow`, whose agents each learn their own part. With a list of agents, the policy
            chooses who answers each task.
        name: An agent's identity in the store, by default its own name. For a list or a workflow, it is put before
            each agent's name.
        version: Change it when the agent changes. Its insights are kept, and its skills are measured again.
        answer: The agent whose last reply is a workflow's answer, or a function from a run's result to the answer.
        **options: The options of `Evolution`, such as `store=`, or `evolution=` to share an existing one.
            `model=` may be a chat client.

    Raises:
        SetupError: The object can't be wrapped, or an option is unknown or invalid.
    """
    listed, adapters = isinstance(agent, list | tuple), _adapters(agent, name, answer)
    evolution, pool = connect(coevolve, adapters, options, version=version, as_model=as_model)
    wrapper: Any
    if listed:
        wrapper = EvolvingPool(name=name or "pool", description=agent[0].description)
    elif isinstance(agent, Workflow):
        wrapper = adapters[0].runnable()
        wrapper.__class__ = _mixed(EvolvingWorkflow, type(agent))
    else:
        wrapper = copy_of(adapters[0].runnable())
        wrapper.__class__ = _mixed(EvolvingAgent, type(agent))
        wrapper.middleware = [Turns(pool, adapters[0]), *(agent.middleware or ())]
    wrapper.evolution, wrapper.unwrapped, wrapper._pool, wrapper._adapters = evolution, agent, pool, adapters
    return wrapper  # type: ignore[no-any-return]


def episode_id(result: Any) -> str:
    """Return the id of the episode that produced a result. Keep it to give feedback later.

    Args:
        result: An `AgentResponse`, a `WorkflowRunResult`, a reply in one of those, or a streamed update or event.

    Raises:
        FeedbackError: It did not come from a wrapper, or is a copy of something that did.
    """
    return find_episode(*parts_of(result))


def _adapters(agent: Any, name: str | None, answer: Any) -> list[AgentAdapter]:
    if isinstance(agent, _Evolving):
        raise SetupError("This is already wrapped. Use it as it is, or wrap its `.unwrapped`.")
    if isinstance(agent, Workflow):
        return [workflow_adapter(agent, name, answer)]
    for one in agent if isinstance(agent, list | tuple) else [agent]:
        if isinstance(one, Workflow | WorkflowAgent):
            raise SetupError("Wrap a workflow on its own, and call as_agent() on what coevolve returns.")
        if isinstance(one, BaseAgent) and not isinstance(one, Agent):
            raise SetupError(
                f"A {type(one).__name__} makes its own model calls, which can't be briefed. Wrap the Agent that it "
                "uses, or call it from a function given to coevo_plugins.Evolution."
            )
    members = members_of(agent, Agent, "an Agent, a list of them, or a Workflow")
    if not isinstance(agent, list | tuple):
        return [agent_adapter(agent, name, answer)]
    names = [one.name for one in members]
    if None in names or len(set(names)) < len(names):
        raise SetupError("The store tells the members of a list apart by name. Give each a name of its own.")
    return [agent_adapter(one, name and f"{name}/{one.name}", answer) for one in members]


def _keeping_tags(started: Any) -> Any:
    """A run begins only when it is awaited or read, which may be outside `tagged`."""
    if not isinstance(started, ResponseStream):
        return keep_tags(started)
    tags = current_tags()
    return started.with_pull_context_manager(lambda: tagged(**tags))


def _mixed(ours: type, theirs: type) -> type:
    return ours if issubclass(ours, theirs) else type(theirs.__name__, (ours, theirs), {})


def _history(state: dict[str, Any]) -> list[Message]:
    """The conversation, where the session keeps it."""
    held = (one.get("messages") for one in state.values() if isinstance(one, dict))
    return next((one for one in held if isinstance(one, list) and all(isinstance(m, Message) for m in one)), [])


def _text_in(given: list[Any]) -> str | None:
    parts = [part for one in given for part in (one if isinstance(one, list) else [one])]
    return text_of(normalize_messages([part for part in parts if isinstance(part, str | Message)]))
