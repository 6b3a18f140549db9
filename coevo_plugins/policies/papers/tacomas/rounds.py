"""Runs one task in rounds: run the graph, judge the output, and revise the graph.

The fast loop rewrites each node's instructions and memory. The slow loop adds and removes nodes and edges.
"""

import asyncio
from collections.abc import Mapping
from numbers import Real
from typing import TypeVar

from pydantic import BaseModel, Field, JsonValue

from coevo_plugins import Context, ModelError, Run, Score, Task
from coevo_plugins.policies.common.judged_steps import judged_steps
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.papers.tacomas import edits
from coevo_plugins.policies.papers.tacomas.graph import Graph
from coevo_plugins.policies.papers.tacomas.settings import Settings

T = TypeVar("T", bound=BaseModel)

_NOTE_CHARS = 500
_BLIND_ROUNDS = 2  # in a row, in which the judge couldn't score the answer


class _Verdict(BaseModel):
    score: float = Field(ge=0, le=1)
    lacked: str | None = None
    memory: str | None = None
    instructions: str | None = None


class Rounds:
    """The state of one task's rounds. The nodes' memory is kept only here, so it ends with the task."""

    def __init__(self, settings: Settings, ctx: Context, task: Task, graph: Graph) -> None:
        self._settings, self._ctx, self._task, self._graph = settings, ctx, task, graph
        self._outputs: dict[str, Run] = {}
        self._inputs: dict[str, str] = {}
        self._calls = 0
        self._costs: dict[str, int] = ctx.state.get("costs", {})
        """The most calls that one run of each profile has taken so far."""

    async def play(self) -> Run:
        settings = self._settings
        if not self._fits():
            answer = await self._run_node(self._graph.sink)
            self._record(1, self._graph, stop="the cap on calls has no room for a round, so the sink answered alone")
            return answer
        answers: list[tuple[float, int, Run]] = []
        blind = 0
        for number in range(1, settings.rounds + 1):
            graph = self._graph
            try:
                answer = await self._round()
            except Exception:
                if not answers:
                    raise
                self._record(number, graph, stop="the sink failed")
                break
            quality, verdicts = await self._judge(answer, last=number == settings.rounds)
            answers.append((-2.0 if answer.error else -1.0 if quality is None else quality, number, answer))
            blind = blind + 1 if quality is None else 0
            stop, edit = self._ending(number, quality, blind), None
            if stop is None:
                self._revise(verdicts)
                if settings.slow_loop and number % settings.slow_every == 0:
                    stop, edit = await self._restructure(verdicts)
                stop = stop or (None if self._fits() else "the cap on calls")
            scores: JsonValue = {name: verdict.score for name, verdict in verdicts.items()}
            self._record(number, graph, run=answer.number, quality=quality, scores=scores, edit=edit, stop=stop)
            if stop:
                break
        return max(answers, key=lambda entry: entry[:2])[2]

    def _record(self, number: int, graph: Graph, **facts: JsonValue) -> None:
        blank: dict[str, JsonValue] = {"run": None, "quality": None, "scores": {}, "edit": None}
        self._ctx.record(round=number, graph=graph.model_dump(mode="json"), **blank | facts)

    async def _round(self) -> Run:
        """Run each node once its sources have finished. An edge that closes a cycle carries the last round's output."""
        started: dict[str, asyncio.Task[Run | None]] = {}
        cap = self._settings.max_calls

        async def after(sources: list[asyncio.Task[Run | None]], name: str) -> Run | None:
            await asyncio.gather(*sources, return_exceptions=True)  # a node that fails gives no new output
            # If an agent cost more calls than planned, skip nodes so that enough are left for the sink.
            if name != self._graph.sink and self._calls + self._cost(name) + self._cost(self._graph.sink) > cap:
                return None
            return await self._run_node(name)

        for name in self._graph.order():
            sources = [started[source] for source in self._graph.sources(name) if source in started]
            started[name] = asyncio.create_task(after(sources, name))
        for name, result in zip(started, await asyncio.gather(*started.values(), return_exceptions=True), strict=True):
            if isinstance(result, Exception):
                self._ctx.note(f"the node {name} raised {type(result).__name__}: {result}")
        started[self._graph.sink].result()
        return self._outputs[self._graph.sink]

    async def _run_node(self, name: str) -> Run:
        ctx, node, sink = self._ctx, self._graph.nodes[name], name == self._graph.sink
        profile = ctx.profile(node.profile) or ctx.leads[0]
        self._calls += (planned := self._cost(name))
        said = {source: self._outputs[source].answer for source in self._graph.sources(name) if source in self._outputs}
        self._inputs[name] = "\n".join(f"- {source}: {quote(answer)}" for source, answer in said.items())
        duty = ctx.prompt("tacomas_sink") if sink else ctx.prompt("tacomas_part") if said else ""
        role = ctx.prompt("tacomas_role", role=node.role), node.instructions, duty
        notes = [
            *([ctx.prompt("tacomas_inputs", inputs=self._inputs[name])] if said else []),
            *([ctx.prompt("tacomas_memory", memory=quote(node.memory))] if node.memory else []),
            " ".join(filter(None, role)),  # last, since a small model copies what it read last
        ]
        briefing = await ctx.brief(profile, self._task)
        if not sink:  # an example shows a final answer, which is not this node's job
            briefing = briefing.model_copy(update={"examples": []})
        run = self._outputs[name] = await ctx.run(profile, self._task, briefing, notes=notes, step=name, answers=sink)
        self._calls += max(1, run.usage.calls) - planned
        if run.usage.calls > self._costs.get(node.profile, 1):
            self._costs[node.profile] = run.usage.calls
            ctx.state.set("costs", self._costs, shared=True)
        return run

    async def _judge(self, answer: Run, *, last: bool) -> tuple[float | None, dict[str, _Verdict]]:
        """Score the final answer, and then the other nodes. Those are skipped if the answer is good enough."""
        settings, sink = self._settings, self._graph.sink
        if settings.checker is None:
            verdicts = await self._verdicts([sink])
            quality = verdicts[sink].score if verdicts else None
        else:
            verdicts, quality = {}, await self._check(answer)
        if last or (quality or 0) >= settings.threshold or not (settings.fast_loop or settings.slow_loop):
            return quality, verdicts
        rest = [name for name in self._graph.nodes if name in self._outputs and (name != sink or settings.checker)]
        return quality, verdicts | (await self._verdicts(rest) if self._fits(len(rest)) else {})

    async def _check(self, answer: Run) -> float:
        assert self._settings.checker is not None
        try:
            found = await self._ctx.call(self._settings.checker, self._task, answer.answer)
        except Exception as error:  # such as a failed assertion
            self._ctx.note(f"the checker raised {type(error).__name__}, which counts as a score of 0: {error}")
            return 0.0
        found = found.value if isinstance(found, Score) else found
        if isinstance(found, tuple | str) or (isinstance(found, Real) and not 0 <= float(found) <= 1):
            raise TypeError(f"the checker returned {found!r:.60}, not a bool or a score from 0 to 1")
        return float(found if isinstance(found, Real) else bool(found))

    async def _verdicts(self, names: list[str]) -> dict[str, _Verdict]:
        """Judge each node in its own call, on its own inputs, so that advice can't leak what its edges don't carry."""

        def prompt(name: str) -> str:
            node = self._graph.nodes[name]
            return self._ctx.prompt(
                "tacomas_judge",
                task=quote(self._task.query),
                role=quote(node.role),
                instructions=quote(" ".join(filter(None, (self._task.instructions, node.instructions)))),
                inputs=(self._inputs[name] or "(nothing)") + judged_steps(self._task, self._outputs[name].attempts),
                output=quote(self._outputs[name].answer),
                aim=self._ctx.prompt("tacomas_judge_answer" if name == self._graph.sink else "tacomas_judge_part"),
            )

        found = await asyncio.gather(*(self._ask(prompt(name), _Verdict, "judge") for name in names))
        return {name: verdict for name, verdict in zip(names, found, strict=True) if verdict}

    def _revise(self, verdicts: Mapping[str, _Verdict]) -> None:
        """The fast loop: give each node the judge's new instructions and memory."""
        nodes = dict(self._graph.nodes)
        for name, verdict in verdicts.items() if self._settings.fast_loop else ():
            wrote = {"memory": verdict.memory, "instructions": verdict.instructions}
            new = {
                part: " ".join(text.split())[:_NOTE_CHARS] for part, text in wrote.items() if text and text.strip(". ")
            }
            nodes[name] = nodes[name].model_copy(update=new)
        self._graph = self._graph.model_copy(update={"nodes": nodes})

    async def _restructure(self, verdicts: Mapping[str, _Verdict]) -> tuple[str | None, JsonValue]:
        """The slow loop: ask the controller to edit the graph. Returns any reason to stop, and the edit's record."""
        settings, graph = self._settings, self._graph
        if not self._fits(1):
            return None, None

        def line(name: str) -> str:
            verdict = verdicts.get(name)
            judged = f"score {verdict.score:.2g}, lacked {quote(verdict.lacked, 300)}" if verdict else "no score"
            return f"- {name}: {quote(graph.nodes[name].role, 300)}, {judged}"

        prompt = self._ctx.prompt(
            "tacomas_controller",
            task=quote(self._task.query),
            nodes="\n".join(map(line, graph.nodes)),
            edges="\n".join(f"- {source} -> {reader}" for source, reader in graph.edges),
            sink=graph.sink,
            node_changes=settings.node_changes,
            edge_changes=settings.edge_changes,
        )
        if (edit := await self._ask(prompt, edits.Edit, "meta")) is None:
            return None, {"done": [], "dropped": ["the controller gave no edit that could be read"]}
        if edit.stop:
            return "the controller chose to stop", None
        self._graph, done, dropped = edits.apply(graph, edit, settings)
        self._outputs = {
            name: run for name, run in self._outputs.items() if self._graph.nodes.get(name) == graph.nodes[name]
        }
        return None, {"done": [*done], "dropped": [*dropped]}

    async def _ask(self, prompt: str, shape: type[T], role: str) -> T | None:
        if self._calls >= self._settings.max_calls or not self._ctx.has_model:
            return None
        self._calls += 1
        try:
            return await self._ctx.ask_json(prompt, shape, role=role)
        except ModelError as error:
            self._ctx.note(str(error))
            return None

    def _ending(self, number: int, quality: float | None, blind: int) -> str | None:
        if quality is not None and quality >= self._settings.threshold:
            return "the answer is good enough"
        if blind >= _BLIND_ROUNDS:
            return "the judge gave no score that could be read"
        return "the last round" if number == self._settings.rounds else None

    def _fits(self, first: int = 0) -> bool:
        """Whether `max_calls` has room for `first` calls, then one round, and then judging its answer."""
        calls = first + sum(map(self._cost, self._graph.nodes)) + (self._settings.checker is None)
        return self._calls + calls <= self._settings.max_calls

    def _cost(self, name: str) -> int:
        return self._costs.get(self._graph.nodes[name].profile, 1)
