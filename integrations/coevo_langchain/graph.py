"""`coevolve`, and the compiled graph that it returns."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any, Unpack

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.errors import GraphBubbleUp
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, StateSnapshot

from coevo_langchain.adapter import GraphAdapter, as_model, messages_in
from coevo_langchain.agents import is_agent, seated
from coevo_langchain.feedback import TakesFeedback, parts_of
from coevo_langchain.messages import Message, to_openai
from coevo_langchain.requests import name_of
from coevo_langchain.scopes import SCOPE, check_thread, own_turns
from coevo_langchain.tags import tagged_by
from coevo_plugins import Pool, Seat, SetupError, as_json, as_text
from coevo_plugins.kit import ChatTurn, Options, connect, current_tags, keep_tags, members_of, relay, relay_async

Graph = CompiledStateGraph[Any, Any, Any, Any]

_OURS = ("evolution", "unwrapped", "_pool", "_adapters")


class _State(dict[str, Any]):
    """A plain dict can't be linked to an episode."""


def _keeping_tags(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *given, **options: keep_tags(method(*given, **options))


class EvolvingGraph(CompiledStateGraph[Any, Any, Any, Any], TakesFeedback):
    """What `coevolve` returns: a compiled graph that also takes feedback.

    Attributes:
        evolution: The engine, for seeing and changing what was learned.
        unwrapped: The graph that was passed to `coevolve`, or the list of them.
    """

    unwrapped: Any
    _pool: Pool
    _adapters: list[GraphAdapter]

    def copy(self, update: dict[str, Any] | None = None) -> "EvolvingGraph":
        made = super().copy(update)
        vars(made).update({name: vars(self)[name] for name in _OURS})
        return made

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        turn, own = self._turn(input, config, options, asynchronous=False), super().stream
        config, saver = _scoped(config, turn), self._saver(config)

        def read() -> Iterator[Any]:
            with turn:
                check_thread(saver and saver.get_tuple(_thread(self, config)), turn.scope)
                run = own
                if len(self._adapters) > 1:
                    saved = self.get_state(config or {}) if saver else None
                    turn.begin_sync(_conversation(saved, input, turn))
                    run = self._member(turn, saved, input).stream
                try:
                    with closing(relay(turn.active, lambda: run(input, config, **options))) as items:
                        yield from (_marked(turn, item) for item in items)
                except GraphBubbleUp:  # inside another graph, a pause or a handoff is raised
                    turn.result = None
                    turn.end_sync()
                    raise

        return read()

    def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        turn, own = self._turn(input, config, options, asynchronous=True), super().astream
        config, saver = _scoped(config, turn), self._saver(config)

        async def read() -> AsyncIterator[Any]:
            async with turn:
                check_thread(saver and await saver.aget_tuple(_thread(self, config)), turn.scope)
                run = own
                if len(self._adapters) > 1:
                    saved = await self.aget_state(config or {}) if saver else None
                    await turn.begin(_conversation(saved, input, turn))
                    run = self._member(turn, saved, input).astream
                try:
                    async with aclosing(relay_async(turn.active, lambda: run(input, config, **options))) as items:
                        async for item in items:
                            yield _marked(turn, item)
                except GraphBubbleUp:
                    turn.result = None
                    await turn.end()
                    raise

        return read()

    # These start the graph only when they are awaited or read, which may be outside `tagged`.
    ainvoke = _keeping_tags(CompiledStateGraph.ainvoke)
    abatch = _keeping_tags(CompiledStateGraph.abatch)
    astream_events = _keeping_tags(CompiledStateGraph.astream_events)
    astream_log = _keeping_tags(CompiledStateGraph.astream_log)
    abatch_as_completed = _keeping_tags(CompiledStateGraph.abatch_as_completed)
    batch_as_completed = _keeping_tags(CompiledStateGraph.batch_as_completed)

    def _saver(self, config: RunnableConfig | None) -> Any:
        """Inside another graph, the thread is that graph's."""
        own = _configurable(self, config)
        saves = not isinstance(self.checkpointer, bool | None) and "thread_id" in own and not own.get("checkpoint_ns")
        return self.checkpointer if saves else None

    def _turn(self, given: Any, config: RunnableConfig | None, options: dict[str, Any], asynchronous: bool) -> ChatTurn:
        for adapter in self._adapters:
            adapter.asynchronous = asynchronous
        lead, messages = self._adapters[0], messages_in(given)
        state = {name: value for name, value in given.items() if name != "messages"} if isinstance(given, dict) else {}
        text = None  # an agent's task is what its model is asked, after any middleware has redacted it
        if lead.native and not _resumes(given):  # a node may send its model anything
            fields = next(iter(state.values())) if len(state) == 1 else state or given
            text = str(messages[-1].text) if messages else as_text(as_json(fields))
        arguments = {name: value for name, value in (("state", state), ("context", options.get("context"))) if value}
        configurable = _configurable(self, config)
        thread = configurable.get("thread_id") if self.checkpointer else None
        with tagged_by({"configurable": configurable}):
            chat = [to_openai(one) for one in own_turns(messages, current_tags().get("scope"))]
            return ChatTurn(self._pool, lead, conversation=thread, arguments=arguments, text=text, history=chat)

    def _member(self, turn: ChatTurn, saved: StateSnapshot | None, given: Any) -> Any:
        if saved and _resumes(given):
            paused = (saved.metadata or {}).get("lc_agent_name")
            turn.run_instead(next((one for one in self._adapters if one.graph.name == paused), turn.adapter))
        graph = turn.adapter.graph  # type: ignore[attr-defined]
        return graph.copy({"checkpointer": self.checkpointer, "store": self.store or graph.store}).with_config(
            self.config
        )


def coevolve(
    agent: Graph | Sequence[Graph],
    /,
    *,
    name: str | None = None,
    version: str | int | None = None,
    seats: Sequence[Any] = (),
    answer: str | Callable[[Any], Any] | None = None,
    **options: Unpack[Options[BaseChatModel]],
) -> EvolvingGraph:
    """Wrap a LangChain agent or a LangGraph graph so that it learns from feedback. The original is not changed.

    A call that is given `previous_response_id` or `conversation` gets its briefing as `instructions`, which the
    provider doesn't keep. MCP servers or web search that are set on the model count as tools. The task of a graph built
    by hand is the last message of its input, or else the input's fields.

    Args:
        agent: What `create_agent` returned, or a graph that you compiled. With a list of agents, the policy chooses
            who answers each task.
        name: An agent's identity in the store. By default, the name given to `create_agent`, or else "agent".
        version: Change it when the agent changes. Its insights are kept, and its skills are measured again.
        seats: For a graph built by hand: the models that its nodes call, each from `briefed(model, name)`.
        answer: The seat whose last reply is the answer, or a function from the final state to the answer. By default
            it is the structured response, or else the last message, or else the last reply of any seat.
        **options: The options of `Evolution`, such as `store=`, or `evolution=` to share an existing one.
            `model=` may be a LangChain chat model.

    Raises:
        SetupError: The object can't be wrapped, or an option is unknown or invalid.
    """
    graphs = members_of(agent, CompiledStateGraph, "the result of create_agent, or a compiled graph")
    if any(isinstance(one, EvolvingGraph) for one in graphs):
        raise SetupError("This graph is already wrapped. Use it as it is, or wrap its `.unwrapped`.")
    if len(graphs) == 1 and (seats or not is_agent(graphs[0])):
        adapters = [graph_adapter(graphs[0], seats, answer)]
    else:
        _check_pool(graphs, seats)
        names = [name] if len(graphs) == 1 else [f"{name}/{one.name}" if name else None for one in graphs]
        adapters = [agent_adapter(one, own, answer) for one, own in zip(graphs, names, strict=True)]
    evolution, pool = connect(coevolve, adapters, options, version=version, as_model=as_model)
    # A pool's state is read through the member that has every node.
    wrapper: EvolvingGraph = max((one.graph for one in adapters), key=lambda one: len(one.nodes)).copy()
    wrapper.__class__ = EvolvingGraph
    wrapper.evolution, wrapper.unwrapped, wrapper._pool, wrapper._adapters = evolution, agent, pool, adapters
    if len(graphs) > 1:
        wrapper.config, wrapper.name = None, name or "pool"
    return wrapper


def agent_adapter(agent: Graph, name: str | None, answer: Any = None) -> GraphAdapter:
    graph, seat, model = seated(agent, name or ("agent" if agent.name == "LangGraph" else agent.get_name()))
    seat = seat.model_copy(update={"unnamed": not name and agent.name == "LangGraph"})
    plain = not seat.tools and set(agent.nodes) == {"__start__", "model"}
    return GraphAdapter(graph, [seat], {seat.name: model}, repeatable=plain, answer=answer)


def graph_adapter(graph: Graph, models: Sequence[Any], answer: Any) -> GraphAdapter:
    named = {getattr(model, "seat", None) or "": model for model in models}
    if not named or "" in named:
        raise SetupError(
            "In a graph built by hand, coevolve can't find the models. Give each node `briefed(model, name)`, and list "
            "those as coevolve(graph, seats=[...])."
        )
    seats = [
        Seat(name=name, signature=name, model=name_of(one), hides_checks=True, proposes=True)
        for name, one in named.items()
    ]
    return GraphAdapter(graph, seats, named, team=True, answer=answer)


def _check_pool(graphs: Sequence[Graph], seats: Sequence[Any]) -> None:
    if seats or not all(map(is_agent, graphs)):
        raise SetupError("A list may hold only results of create_agent. Wrap a graph that you built on its own.")
    if len({one.name for one in graphs}) < len(graphs):
        raise SetupError("The store tells the members of a list apart by name. Give each its own in create_agent.")
    if len({id(one.checkpointer) for one in graphs}) > 1:
        raise SetupError("The members of a list share their threads. Give them all the same checkpointer, or none.")
    nodes = {node for one in graphs for node in one.nodes}
    if graphs[0].checkpointer and not any(set(one.nodes) == nodes for one in graphs):
        raise SetupError(
            "The members of a list share their threads, so one of them must have all the others' middleware and a "
            "tool if any has one. Give them the same middleware, or wrap each on its own."
        )


def _resumes(given: Any) -> bool:
    return given is None or isinstance(given, Command)


def _scoped(config: RunnableConfig | None, turn: ChatTurn) -> RunnableConfig | None:
    """LangGraph saves a config's metadata with each checkpoint."""
    if turn.scope is None:
        return config
    return {**(config or {}), "metadata": {**ensure_config(config)["metadata"], SCOPE: turn.scope}}


def _configurable(graph: Graph, config: RunnableConfig | None) -> dict[str, Any]:
    """With what `with_config` has set."""
    return {**(graph.config or {}).get("configurable", {}), **ensure_config(config)["configurable"]}


def _thread(graph: Graph, config: RunnableConfig | None) -> RunnableConfig:
    return {"configurable": {"thread_id": str(_configurable(graph, config)["thread_id"])}}


def _conversation(saved: StateSnapshot | None, given: Any, turn: ChatTurn) -> list[Message]:
    return [
        to_openai(one) for one in own_turns([*messages_in(saved and saved.values), *messages_in(given)], turn.scope)
    ]


def _marked(turn: ChatTurn, item: Any) -> Any:
    """Links the replies in an item to the episode. Where the nodes keep only text, it links the state itself."""
    turn.mark(*(replies := [one for one in parts_of(item) if isinstance(one, AIMessage)]))
    if replies or not turn.adapter.native or turn.episode is None:
        return item
    if isinstance(item, tuple):
        return (*item[:-1], _marked(turn, item[-1]))
    if type(item) is dict:
        item = _State({**item, "data": _marked(turn, item["data"])} if {"ns", "data"} <= item.keys() else item)
    turn.mark(item)
    return item
