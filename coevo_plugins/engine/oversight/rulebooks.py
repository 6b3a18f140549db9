"""Reading rulebooks, and replacing their rules with a person's edited list."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple

from pydantic import JsonValue

from coevo_plugins.engine.oversight import edit_insights, undo
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import PERSON, RULEBOOK, Insight, Origin
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.profile import ROLE, Profile, agent_of
from coevo_plugins.records.rulebook import Rulebook, in_force, in_order, rank_of
from coevo_plugins.store import history, learned, tombstones
from coevo_plugins.store.database import Transaction


class Line(NamedTuple):
    text: str
    id: str | None
    """The rule that it was saved from. None for a new one."""
    number: int


class Section(NamedTuple):
    """One rulebook, as a person has edited it."""

    agent: str
    type: str | None
    scope: str | None
    lines: list[Line]
    saved: tuple[str, ...]
    """The ids of the rules that it had when it was saved. Any that were learned since are left alone."""


def read(
    insights: Sequence[Insight], profiles: Sequence[Profile], only_type: str | None, only_scope: str | None
) -> list[Rulebook]:
    """One for each agent, type and scope that has rules of its own. `insights` are those in use."""
    rules = [one for one in insights if one.kind == "lesson"]
    repeats = Counter(str(one.data.get(DataKey.REPEATS)) for one in insights if one.kind == "note")
    worked, books = [one for one in insights if one.check], []
    for agent in dict.fromkeys(profile.agent for profile in profiles):
        held = [one for one in rules if any(one.held_by(profile) for profile in profiles if profile.agent == agent)]
        held = [one for one in held if only_type is None or one.named_type in (None, only_type)]
        held = [one for one in held if only_scope is None or one.scope in (None, only_scope)]
        for scope, type in sorted({(only_scope or one.scope or "", only_type or one.named_type or "") for one in held}):
            own = in_force([one for one in held if one.scope in (None, scope) and one.named_type in (None, type)])
            fitting = [
                one
                for one in worked
                if agent in one.holders and one.is_open_to(scope or None) and one.type == (type or None)
            ]
            books.append(
                Rulebook(
                    agent=agent,
                    type=type or None,
                    scope=scope or None,
                    rules=own,
                    repeats={one.id: repeats[one.id] for one in own if repeats[one.id]},
                    worked_examples=Briefing(lessons=own).worked_examples_among(fitting),
                )
            )
    return books


def replace(tx: Transaction, sections: Sequence[Section], source: str) -> Event:
    """All of it or nothing, after a checkpoint that undoes it."""
    name = undo.checkpoint_before(tx, "rules")
    counts, renamed = Counter(added=0, changed=0, removed=0, moved=0), dict[str, str]()
    in_use = [one for one in learned.lessons(tx) if one.in_use]
    sections = [_matched(section, in_use) for section in sections]
    ids = [line.id for one in sections for line in one.lines if line.id]
    stored = learned.insights_among(tx, ids).keys() | tombstones.among(tx, ids).keys()
    sections = [_adopted(tx, section, stored, renamed, counts) for section in sections]
    _check_edits(sections, {one.id: one for one in learned.lessons(tx) if one.in_use})
    adopted = set(renamed.values())
    books = [_replace(tx, section, counts, renamed) for section in sections]
    _keep_order(tx, [ids for ids in books if adopted.intersection(ids)], adopted)
    data: dict[str, JsonValue] = {**counts, "undo": name}
    reason = f"a person loaded rules from {source}"
    return history.add_event(tx, Event(kind="rules_loaded", reason=reason, plugin=PERSON, data=data))


def move(tx: Transaction, id: str, above: str) -> Event:
    """It names both rules, and no position, so it means the same after someone else has changed the list."""
    rule, other = edit_insights.find(tx, id), edit_insights.find(tx, above)
    for one in (one for one in (rule, other) if one.kind != "lesson" or not one.in_use):
        raise SetupError(f"{one.id} is not a rule in force, so nothing was moved. It may just have been edited.")
    if rule.scope != other.scope or id == above:
        raise SetupError("A rule can only be put above another rule of the same scope.")
    rest = in_order(one for one in learned.lessons(tx) if one.in_use and one.scope == rule.scope and one.id != id)
    at = [one.id for one in rest].index(above)
    _place(tx, [*rest[:at], rule, *rest[at:]])
    reason = f"a person put it above {above}"
    return history.add_event(tx, Event(kind="rule_moved", reason=reason, plugin=PERSON, data={"insight": id}))


def _matched(section: Section, in_use: Sequence[Insight]) -> Section:
    """A line is the rule that it spells out, if its id is missing, or is out of date because it has been loaded."""
    known, claimed = {one.id for one in in_use}, {line.id for line in section.lines}
    own = [one for one in in_use if _held(one, section.agent) and one.id not in claimed]
    own = [one for one in own if one.scope in (None, section.scope) and one.named_type in (None, section.type)]
    lines: list[Line] = []
    now = {}
    for line in section.lines:
        same = None if line.id in known else next((one for one in own if not _differs(one, line)), None)
        if same:
            now[line.id] = same.id
        if not same or all(one.id != same.id for one in lines):
            lines.append(line._replace(id=same.id) if same else line)
    return section._replace(lines=lines, saved=tuple(now.get(id, id) for id in section.saved))


def _adopted(
    tx: Transaction, section: Section, stored: Collection[str], renamed: dict[str, str], counts: Counter[str]
) -> Section:
    """Rules that were saved from another store are added. One that is listed for several agents is added once."""
    lines = []
    for line in section.lines:
        if line.id and line.id not in stored:
            rule = learned.get(tx, Insight, renamed[line.id]) if line.id in renamed else None
            reaches = rule and rule.scope in (None, section.scope) and rule.named_type in (None, section.type)
            if rule is None or not reaches or _differs(rule, line):
                with _on(line):
                    rule = edit_insights.add(tx, line.text, section.type, section.scope, [section.agent])
                counts["added"] += 1
            renamed[line.id], line = rule.id, line._replace(id=rule.id)
        lines.append(line)
    return section._replace(lines=lines, saved=tuple(id for id in section.saved if id not in renamed))


def _keep_order(tx: Transaction, books: Sequence[Sequence[str]], adopted: Collection[str]) -> None:
    """One order for all the books. A scope's rule comes below a shared one only if it has a lower rank."""
    above: dict[str, list[str]] = {id: [] for ids in books for id in ids}
    for upper, lower in (pair for ids in books for pair in pairwise(ids)):
        above[lower].append(upper)
    rules = learned.insights_among(tx, list(above))
    with suppress(CycleError):  # the books were edited into different orders
        for at, id in enumerate(TopologicalSorter(above).static_order(), 1):
            rule, uppers = rules[id].model_copy(update={"position": at}), [rules[one] for one in above[id]]
            rank = max((rank_of(one) + bool(rule.scope and not one.scope) for one in uppers), default=0)
            if rank and id in adopted:
                data = {DataKey.COMMENTED: True} if rank == 1 else {}
                rule = rule.model_copy(update={"origin": Origin(plugin=RULEBOOK), "data": data})
            rules[id] = rule
            learned.put(tx, rule)


def _check_edits(sections: Sequence[Section], in_use: Mapping[str, Insight]) -> None:
    edits: dict[str, Line] = {}
    in_own_section = set()
    for section, line in ((one, own) for one in sections for own in one.lines):
        if line.id and line.id not in in_use:
            raise _refusal(
                line,
                f"the rule {line.id} is no longer in use. Save the rules again, or delete the comment with "
                "its id to add it as a new rule",
            )
        if line.id and not _differs(in_use[line.id], line):
            continue
        if line.id and edits.setdefault(line.id, line).text != line.text:
            raise _refusal(line, f"the rule {line.id} is edited in two different ways")
        if line.id and _belongs(in_use[line.id], section):
            in_own_section.add(line.id)
    for id in edits.keys() - in_own_section:
        raise _refusal(
            edits[id],
            f"the rule {id} also applies beyond this type or scope. Reword it in the section of its own type and "
            "scope, or leave it as it was and add a new rule here",
        )


def _refusal(line: Line, why: str) -> SetupError:
    return SetupError(f"Line {line.number} ({line.text[:60]!r}): {why}. Nothing was loaded.")


@contextmanager
def _on(line: Line) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise _refusal(line, str(error).rstrip(".")) from None


def _replace(tx: Transaction, section: Section, counts: Counter[str], renamed: dict[str, str]) -> list[str]:
    """A rule is one insight wherever it is listed, so an edit in one section holds in all. Returns their ids."""
    listed = []
    for line in section.lines:
        if line.id is None:
            with _on(line):
                rule = edit_insights.add(tx, line.text, section.type, section.scope, [section.agent])
            counts["added"] += 1
        elif line.id not in renamed and _differs(old := edit_insights.find(tx, line.id), line):
            with _on(line):
                rule = edit_insights.edit(tx, old.id, line.text, None)
            renamed[line.id] = rule.id
            counts["changed"] += 1
        else:
            rule = edit_insights.find(tx, renamed.get(line.id, line.id))
        if line.id and line.id not in section.saved and not _held(rule, section.agent):  # it was moved here
            except_for = rule.except_for and tuple(name for name in rule.except_for if name != section.agent)
            moved = {"holders": (*rule.holders, section.agent), "except_for": except_for, "status": "active"}
            learned.put(tx, rule := rule.model_copy(update=moved))
            counts["moved"] += 1
        listed.append(rule)
    for id in set(section.saved) - {line.id for line in section.lines}:
        if (gone := learned.get(tx, Insight, renamed.get(id, id))) and gone.in_use and _held(gone, section.agent):
            _remove(tx, gone, section)
            counts["removed"] += 1
    ids = [line.id for line in section.lines]
    kept = [id for id in section.saved if id in ids]
    counts["moved"] += sum(was != now for was, now in zip(kept, (id for id in ids if id in kept), strict=True))
    if ids != kept:  # a section that was left alone must not undo another's order
        _place(tx, [one for one in listed if one.scope == section.scope])
    return [one.id for one in listed]


def _place(tx: Transaction, rules: Sequence[Insight]) -> None:
    """A rule that is put above one that outranks it becomes the operator's, or it would not stay there."""
    lowest = max(map(rank_of, rules), default=0)
    for at, rule in reversed(list(enumerate(rules, 1))):
        if rank_of(rule) > lowest:
            origin = rule.origin.model_copy(update={"plugin": PERSON})
            rule = rule.model_copy(update={"origin": origin, "status": "active"})
        lowest = rank_of(rule)
        learned.put(tx, rule.model_copy(update={"position": at}))


def _remove(tx: Transaction, rule: Insight, section: Section) -> None:
    if not _belongs(rule, section):
        raise SetupError(
            f"The rule {rule.id} also applies beyond this type or scope, so nothing was loaded. "
            "Delete it in the section of its own type and scope."
        )
    others = tuple(name for name in rule.holders if section.agent not in (name, agent_of(name)))
    except_for = None if rule.except_for is None else (*rule.except_for, section.agent)
    rest = rule.model_copy(update={"holders": others, "except_for": except_for})
    if any(_held(rest, agent.name) for agent in learned.every(tx, learned.Agent) if not agent.name.startswith(ROLE)):
        learned.put(tx, rest)
    else:
        edit_insights.retire(tx, rule.id)


def _belongs(rule: Insight, section: Section) -> bool:
    return (rule.scope, rule.named_type) == (section.scope, section.type)


def _held(rule: Insight, agent: str) -> bool:
    everyones = rule.except_for is not None and agent not in rule.except_for
    return everyones or any(agent in (name, agent_of(name)) for name in rule.holders)


def _differs(rule: Insight, line: Line) -> bool:
    return rule.task.split() != line.text.split()
