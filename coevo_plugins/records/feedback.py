"""Feedback: what people have said of one answer."""

from typing import Literal

from pydantic import Field, JsonValue

from coevo_plugins.records.base import Record
from coevo_plugins.records.trace import ToolCall


class Feedback(Record):
    """How an answer turned out."""

    score: float | None = Field(default=None, ge=0, le=1, allow_inf_nan=False)
    """From 0 (wrong) to 1 (right)."""
    expected: JsonValue = None
    """The correct answer."""
    comment: str | None = None
    """A person's remark on the answer."""
    seat: str | None = None
    """The seat that the feedback is about, if it is about one only."""
    expected_calls: tuple[ToolCall, ...] | None = None
    """Every tool call that should have been made. Empty means that none should have been."""
    by: Literal["staff", "customer"] = "staff"
    """Who gave it. Staff may set rules. A customer's feedback is only evidence."""
    share: bool = False
    """Whether staff meant the comment, or else the correction, for every scope."""
    comment_by: Literal["staff", "customer"] | None = None
    """Who gave the comment, or None if the caller didn't say. Only staff's is shown to an agent without approval."""
