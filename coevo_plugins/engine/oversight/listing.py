"""Lists of episodes and insights, filtered. Each costs by its own length, and not by the store's."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, get_args

from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.work.trials import is_record
from coevo_plugins.engine.writes.targets import find_seat
from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError, SetupError
from coevo_plugins.records.insight import Insight, Kind, Status
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.task import is_tag
from coevo_plugins.store import history
from coevo_plugins.store.database import Transaction


def episodes(
    core: Core, limit: int | None, search: str, member: str | None, scope: str | None, before: int | None, **rest: Any
) -> list[Episode]:
    if not all(is_tag(tag or "") for tag in (scope, rest["type"])):
        return []
    if member is not None:
        core.knowledge.refresh()
        names = [one.name for one in core.knowledge.agents()]
        try:
            member = find_seat(member, names, "member")
        except FeedbackError:
            raise SetupError(f"There is no single member {member!r:.80}. {suggest(member, names)}") from None
    rest |= {"before": before, "scopes": None if scope is None else [scope]}

    def read(tx: Transaction) -> list[Episode]:
        if not (search.strip() or member):
            return history.recent_episodes(tx, limit, **rest)
        batches = core.finder.numbers(tx, search, member, rest["type"], before)
        return list(
            islice((one for own in batches for one in history.recent_episodes(tx, limit, among=own, **rest)), limit)
        )

    return core.read_now(read)[::-1]


def insights(
    knowledge: Knowledge,
    kind: Kind | None,
    retired: bool,
    status: Status | None,
    holder: str | None,
    search: str,
    **tags: str | None,
) -> Iterator[Insight]:
    """Newest first."""
    for given, known in ((kind, get_args(Kind)), (status, get_args(Status))):
        if given is not None and given not in known:
            raise SetupError(f"There is no insight kind or status {given!r}. {suggest(str(given), known)}")
    holders = [one for one in knowledge.profiles() if holder in (one.id, one.agent)]
    if holder is not None and not holders:
        agents = (one.agent for one in knowledge.profiles() if one.active)
        raise SetupError(f"There is no agent or profile {holder!r}. {suggest(holder, agents)}")
    wanted = {name: [value] for name, value in (tags | {"kind": kind, "status": status}).items() if value is not None}
    return (
        one
        for one in knowledge.newest(**wanted, in_use=None if status or retired else [True])
        if not is_record(one)
        and (kind == "note" or DataKey.SCORES not in one.data)
        and tags["scope"] in (None, one.scope)
        and (holder is None or any(map(one.held_by, holders)))
        and all(word in f"{one.text} {one.answer}".casefold() for word in search.casefold().split())
    )
