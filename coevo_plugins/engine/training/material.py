"""Which of a store's examples may become weights, and the prompts that they were answered under."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from coevo_plugins.engine.services.core import Core
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.privacy import masked
from coevo_plugins.records.profile import Profile
from coevo_plugins.records.run import VERIFIER
from coevo_plugins.records.task import Task
from coevo_plugins.store import history, learned, summary

_FEWEST = 16
_FEWEST_HELD_OUT = 6  # the gate accepts nothing on fewer
_HELD_OUT = 0.2


class Solved(NamedTuple):
    example: Insight
    task: Task

    @property
    def prompt(self) -> list[dict[str, Any]]:
        return Briefing().messages(self.task)


def gather(core: Core, agent: str | None, scope: str | None) -> list[Solved]:
    """The examples in use, since those already follow corrections, rollbacks, erasure and who may teach."""
    core.knowledge.refresh()
    # Where there are scopes, a task without one may be a customer's.
    reader = scope or (learned.UNSCOPED_ONLY if core.read_now(summary.has_scopes) or core.knowledge.scopes() else None)
    holders = [one for one in core.read_now(lambda tx: list(learned.every(tx, Profile))) if one.agent == agent]
    own = [
        one if one.scope else one.masked()
        for one in core.knowledge.insights(kind=["example"])
        if one.is_open_to(reader) and one.origin.judge in (None, VERIFIER) and not (one.is_route or one.tool_calls)
        if agent is None or any(one.held_by(each) for each in holders)
    ]
    episodes = core.read_now(lambda tx: history.get_episodes(tx, {id for one in own for id in one.origin.episodes[:1]}))
    told = {one.id: _instructions(one, episodes[id]) for one in own for id in one.origin.episodes[:1] if id in episodes}
    usual = {one.type: told[one.id] for one in own if one.id in told and not one.scope}  # for labelled history
    found = {}
    for one in own:
        task = Task(text=one.task, type=one.type, instructions=told.get(one.id, usual.get(one.type)))
        found[task.text, task.instructions] = Solved(one, task)
    if len(found) < _FEWEST:
        hint = " A scope's examples are used only if you name it." * (reader == learned.UNSCOPED_ONLY)
        raise SetupError(
            f"Training needs at least {_FEWEST} verified or well-rated tasks with no tool calls, and the store has "
            f"{len(found)}{f' for {agent}' * bool(agent)}.{hint} Give more feedback, or load some with coevo teach."
        )
    return list(found.values())


def _instructions(example: Insight, episode: Episode) -> str | None:
    setups = (one.setup for one in episode.attempts if one.setup and one.agent in example.holders)
    told = next((one.instructions for one in setups if one.instructions), episode.task.instructions)
    return told if example.scope or not told else as_text(masked(told, ""))


def split(solved: Sequence[Solved], seed: int) -> tuple[list[Solved], list[Solved]]:
    """Those to learn from, and those to test on. One task's text is never on both sides."""
    texts = sorted(
        {one.task.text for one in solved}, key=lambda text: hashlib.sha256(f"{seed}{text!a}".encode()).digest()
    )
    kept = set(texts[: min(len(texts) // 2, max(_FEWEST_HELD_OUT, round(_HELD_OUT * len(texts))))])
    return [one for one in solved if one.task.text not in kept], [one for one in solved if one.task.text in kept]
