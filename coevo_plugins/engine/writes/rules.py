"""Putting a person's rule in force. No plugin has a say in it."""

import time
from collections.abc import Collection, Sequence

from coevo_plugins.engine.writes import repeats, trust
from coevo_plugins.engine.writes.insights import admit, opposed, waiting
from coevo_plugins.engine.writes.room import check_room
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import CoevoError, FeedbackError
from coevo_plugins.records.feedback import Feedback
from coevo_plugins.records.insight import PERSON, RULEBOOK, Insight, Origin
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.privacy import details
from coevo_plugins.records.profile import agent_of
from coevo_plugins.records.task import Task
from coevo_plugins.store import history, learned, switches
from coevo_plugins.store.database import Transaction


def from_feedback(
    tx: Transaction, part: Feedback, replaces: str | None, task: Task, origin: Origin, pool: Collection[str]
) -> list[Event]:
    """Write the rule in a part of feedback. `pool` has the seats that could have worked on the task."""
    rule = Insight(
        text=part.rules[0],
        type=None if task.discovered else task.type,
        scope=None if part.share else task.scope,
        holders=(part.seat,) if part.seat else tuple(pool),
        except_for=None if part.seat else others(tx, pool),
        origin=origin.model_copy(update={"plugin": RULEBOOK}),
        data={DataKey.COMMENTED: True},
    )
    known = learned.lessons(tx)
    copies = [one for one in known if one.is_order and one.text == rule.text]
    olds = [one for one in named(replaces, task.scope, known) if one not in copies] if replaces else []
    if replaces and not olds and not copies:
        raise unknown(replaces, FeedbackError)
    narrower = [one for one in copies if one.in_use and not one.protected and covers(rule, one)]
    new = replacing(rule, [*olds, *narrower])
    reason = _reason_to_wait(tx, new, task)
    same = next((one for one in copies if _says_it_all(one, rule, olds, known) and (one.in_use or reason)), None)
    if repeats.is_given(tx, rule) and (same or not (copies or olds)):
        return []  # sent again, which must not bring back a rule that has been retired since
    if same:
        learned.put(tx, note := repeats.note_of(same, rule))
        if same.scope == rule.scope:
            learned.put(tx, same.model_copy(update={"data": same.data | {DataKey.GIVEN: time.time()}}))
        return [_logged(tx, note, "staff gave the rule again")]
    check_room(new, known, FeedbackError)
    learned.put(tx, new := waiting(new, reason) if reason else admit(tx, new))
    # Apart from its episode too, so that it is listed with what people have done, and can be undone alone.
    history.add_event(tx, Event(kind="rule_given", reason="staff gave a rule", plugin=PERSON, data={"insight": new.id}))
    return [_logged(tx, new, reason or "staff gave it as a rule")]


def others(tx: Transaction, holders: Collection[str]) -> tuple[str, ...]:
    """The agents that the store already has for other work. One team's rule is none of theirs."""
    own = {agent_of(name) or name for name in holders}
    return tuple(agent.name for agent in learned.every(tx, learned.Agent) if agent.name not in own)


def named(name: str, scope: str | None, known: Sequence[Insight]) -> list[Insight]:
    """The rules in force in a scope that have this id or this text."""
    said = name.casefold().split()
    visible = [one for one in known if one.in_use and one.scope in (None, scope)]
    return [one for one in visible if one.id == name or one.text.casefold().split() == said]


def unknown(name: str, error: type[CoevoError]) -> CoevoError:
    return error(
        f"replaces={name!r:.80} is neither the id nor the text of a rule in force here, so nothing was recorded. "
        "`coevo rules` lists them."
    )


def replacing(rule: Insight, olds: Sequence[Insight]) -> Insight:
    """An old rule that other scopes, types or seats still follow is only left out wherever the new one is shown."""
    gone = dict.fromkeys(old.id for old in olds if covers(rule, old))
    overruled = [old.id for old in olds if old.id not in gone]
    data = rule.data | ({DataKey.RIVALS: [*overruled]} if overruled else {})
    return rule.model_copy(update={"replaces": tuple(gone), "data": data})


def _reason_to_wait(tx: Transaction, rule: Insight, task: Task) -> str | None:
    if reason := trust.conflict(old for old in opposed(tx, rule) if old.protected):
        return reason
    if rule.scope is None and any(detail in task.query for detail, _ in details(rule.text)):
        return f"{trust.TO_ALL} repeats a personal detail from its task"
    return trust.IN_REVIEW if switches.is_on(tx, "review") else None


def covers(wide: Insight, narrow: Insight) -> bool:
    """Whether the first is shown wherever the second is."""
    if wide.except_for is None:
        seats = narrow.except_for is None and all({name, agent_of(name)} & {*wide.holders} for name in narrow.holders)
    else:
        seats = not any({name, agent_of(name)} & {*wide.except_for} for name in narrow.holders)
    return seats and wide.scope in (None, narrow.scope) and wide.named_type in (None, narrow.named_type)


def _says_it_all(copy: Insight, rule: Insight, olds: Sequence[Insight], known: Sequence[Insight]) -> bool:
    """Whether a rule with the same words makes a new one needless."""
    # A scope's own rules come before the shared ones, so only a copy of its own would be its newest.
    outranked = copy.scope != rule.scope and any(one.scope == rule.scope and one.is_order for one in known)
    return covers(copy, rule) and not outranked and all(old.id in (*copy.replaces, *copy.rivals) for old in olds)


def _logged(tx: Transaction, insight: Insight, reason: str) -> Event:
    data = {
        "insight": insight.id,
        "of": insight.kind,
        **insight.model_dump(mode="json", include={"holders", "replaces"}),
    }
    return history.add_event(
        tx, Event(kind="insight_added", reason=reason, episode=insight.origin.episodes[0], data=data)
    )
