"""What a person can do to insights by hand."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import JsonValue

from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.engine.work.trials import is_record
from coevo_plugins.engine.writes import prompts, rules
from coevo_plugins.engine.writes.insights import admit, ban
from coevo_plugins.engine.writes.room import check_room
from coevo_plugins.engine.writes.targets import read_calls
from coevo_plugins.records.base import new_id
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import PERSON, RULEBOOK, Evidence, Insight, Origin
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.profile import ROLE
from coevo_plugins.records.trace import ToolCall
from coevo_plugins.store import history, learned
from coevo_plugins.store.database import Transaction


def find(tx: Transaction, id: str) -> Insight:
    if (insight := learned.get(tx, Insight, id)) is None or is_record(insight):
        raise SetupError(f"There is no insight {id!r}. Run `coevo insights` to list their ids.")
    return insight


def add(
    tx: Transaction, text: str, type: str | None, scope: str | None, agents: Sequence[str], replaces: str | None = None
) -> Insight:
    known = [agent.name for agent in learned.every(tx, learned.Agent) if not agent.name.startswith(ROLE)]
    if any(tag is not None and not tag.strip() for tag in (type, scope)):
        raise SetupError("A lesson's type or scope can't be empty. Leave it out to mean all.")
    for name in set(agents) - set(known):
        raise SetupError(f"There is no agent {name!r}. {suggest(name, known)}")
    reach = {"type": type, "scope": scope, "holders": tuple(agents or known), "except_for": None if agents else ()}
    rule = Insight.model_validate({"text": _lesson(text), "origin": Origin(plugin=PERSON), **reach})
    lessons = learned.lessons(tx)
    olds = [] if replaces is None else rules.named(replaces, scope, lessons)
    if replaces is not None and not olds:
        raise rules.unknown(replaces, SetupError)
    # A hidden copy would stay in the prompt when this one is retired.
    copies = [one for one in lessons if one.in_use and one.text == rule.text and rules.covers(rule, one)]
    if not olds and (same := [one for one in copies if one.protected and rules.covers(one, rule)]):
        return same[0]
    return _put_in_use(tx, rules.replacing(rule, [*olds, *copies]), "insight_added", "a person wrote it")


def edit(tx: Transaction, id: str, text: str | None, answer: JsonValue) -> Insight:
    """The evidence was for the old words, so this is a new insight. It is still forgotten with its sources."""
    old = find(tx, id)
    if not old.in_use and old.status != "pending":
        raise SetupError(f"The insight {id} is {old.status}, and only one that is in use can be edited.")
    changed: dict[str, object]
    if old.kind == "lesson" and text is not None and answer is None:
        changed = {"text": _lesson(text), "input": None}
    elif old.kind == "comment" and text is not None and answer is None:
        changed = {"output": _lesson(text)}
    elif old.kind == "example" and text is None and answer not in (None, ""):
        changed = {"tool_calls": _calls(answer)} if old.tool_calls else {"output": _shaped(old, answer)}
    else:
        raise SetupError(f"{id} is of the kind {old.kind!r}. An example takes a new answer, and any other a new text.")
    learned.put(tx, old.model_copy(update={"status": "retired"}))
    # A rule keeps its place in the rulebook, which among equal positions goes by age.
    created = old.created if old.kind == "lesson" else datetime.now(UTC)
    fresh = {"id": new_id(), "created": created, "evidence": Evidence(), "status": "active", "replaces": ()}
    new = old.model_copy(
        update={**fresh, **changed, "origin": old.origin.model_copy(update={"plugin": PERSON, "judge": None})}
    )
    if old.status == "pending":  # editing it approves it
        new = new.model_copy(update={"replaces": old.replaces, "former": None})
    return _put_in_use(tx, new, "insight_added", f"a person edited {id}")


def pin(tx: Transaction, id: str, on: bool) -> Insight:
    insight = find(tx, id)
    if on and insight.status == "pending":
        insight = approve(tx, id)
    if on:
        _stop_overruling(tx, id)
    status = "active" if on and insight.status != "proven" else insight.status
    pinned = insight.model_copy(update={"pinned": on, "status": status})
    return _keep(tx, pinned, "insight_updated", f"a person {'pinned' if on else 'unpinned'} it")


def _stop_overruling(tx: Transaction, id: str) -> None:
    for rule in learned.every(tx, Insight, mentioning=id):
        if id in rule.rivals:
            others: JsonValue = [one for one in rule.rivals if one != id]
            learned.put(tx, rule.model_copy(update={"data": rule.data | {DataKey.RIVALS: others}}))


def retire(tx: Transaction, id: str) -> Insight:
    retired = find(tx, id).model_copy(update={"status": "retired", "former": None, "pinned": False})
    learned.put(tx, ban(retired))
    return _keep(tx, retired, "insight_updated", "a person retired it")


def approve(tx: Transaction, id: str) -> Insight:
    insight = find(tx, id)
    if insight.kind == "comment" and insight.in_use:
        return _put_in_use(tx, _as_rule(tx, insight), "insight_added", f"a person made the comment {id} a rule")
    if prompts.looked_at(tx, id) and insight.in_use:
        reason = "a person kept it after its agent's prompt had changed"
        history.add_event(tx, Event(kind="insight_updated", reason=reason, data={"insight": id, "of": insight.kind}))
        return insight
    if insight.status != "pending":
        raise SetupError(f"The insight {id} is {insight.status}, and isn't waiting for approval.")
    approved = insight.model_copy(update={"status": insight.former or "active", "former": None})
    return _put_in_use(tx, approved, "insight_updated", "a person approved it")


def _as_rule(tx: Transaction, comment: Insight) -> Insight:
    return Insight(
        text=comment.answer,
        type=comment.named_type,
        scope=comment.scope,
        holders=comment.holders,
        except_for=rules.others(tx, comment.holders),
        replaces=(comment.id,),
        origin=comment.origin.model_copy(update={"plugin": RULEBOOK}),
        data={DataKey.COMMENTED: True},
    )


def _put_in_use(tx: Transaction, insight: Insight, kind: str, reason: str) -> Insight:
    if insight.is_order:
        check_room(insight, learned.lessons(tx), SetupError)
    return _keep(tx, admit(tx, insight), kind, reason)


def _keep(tx: Transaction, insight: Insight, kind: str, reason: str) -> Insight:
    insight = insight.model_copy(update={"evidence": insight.evidence.model_copy(update={"verdict": reason})})
    learned.put(tx, insight)
    data: dict[str, JsonValue] = {"insight": insight.id, "of": insight.kind, "status": insight.status}
    history.add_event(tx, Event(kind=kind, reason=reason, plugin=PERSON, data=data))
    return insight


def _lesson(text: str) -> str:
    if not text.strip():
        raise SetupError("A rule or a comment can't be empty.")
    return text.strip().encode("utf-8", "replace").decode()


def _shaped(example: Insight, answer: JsonValue) -> JsonValue:
    if not isinstance(example.output, dict) or isinstance(answer, dict):
        return answer
    if len(example.output) > 1:
        raise SetupError(f"This example's answer has the fields {', '.join(example.output)}. Give a JSON object.")
    return dict.fromkeys(example.output, answer)


def _calls(answer: JsonValue) -> tuple[ToolCall, ...]:
    with suppress(ValueError):
        if calls := read_calls(json.loads(answer) if isinstance(answer, str) else answer):
            return calls
    raise SetupError('This example shows tool calls. Give them as [{"name": ..., "arguments": {...}}].')
