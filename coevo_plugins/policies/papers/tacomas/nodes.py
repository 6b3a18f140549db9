"""Runs a graph's nodes, and keeps the count of one task's model calls."""

import asyncio
from collections.abc import Iterable
from typing import TypeVar

from pydantic import BaseModel

from coevo_plugins import Context, ModelError, Profile, Run, Task
from coevo_plugins.policies.common.outcomes import VARIED, failed_check, reason_of
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.papers.tacomas.graph import Graph, Node
from coevo_plugins.policies.papers.tacomas.settings import Settings
from coevo_plugins.policies.teams.retry import best

T = TypeVar("T", bound=BaseModel)

_REASON_CHARS = 300


class Nodes:
    def __init__(self, ctx: Context, task: Task, settings: Settings) -> None:
        self._ctx, self._task, self._settings = ctx, task, settings
        self.outputs: dict[str, Run] = {}
        self.inputs: dict[str, str] = {}
        self.checked = False
        """Whether the verifier has scored an answer."""
        self._calls = 0
        self._costs: dict[str, int] = ctx.state.get("costs", {})
        """The most calls that one run of each profile has taken so far."""
        self._failed: list[object] = []
        self._have_run: set[str] = set()

    def profile(self, node: Node) -> Profile:
        return self._ctx.profile(node.profile) or self._ctx.leads[0]

    def is_whole(self, graph: Graph) -> bool:
        """Whether the graph works on the whole task, and not on one model step of an agent that runs only once."""
        sink = self.profile(graph.nodes[graph.sink])
        return self._ctx.repeatable(sink)

    def cost(self, graph: Graph, *names: str) -> int:
        return sum(self._costs.get(graph.nodes[name].profile, 1) for name in names or graph.nodes)

    def keep(self, names: Iterable[str]) -> None:
        self.outputs = {name: self.outputs[name] for name in names if name in self.outputs}

    async def has_room(self, calls: int) -> bool:
        """The first run is the one that the unwrapped agent would have made."""
        return self._calls + calls <= self._settings.max_calls and await self._ctx.can_afford(calls - (not self._calls))

    async def ask(self, prompt: str, shape: type[T], role: str) -> T | None:
        if not self._ctx.has_model or not await self.has_room(1):
            return None
        self._calls += 1
        try:
            return await self._ctx.ask_json(prompt, shape, role=role)
        except ModelError as error:
            self._ctx.note(str(error))
            return None

    async def run(self, graph: Graph) -> Run:
        """Run each node once its sources have finished, until an answer passes. Returns the round's best answer.

        An edge that closes a cycle carries the last round's output.
        """
        started: dict[str, asyncio.Task[None]] = {}
        runs: dict[str, Run] = {}

        async def after(sources: list[asyncio.Task[None]], name: str) -> None:
            await asyncio.gather(*sources, return_exceptions=True)  # a node that fails gives no new output
            agent = self.profile(graph.nodes[name])
            once = self.is_whole(graph) and not self._ctx.repeatable(agent) and agent.agent in self._have_run
            # If an agent cost more calls than planned, skip nodes so that enough are left for the sink.
            full = name != graph.sink and self._calls + self.cost(graph, name, graph.sink) > self._settings.max_calls
            if not (once or full or any(run.passed for run in runs.values())):
                self._have_run.add(agent.agent)
                runs[name] = self.outputs[name] = await self._run_node(graph, name)

        for name in graph.order():
            sources = [started[source] for source in graph.sources(name) if source in started]
            started[name] = asyncio.create_task(after(sources, name))
        for name, result in zip(started, await asyncio.gather(*started.values(), return_exceptions=True), strict=True):
            if isinstance(result, Exception):
                self._ctx.note(f"the node {name} raised {type(result).__name__}: {result}")
        started[graph.sink].result()
        return best([run for name, run in reversed(runs.items()) if name == graph.sink or run.verified])

    async def _run_node(self, graph: Graph, name: str) -> Run:
        ctx, node, sink = self._ctx, graph.nodes[name], name == graph.sink
        profile, answers = self.profile(node), sink or (node.answers and self.checked)
        self._calls += (planned := self.cost(graph, name))
        said = [self._said(one, self.outputs[one]) for one in graph.sources(name) if one in self.outputs]
        self.inputs[name] = "\n".join(said)
        duty = "tacomas_sink" if sink else "tacomas_part" if said else None
        duty = "tacomas_solver" if answers and self.checked else duty
        role = (ctx.prompt("tacomas_role", role=node.role), node.instructions, duty and ctx.prompt(duty))
        notes = [
            *([ctx.prompt("tacomas_inputs", inputs=self.inputs[name])] if said else []),
            *([ctx.prompt("tacomas_memory", memory=quote(node.memory))] if node.memory else []),
            *(
                [" ".join(filter(None, role))] if node.role else []
            ),  # last, since a small model copies what it read last
        ]
        briefing = await ctx.brief(profile, self._task)
        if not answers:  # an example shows a final answer, which is not this node's job
            briefing = briefing.model_copy(update={"examples": []})
        varied = VARIED if self._failed else None
        run = await ctx.run(profile, self._task, briefing, notes=notes, step=name, answers=answers, temperature=varied)
        self._calls += max(1, run.usage.calls) - planned
        self.checked |= run.verified is not None and not run.error
        self._failed += [run.answer] * failed_check(run)
        if run.usage.calls > self._costs.get(node.profile, 1):
            self._costs[node.profile] = run.usage.calls
            ctx.state.set("costs", self._costs, shared=True)
        return run

    def failure(self, run: Run) -> str | None:
        reason = quote(reason_of(run), _REASON_CHARS)
        return self._ctx.prompt("tacomas_failed", reason=reason) if failed_check(run) else None

    def _said(self, name: str, run: Run) -> str:
        """Once a failed answer has been given again, nodes see only why answers failed. A small model copies them."""
        hidden = failed_check(run) and any(self._failed.count(one) > 1 for one in self._failed)
        return " ".join(filter(None, (f"- {name}:", "" if hidden else quote(run.answer), self.failure(run))))
