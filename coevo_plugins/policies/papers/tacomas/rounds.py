"""Runs one task in rounds: run the graph, score its answer, and revise the graph.

The fast loop rewrites each node's instructions and memory. The slow loop adds and removes nodes and edges.
"""

from collections.abc import Mapping
from functools import cached_property

from pydantic import BaseModel, Field, JsonValue

from coevo_plugins import Context, Run, Task
from coevo_plugins.policies.common import pace
from coevo_plugins.policies.common.judged_steps import judged_steps
from coevo_plugins.policies.common.outcomes import failed_check, reason_of
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.papers.tacomas import edits
from coevo_plugins.policies.papers.tacomas.graph import Graph
from coevo_plugins.policies.papers.tacomas.nodes import Nodes
from coevo_plugins.policies.papers.tacomas.settings import Settings

_NOTE_CHARS = 500


class _Verdict(BaseModel):
    score: float = Field(ge=0, le=1)
    lacked: str | None = None
    memory: str | None = None
    instructions: str | None = None


class Rounds:
    """The state of one task's rounds. The nodes' memory is kept only here, so it ends with the task."""

    def __init__(self, settings: Settings, ctx: Context, task: Task, graph: Graph, *, sink_first: bool) -> None:
        self._settings, self._ctx, self._task, self._graph, self._sink_first = settings, ctx, task, graph, sink_first
        self._nodes = Nodes(ctx, task, settings)

    async def play(self) -> Run:
        """A later answer wins only with a higher score."""
        settings, best, top, stale = self._settings, None, -1.0, 0
        revised = False
        for number in range(1, settings.rounds + 1):
            alone = number == 1 and (self._sink_first or not await self._has_room())
            graph = self._graph.alone() if alone else self._graph
            try:
                answer = await self._nodes.run(graph)
            except Exception:
                if best is None:
                    raise
                self._record(number, graph, stop="the sink failed")
                break
            verdicts = await self._scores(graph, answer)
            quality = max((one.score for one in verdicts.values()), default=None)
            stale = 0 if best is None or (quality or 0) > top else stale + 1
            if not stale:
                best, top = answer, -1.0 if answer.error else quality or 0
            if revised and not stale:
                pace.reset(self._ctx)
            stop, edit = self._ending(number, quality, stale), None
            if stop is None and await self._has_room():
                fast, slow = number % settings.judge_every == 0, number % settings.slow_every == 0
                revised = not alone and (fast or slow) and self._loops_are_due
                if revised and fast:
                    verdicts |= await self._judge_nodes(verdicts)
                self._revise(verdicts)
                if revised and slow and settings.slow_loop:
                    stop, edit = await self._restructure(verdicts)
            stop = stop or (None if await self._has_room() else "there is no room for another round")
            scores: JsonValue = {name: verdict.score for name, verdict in verdicts.items()}
            self._record(number, graph, answer, quality=quality, scores=scores, edit=edit, stop=stop)
            if stop:
                break
        assert best is not None
        return best

    @cached_property
    def _loops_are_due(self) -> bool:
        """Only a verifier shows that the judge and the controller aren't helping."""
        return self._settings.as_published or not self._nodes.checked or pace.is_due(self._ctx)

    def _record(self, number: int, graph: Graph, answer: Run | None = None, **facts: JsonValue) -> None:
        # The runs of a team that works on one model step are not among the episode's.
        run = answer.number if answer and self._nodes.is_whole(graph) else None
        facts = {"run": run, "quality": None, "scores": {}, "edit": None, **facts}
        self._ctx.record(round=number, graph=graph.model_dump(mode="json"), why=_told(number, graph, facts), **facts)

    async def _scores(self, graph: Graph, answer: Run) -> dict[str, _Verdict]:
        """Of the nodes that gave whole answers: the verifier's verdicts, or else the judge's on the sink."""
        if answer.verified or answer.error:
            own = {name: run for name, run in self._nodes.outputs.items() if name in graph.nodes}
            return {name: self._checked(run) for name, run in own.items() if run.verified or run is answer}
        verdict = await self._judge(graph, graph.sink)
        return {graph.sink: verdict} if verdict else {}

    def _checked(self, run: Run) -> _Verdict:
        reason = reason_of(run) if failed_check(run) or run.error else None
        memory = reason and self._ctx.prompt("tacomas_failed", reason=reason)
        return _Verdict(score=(run.verified and run.verified.value) or 0, lacked=reason, memory=memory)

    async def _judge_nodes(self, scored: Mapping[str, _Verdict]) -> dict[str, _Verdict]:
        """Those with no score yet, and a sink that failed its check, while the controller and a round still fit."""
        settings, graph, found = self._settings, self._graph, {}
        for name in graph.order() if settings.fast_loop or settings.slow_loop else ():
            run = self._nodes.outputs.get(name)
            wanted = run and (name not in scored or (name == graph.sink and failed_check(run)))
            if wanted and await self._has_room(1 + settings.slow_loop) and (verdict := await self._judge(graph, name)):
                own = scored.get(name)
                found[name] = own.model_copy(update={"instructions": verdict.instructions}) if own else verdict
        return found

    async def _judge(self, graph: Graph, name: str) -> _Verdict | None:
        """Each node is judged in its own call, on its own inputs, so advice can't leak what its edges don't carry."""
        ctx, task, node, run = self._ctx, self._task, graph.nodes[name], self._nodes.outputs[name]
        aim = "part" if name != graph.sink else "answer" if self._nodes.is_whole(graph) else "step"
        profile = self._nodes.profile(node)
        told = (ctx.seats[profile.agent].description, (await ctx.brief(profile, task)).system(task=task))
        prompt = ctx.prompt(
            "tacomas_judge",
            task=quote(task.query),
            role=quote(node.role or ctx.prompt("tacomas_sink")),
            instructions=quote(" ".join(one for one in (*told, node.instructions) if one and one != node.role)),
            inputs=(self._nodes.inputs[name] or "(nothing)") + judged_steps(task, run.attempts),
            output=" ".join(filter(None, (quote(run.answer), self._nodes.failure(run)))),
            aim=ctx.prompt(f"tacomas_judge_{aim}"),
        )
        return await self._nodes.ask(prompt, _Verdict, "judge")

    def _revise(self, verdicts: Mapping[str, _Verdict]) -> None:
        """The fast loop: give each node its new instructions and memory."""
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
        if not await self._has_room(1):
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
        if (edit := await self._nodes.ask(prompt, edits.Edit, "meta")) is None:
            return None, {"done": [], "dropped": ["the controller gave no edit that could be read"]}
        if edit.stop:
            return "the controller chose to stop", None
        self._graph, done, dropped = edits.apply(graph, edit, settings)
        if done and not await self._has_room():
            self._graph, done, dropped = (
                graph,
                [],
                [*dropped, *(f"{one}: there is no room for its calls" for one in done)],
            )
        self._nodes.keep(name for name, node in self._graph.nodes.items() if graph.nodes.get(name) == node)
        return None, {"done": [*done], "dropped": [*dropped]}

    def _ending(self, number: int, quality: float | None, stale: int) -> str | None:
        if quality is None:
            return "the judge gave no score that could be read, so nothing speaks against the best answer"
        if quality >= (1 if self._nodes.checked else self._settings.threshold):
            return "the answer is good enough"
        if stale >= self._settings.patience:
            return "the score has stopped rising"
        return "the last round" if number == self._settings.rounds else None

    async def _has_room(self, first: int = 0) -> bool:
        """For `first` calls, then one round, and then judging its answer."""
        unchecked = not (self._nodes.checked or (self._ctx.has_verifier and not self._nodes.outputs))
        return await self._nodes.has_room(first + self._nodes.cost(self._graph) + unchecked)


def _told(number: int, graph: Graph, facts: Mapping[str, JsonValue]) -> str:
    edges = ", ".join(f"{source} -> {reader}" for source, reader in graph.edges) or f"{graph.sink} alone"
    quality, edit = facts["quality"], facts["edit"]
    done = edit["done"] if isinstance(edit, dict) else []
    parts = (
        f"Round {number} ({edges}) "
        + (f"scored {quality:.2g}." if isinstance(quality, int | float) else "had no score."),
        f"The controller then chose to {'; '.join(map(str, done))}." if done and isinstance(done, list) else "",
        f"It stopped there: {facts['stop']}." if facts["stop"] else "",
    )
    return " ".join(filter(None, parts))
