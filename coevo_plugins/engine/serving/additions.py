"""Finding the text of what a conversation's earlier turns were shown."""

from collections.abc import Iterable, Sequence

from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.briefing import closed, unchecked
from coevo_plugins.records.conversation import Addition, parts_of, reference
from coevo_plugins.records.insight import Insight
from coevo_plugins.store import history


async def restored(step: Step, additions: Sequence[Addition]) -> dict[str, list[Addition]]:
    """By seat. What was erased, or can't be read now, is missing from `parts`."""
    ids = {ref.partition(":")[0] for one in additions for ref in one.insights}
    found = _forms(filter(None, map(step.knowledge.insight, ids)), known="")
    if lacking := [one for one in additions if not found.keys() >= set(one.insights)]:
        try:
            if looked := await step.core.lookups.attempt(lambda: _from_the_store(step, lacking)):
                found = looked.result() | found
        except Exception as error:
            step.staged.failed(error)
    by_seat: dict[str, list[Addition]] = {}
    for one in additions:
        parts = {ref: found[ref] for ref in (*one.insights, *one.replaces) if ref in found}
        by_seat.setdefault(one.seat, []).append(one.model_copy(update={"parts": parts}))
    return by_seat


def _from_the_store(step: Step, additions: Sequence[Addition]) -> dict[str, Insight]:
    """Personas, and whatever else only its episode holds."""
    found: dict[str, Insight] = {}
    with step.core.database.read() as tx:
        for episode in history.get_episodes(tx, {one.episode for one in additions}).values():
            for attempt in (one for one in episode.attempts if one.agent in step.seats):
                briefing, task = attempt.briefing(step.knowledge.insight), episode.task
                known = (step.seats[attempt.agent].description, task.instructions or "", task.query)
                found |= _forms(parts_of(briefing), "\n".join((*known, *(one.text for one in briefing.rules))))
    return found


def _forms(insights: Iterable[Insight], known: str) -> dict[str, Insight]:
    """Each way in which they may have been shown, by reference. Of two that read alike, the masked one is kept."""
    forms = [form for one in insights for form in (one, one if one.scope else one.masked(known))]
    examples = [one for one in forms if one.kind == "example"]
    forms = [*map(closed, map(unchecked, examples)), *map(closed, examples), *map(unchecked, examples), *forms]
    return {reference(form): form for form in forms}
