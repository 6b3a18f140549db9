"""Feedback: what people have said of one answer, and how its parts add up."""

from typing import Any, Literal

from pydantic import Field, JsonValue

from coevo_plugins.records.base import Record
from coevo_plugins.records.trace import ToolCall

Teacher = Literal["staff", "customer"]

_RATING = ("score", "expected", "expected_calls")
_NO_SPEAKER = {"speaker": None, "speaker_by": "staff"}


class Feedback(Record):
    """How an answer turned out. Feedback that comes in parts is added up by field."""

    score: float | None = Field(default=None, ge=0, le=1, allow_inf_nan=False)
    """From 0 (wrong) to 1 (right)."""
    expected: JsonValue = None
    """The correct answer."""
    comment: str | None = None
    """A person's remark on this answer."""
    seat: str | None = None
    """The seat that the feedback is about, if it is about one only."""
    expected_calls: tuple[ToolCall, ...] | None = None
    """Every tool call that should have been made. Empty means that none should have been."""
    speaker: str | None = None
    """The seat that should have taken the task."""
    speaker_by: Teacher = "staff"
    """Who named the speaker."""
    speaker_shared: bool = False
    """Whether staff meant the speaker for every scope."""
    by: Teacher = "staff"
    """Who gave the score and the correction. A customer's are only evidence."""
    share: bool = False
    """Whether staff meant the comment, or else the correction, for every scope."""
    comment_by: Teacher | None = Field(default_factory=lambda fields: fields.get("by"))
    """Who gave the comment, or None if the caller didn't say. Only staff's is shown to an agent without approval."""
    comment_seat: str | None = None
    """The seat that the comment is about, if it named one."""
    rules: tuple[str, ...] = ()
    """The rules that staff gave with it, oldest first."""
    corrected_later: bool = False
    """Whether a correction came after a good `score`, which then counts only if the two can't be compared."""


def corrects(given: Feedback) -> bool:
    return given.expected is not None or given.expected_calls is not None


def rates(given: Feedback) -> bool:
    return given.score is not None or corrects(given)


def is_empty(given: Feedback) -> bool:
    return not (rates(given) or given.speaker or given.comment or given.rules)


def outranked(old: Feedback, part: Feedback) -> set[str]:
    """The fields of a new part that can't be used, because staff have already spoken."""
    rating = rates(part) and part.by == "customer" and rates(old) and old.by == "staff"
    comment = part.comment and part.comment_by != "staff" and old.comment and old.comment_by == "staff"
    by_staff = (old.by == "staff" and not is_empty(old)) or (old.speaker and old.speaker_by == "staff")
    speaker = part.speaker and part.by == "customer" and by_staff
    return {*(_RATING if rating else ()), *(["comment"] if comment else ()), *(["speaker"] if speaker else ())}


def added_up(old: Feedback, part: Feedback) -> Feedback:
    """A field that is given again replaces that field, and the others stay. Rules only ever add up."""
    part = part.model_copy(update=dict.fromkeys(outranked(old, part)))
    new: dict[str, Any] = {"rules": tuple(dict.fromkeys((*old.rules, *part.rules)))}
    if rates(part) and part.by != old.by:  # or a customer's invented answer would pass for staff's
        old = _without_rating(old)
    if rates(part):
        new |= {name: value for name in _RATING if (value := getattr(part, name)) is not None}
        new |= {"by": part.by, "corrected_later": part.score is None and bool(old.score)}
    elif not rates(old) and (is_empty(old) or part.by == "staff"):
        new["by"] = part.by
    if part.speaker:
        new |= {"speaker": part.speaker, "speaker_by": part.by, "speaker_shared": part.share}
    elif old.speaker_by == "customer" and new.get("by") == "staff":  # or it would pass for staff's
        new |= _NO_SPEAKER
    # A seat that is named later must not turn an earlier correction into that seat's.
    if part.seat and (corrects(part) or ((rates(part) or part.comment) and not corrects(old))):
        new["seat"] = part.seat
    if part.comment:
        new |= {"comment": part.comment, "comment_by": part.comment_by, "comment_seat": part.seat, "share": part.share}
    elif corrects(part) and not old.comment:
        new["share"] = part.share and not part.rules  # with a rule, only the rule is shared
    return old.model_copy(update=new)


def without_customers(given: Feedback) -> Feedback:
    given = _without_rating(given) if given.by == "customer" else given
    given = given.model_copy(update=_NO_SPEAKER) if given.speaker_by == "customer" else given
    return given.model_copy(update={"comment": None}) if given.comment_by == "customer" else given


def _without_rating(given: Feedback) -> Feedback:
    return given.model_copy(update={**dict.fromkeys(_RATING), "seat": None, "by": "staff", "corrected_later": False})
