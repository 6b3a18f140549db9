"""Adding and changing insights, as plugins ask."""

import hashlib
from collections.abc import Iterable

from pydantic import JsonValue

from coevo_plugins.engine.services.stages import SHARING
from coevo_plugins.engine.work.shared_state import has_text
from coevo_plugins.engine.work.step import Step
from coevo_plugins.engine.writes import repeats, trust
from coevo_plugins.engine.writes.profiles import Refused
from coevo_plugins.engine.writes.room import check_room
from coevo_plugins.engine.writes.trust import Overruled
from coevo_plugins.records.changes import Event, UpdateInsight
from coevo_plugins.records.insight import PERSON, Insight
from coevo_plugins.store import history, learned
from coevo_plugins.store.database import Transaction


def ban(insight: Insight) -> learned.Entry:
    """Kept when a person retires an insight, so that the same one isn't learned again."""
    return learned.Entry(plugin=PERSON, scope=insight.scope, key=_ban_key(insight), value=True)


def is_banned(tx: Transaction, insight: Insight) -> bool:
    return bool((mark := learned.get(tx, learned.Entry, PERSON, insight.scope, _ban_key(insight))) and mark.value)


def _ban_key(insight: Insight) -> str:
    return hashlib.sha256(repr((insight.kind, insight.text, insight.answer)).encode()).hexdigest()[:24]


def admit(tx: Transaction, insight: Insight) -> Insight:
    """Retire what it replaces, unless it has yet to be approved or to pass its trial."""
    if insight.status in ("pending", "trial"):
        return insight
    olds = replaced(tx, insight)
    for old in olds:
        learned.put(tx, old.model_copy(update={"status": "retired", "former": old.status, "pinned": False}))
    return insight.model_copy(update={"replaces": tuple(old.id for old in olds)})


def keep_repeated(tx: Transaction, gone: Iterable[Insight]) -> None:
    """Put back the staff rules among these that other feedback has given too."""
    for heir in repeats.hand_over(tx, gone):
        learned.put(tx, admit(tx, heir) if heir.in_use else heir)
        reason = "staff gave the rule more than once, and the first time no longer counts"
        history.add_event(tx, Event(kind="insight_added", reason=reason, data={"insight": heir.id, "of": heir.kind}))


def replaced(tx: Transaction, insight: Insight) -> list[Insight]:
    """One scope's insight never retires what others are shown."""
    return [old for old in _in_use(tx, insight.replaces) if insight.scope in (None, old.scope)]


def opposed(tx: Transaction, insight: Insight) -> list[Insight]:
    """Those that it would retire, or keep out of a prompt. A staff rule that it only widens is not among them."""
    olds = [*replaced(tx, insight), *_in_use(tx, insight.rivals)]
    return [old for old in olds if not old.author == insight.author == "staff" or old.text != insight.text]


def add(tx: Transaction, step: Step, insight: Insight) -> dict[str, JsonValue]:
    insight = allowed(tx, step, insight)
    if reason := trust.reason_to_wait(tx, step, insight, opposed(tx, insight)):
        insight = waiting(insight, reason)
    learned.put(tx, insight := admit(tx, insight))
    shown = insight.model_dump(mode="json", include={"holders", "replaces"})
    return {"insight": insight.id, "of": insight.kind, "teacher": insight.origin.profile, **shown}


def allowed(tx: Transaction, step: Step, insight: Insight) -> Insight:
    """The insight as it may be stored. It raises if it may not be, and writes nothing."""
    if learned.get(tx, Insight, insight.id):
        raise Refused(f"the insight {insight.id} already exists")
    if not insight.text.strip():
        raise Refused("it has no text")
    own = {"holders": _holders(tx, insight.holders), "pinned": False}
    insight = trust.checked(tx, step, trust.scoped(step, insight).model_copy(update=own))
    if is_banned(tx, insight):
        raise Overruled("a person has retired the same insight")
    if insight.kind == "comment" and repeats.is_given(tx, insight):
        raise Overruled("this feedback gave the same words before")
    if insight.kind == "lesson" and insight.author == "staff":
        check_room(insight, learned.lessons(tx), Refused)
    for old in replaced(tx, insight):
        # Only a person's word or a proposal is worth the operator's time.
        told = step.feedback is not None and not step.customer and not step.judge and old.answer != insight.answer
        if old.protected and not (told or insight.author == "staff" or step.stage == SHARING):
            raise Overruled("it would replace an insight that a person has written or pinned")
        if not (insight.is_route and old.is_route and not insight.origin.customer and not step.judge):
            trust.check_retiring(step, old)
    return insight


def update(tx: Transaction, step: Step, change: UpdateInsight) -> None:
    insight = check_update(tx, step, change)
    evidence = insight.evidence
    if change.status:
        afresh = {"trial": (), "trial_scopes": {}, "since": history.last_number(tx)} if change.status == "trial" else {}
        evidence = evidence.model_copy(update={"verdict": change.reason, **afresh})
    changed = {
        "status": change.status or insight.status,
        "holders": tuple(dict.fromkeys((*insight.holders, *_holders(tx, change.add_holders)))),
        "evidence": evidence,
        "position": insight.position if change.position is None else change.position,
        "data": insight.data | change.data,
        "replaces": change.replaces,
    }
    new = insight.model_copy(update=changed)
    # A rule that a person let overrule the operator's goes on doing so.
    against = [old for old in opposed(tx, new) if old.id not in insight.rivals]
    for old in against if step.customer else ():
        trust.check_retiring(step, old)
    if new.in_use and (reason := trust.conflict(against)):
        if insight.protected or insight.is_order:
            raise Overruled(reason)
        new = waiting(new, reason)
    new = admit(tx, new) if new.in_use else new
    replaces = (*insight.replaces, *(new.replaces if new.in_use or new.status == "pending" else ()))
    learned.put(tx, new.model_copy(update={"replaces": tuple(dict.fromkeys(replaces))}))


def check_update(tx: Transaction, step: Step, change: UpdateInsight) -> Insight:
    """The insight that is to change. It raises if it may not, and writes nothing."""
    insight = learned.get(tx, Insight, change.insight)
    if insight is None or insight.status == "withdrawn":
        raise Refused(f"there is no insight {change.insight!r}")
    if change.replaces and step.judge:
        raise Overruled("a judge's score can't make one insight replace another")
    if (insight.scope != step.scope or step.stage == SHARING) and has_text(list(change.data.values())):
        raise Refused(f"{insight.id} is seen outside this episode's scope, so no text can be written to it from here")
    if change.status:
        trust.check_retiring(step, insight)
        if insight.pinned or insight.status == "pending":
            raise Refused(f"{insight.id} is {'pinned' if insight.pinned else 'waiting for approval'}")
        if insight.protected or insight.is_order:
            raise Overruled(f"{insight.id} is a person's, so learning can't make it {change.status}")
    return insight


def waiting(insight: Insight, reason: str) -> Insight:
    former = insight.former if insight.status == "pending" else insight.status
    evidence = insight.evidence.model_copy(update={"verdict": reason})
    return insight.model_copy(update={"status": "pending", "former": former, "evidence": evidence})


def _in_use(tx: Transaction, ids: Iterable[str]) -> list[Insight]:
    return [one for id in ids if (one := learned.get(tx, Insight, id)) and one.in_use]


def _holders(tx: Transaction, names: Iterable[str]) -> tuple[str, ...]:
    def holder(name: str) -> str:
        if profile := learned.survivor(tx, name):
            return profile.id
        if learned.get(tx, learned.Agent, name):
            return name
        raise Refused(f"{name!r} is neither a profile nor an agent")

    return tuple(dict.fromkeys(map(holder, names)))
