"""Printing candidates with their verdicts."""

from collections.abc import Sequence

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.records.describing import OUTCOMES
from coevo_plugins.records.profile import agent_of
from coevo_plugins.records.status import Tested

_LATEST, _CHANGES = 5, 3


def describe(trial: Tested, most: int | None = None) -> list[str]:
    """One line for each fact, so that no text can pose as one of ours."""
    where = (", ".join(trial.seats), trial.type and f"on the type {trial.type}", trial.scope and f"in {trial.scope}")
    facts = (
        ("proposed", f"by the plugin {trial.plugin} at episode {trial.number}, for {' '.join(filter(None, where))}"),
        *(("change", one) for one in trial.changes[:most]),
        ("", f"and {left} more" if (left := len(trial.changes) - len(trial.changes[:most])) else ""),
        ("verdict", trial.verdict.reason),
        ("so far", trial.scores),
    )
    heading = f"Candidate {trial.id}, {OUTCOMES[trial.verdict.outcome]}: {' '.join(trial.title.split())}"
    return [heading, *(f"  {label:9} {' '.join(text.split())}" for label, text in facts if text)]


def latest(evolution: Evolution, holder: str | None, type: str | None, scope: str | None) -> str:
    """For the end of a list of insights, which lacks those that were rejected, and changes of any other kind."""

    def is_for(seats: Sequence[str]) -> bool:
        return holder is None or any(holder in (one, agent_of(one)) or one == agent_of(holder) for one in seats)

    found = [one for one in evolution.trials() if is_for(one.seats)]
    found = [one for one in found if type in (None, one.type or type) and scope in (None, one.scope or scope)]
    lines = [line for one in found[-_LATEST:] for line in describe(one, _CHANGES)]
    more = f"\nThe latest {_LATEST} of {len(found)} candidates. coevo log --kind verdict lists all."
    return "\n".join(lines) + more * (len(found) > _LATEST)
