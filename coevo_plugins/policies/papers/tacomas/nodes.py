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
        self._misled = False
        """Whether a node that read a failed answer has failed too. Such a model copies failures, and their reasons."""
        self._calls, self._earlier = 0, ctx.calls  # a team on a model step comes after the task's other steps
        self._costs: dict[str, int] = ctx.state.get("costs", {})
        """The most calls that one run of each profile has taken so far."""
        self._failed: list[Run] = []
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
        return self._fits(calls) and await self._ctx.can_afford(calls - (not self._calls))

    def _fits(self, calls: int) -> bool:
        return self._earlier + self._calls + calls <= self._settings.max_calls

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
            full = name != graph.sink and not self._fits(self.cost(graph, name, graph.sink))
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
        read = [(one, self.outputs[one]) for one in graph.sources(name) if one in self.outputs]
        self.inputs[name] = "\n".join(self._said(*one) for one in read if not (self._misled and failed_check(one[1])))
        role, duty = node.role, "tacomas_sink" if sink else "tacomas_part" if read else None
        if answers and self.checked:
            role, duty = node.approach or role, "answer_only"
        told = (ctx.prompt("tacomas_role", role=role), node.instructions, duty and ctx.prompt(duty))
        notes = [
            *[ctx.prompt("tacomas_inputs", inputs=self.inputs[name])] * bool(self.inputs[name]),
            *[ctx.prompt("tacomas_memory", memory=quote(node.memory))] * bool(node.memory and not self._misled),
            *[" ".join(filter(None, told))] * bool(node.role),  # last, since a small model copies what it read last
        ]
        briefing = await ctx.brief(profile, self._task)
        if not answers:  # an example shows a final answer, which is not this node's job
            briefing = briefing.model_copy(update={"examples": []})
        # A new role gives a new answer, and a better one than chance does, unless the agent ignores it.
        answered = [one.answer for one in self._failed]
        again = any(one.step == name and one.attempts[0].notes for one in self._failed)
        varied = VARIED if again or any(answered.count(one) > 1 for one in answered) else None
        run = await ctx.run(profile, self._task, briefing, notes=notes, step=name, answers=answers, temperature=varied)
        self._calls += max(1, run.usage.calls) - planned
        self.checked |= run.verified is not None and not run.error
        self._failed += [run] * failed_check(run)
        self._misled |= failed_check(run) and any(failed_check(one) for _, one in read)
        if run.usage.calls > self._costs.get(node.profile, 1):
            self._costs[node.profile] = run.usage.calls
            ctx.state.set("costs", self._costs, shared=True)
        return run

    def failure(self, run: Run) -> str | None:
        reason = quote(reason_of(run), _REASON_CHARS)
        return self._ctx.prompt("tacomas_failed", reason=reason) if failed_check(run) else None

    def _said(self, name: str, run: Run) -> str:
        return " ".join(filter(None, (f"- {name}:", quote(run.answer), self.failure(run))))
