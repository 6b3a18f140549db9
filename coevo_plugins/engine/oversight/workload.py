"""Who gets which work, and how that has changed."""

from collections import Counter, defaultdict

from coevo_plugins.records.episode import Episode
from coevo_plugins.records.status import Workload
from coevo_plugins.store import history
from coevo_plugins.store.database import Transaction

_WINDOW = 100  # tasks, at each end of the store's history
_TYPES = 12


def workloads(tx: Transaction) -> list[Workload]:
    latest = history.recent_episodes(tx, _WINDOW, purpose="live")
    if not any(len(one.pool) > 1 for one in latest):
        return []
    ends = {one.number: one for one in (*history.recent_episodes(tx, _WINDOW, purpose="live", oldest=True), *latest)}
    by_type: dict[str, list[Episode]] = defaultdict(list)
    for _, episode in sorted(ends.items()):
        if len(episode.pool) > 1 and episode.workers:
            by_type[episode.task.type or ""].append(episode)
    found = []
    for type, own in sorted(by_type.items(), key=lambda pair: -len(pair[1])):
        first, last = (Counter(seat for one in part for seat in one.workers) for part in _halves(own))
        # Where every member works on every task, there is nothing to show.
        if first and any(len(one.workers) < len(one.pool) for one in own):
            found.append(Workload(type=type, first=first, latest=last))
    return found[:_TYPES]


def _halves(episodes: list[Episode]) -> tuple[list[Episode], list[Episode]]:
    return episodes[: len(episodes) // 2], episodes[len(episodes) // 2 :]
