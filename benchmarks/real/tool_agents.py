"""Running a framework's own tool agent on a stream, plain or wrapped, on the model whose replies all arms share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.real.replies import CachedModel
from benchmarks.real.work import Outcome, Work, rules_of
from coevo_plugins import Evolution, ToolCall, tagged
from coevo_plugins.streams.scoring import as_answer


@dataclass(frozen=True)
class Served:
    episode: str | None
    text: str
    calls: list[ToolCall]
    refused: int
    """How many of the calls the agent found malformed or unknown."""


Serve = Callable[[CachedModel, Any, Evolution | None, list[str]], Awaitable[Served]]
"""Builds an agent for one item, wraps it if there is an engine, and runs it. Each tool that runs adds to the list."""


async def play(work: Work, serve: Serve, wrapped: bool) -> Outcome:
    """The agent is rebuilt for each task under one name, as a server would do it."""
    model, scores, runs, asked, refused = work.answering(), [], list[str](), 0, 0
    items = work.items()
    skipped = len(items) // 2 if work.second_half and not wrapped else 0
    async with Evolution(
        store=":memory:", model=work.writing() or work.reflecting(), seed=work.seed, learning="manual"
    ) as evolution:
        for item in items[skipped:]:
            with tagged(type=item.type):
                served = await serve(model, item, evolution if wrapped else None, runs)
            asked, refused = asked + len(served.calls), refused + served.refused
            scores.append(work.score(item, as_answer(served.calls) if work.scorer == "calls" else served.text))
            if wrapped and (given := work.feedback_on(item, scores[-1])):
                await evolution.feedback(served.episode, **given)
                await evolution.settle()
        if failures := evolution.events("failure"):
            raise RuntimeError(f"Learning failed, so the score would mislead: {failures[0].reason}")
        usage = evolution.usage() if wrapped else {"serving": model.used}
        gain, rules = evolution.rehearsed_gain(), rules_of(evolution)
    remarks: dict[str, object] = {
        "rules": rules,
        "tool_runs": len(runs),
        "tool_calls": asked,
        "tool_calls_refused": refused,
    }
    return Outcome(
        scores=scores, skipped=skipped, **usage, remarks=remarks | {"rehearsed_gain": gain and gain.model_dump()}
    )
