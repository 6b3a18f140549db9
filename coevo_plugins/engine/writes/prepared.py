"""A step's writes, redacted. They can be committed in no other form."""

from collections.abc import Sequence
from typing import NamedTuple

from coevo_plugins.engine.plugins.redaction import Redactor
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.changes import Change, Event
from coevo_plugins.store.learned import Entry


class Prepared(NamedTuple):
    step: Step
    events: Sequence[Event]
    entries: list[Entry]
    changes: Sequence[tuple[str, Change]]
    """Each with the plugin that asked for it."""


async def prepare(step: Step, changes: Sequence[tuple[str, Change]] = ()) -> Prepared:
    staged = step.staged
    if not step.core.hooks.impls("coevo_redact"):
        return Prepared(step, staged.events, staged.entries, changes)
    clean = Redactor(step.core.hooks, step.names).clean
    cleaned = [(plugin, await clean(change)) for plugin, change in changes]
    return Prepared(step, await clean(staged.events), await clean(staged.entries), cleaned)


async def prepare_or_drop(step: Step) -> Prepared:
    """For where nothing may be raised. If redaction fails, only that is logged."""
    try:
        return await prepare(step)
    except Exception as error:
        step.staged.events.clear()
        step.staged.failed(error)
        return Prepared(step, step.staged.events, [], ())
