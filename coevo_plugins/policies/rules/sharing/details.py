"""Finding what a rule has taken from a single scope. A word that two scopes use is no detail of either."""

import re
from collections import Counter
from collections.abc import Iterable

from coevo_plugins import Context, Episode, words
from coevo_plugins.policies.common.outcomes import at_fault
from coevo_plugins.policies.common.quoting import case, setting
from coevo_plugins.policies.common.wording import FILLER

_THRESHOLD = re.compile(r"\d{1,3}(,?000?)*")  # a limit such as 200 may also be one task's amount
_TOKEN = re.compile(r"\w(?:[\w@.+/:#-]*\w)?")


class Details:
    def __init__(self, ctx: Context, episodes: Iterable[Episode], public: Iterable[str]) -> None:
        by_scope: dict[str | None, set[str]] = {}
        for episode in episodes:
            told = [line for attempt in at_fault(episode) for line in setting(ctx, attempt)]
            own = _terms("\n".join([case(episode, episode.answer), *told]))
            by_scope.setdefault(episode.task.scope, set()).update(own)
        counts = Counter(term for own in by_scope.values() for term in own)
        self._private = {term for term, count in counts.items() if count == 1} - FILLER - _terms("\n".join(public))

    def within(self, text: str) -> list[str]:
        return sorted(term for term in _terms(text) & self._private if not _THRESHOLD.fullmatch(term))


def _terms(text: str) -> set[str]:
    """Words, and also whole addresses and codes, whose parts may each be common."""
    text = re.sub(r"\\[nrt]", " ", text.casefold())
    return {*words(text), *_TOKEN.findall(text)}
