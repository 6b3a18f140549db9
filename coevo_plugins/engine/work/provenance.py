"""What a step's plugins have read, so that whatever they write can be forgotten with its sources."""

from dataclasses import dataclass, field


@dataclass
class Provenance:
    episodes: list[str] = field(default_factory=list)
    """The ids of the episodes whose text a plugin has read."""
    insights: dict[str, None] = field(default_factory=dict)
    """An ordered set: the ids of the insights that were read, and of the episodes behind the personas that were."""

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.episodes, *self.insights)))
