"""The writes that a step collects, which are committed together or not at all."""

from dataclasses import dataclass, field

from pydantic import JsonValue

from coevo_plugins.engine.services.core import log
from coevo_plugins.engine.work.provenance import Provenance
from coevo_plugins.records.base import explain
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.records.insight import Insight
from coevo_plugins.store.learned import Entry


@dataclass
class StagedWrites:
    episode: str
    stage: str
    provenance: Provenance
    events: list[Event] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    """Changes to plugins' state."""
    data: dict[str, list[dict[str, JsonValue]]] = field(default_factory=dict)
    """By plugin, what `ctx.record` adds to the episode."""

    def note(self, kind: str, reason: str, plugin: str | None = None, **data: JsonValue) -> None:
        sources = self.provenance.sources
        self.events.append(
            Event(kind=kind, reason=reason, plugin=plugin, data=data, episode=self.episode, sources=sources)
        )

    def rejected(self, insight: Insight, reason: str, plugin: str) -> None:
        self.note("insight_rejected", reason, plugin, of=insight.kind, text=insight.text[:400])

    def failed(self, error: BaseException) -> None:
        reason = str(error) if isinstance(error, CoevoError) else explain(error)
        log.warning("%s", reason, exc_info=error)
        self.note("failure", reason, getattr(error, "plugin", None), stage=self.stage)
