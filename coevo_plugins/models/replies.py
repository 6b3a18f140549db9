"""Getting structured data out of a model's reply, or the reason why there is none."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from coevo_plugins.records.adapter import Reply
from coevo_plugins.records.base import explain
from coevo_plugins.records.thinking import without_thinking

T = TypeVar("T", bound=BaseModel)


def spoken(reply: Reply) -> str:
    """The reply without the thinking that reasoning models put first."""
    return without_thinking(reply.text).strip()


def parse(reply: Reply, shape: type[T]) -> tuple[T | None, str | None]:
    """The value if there is one, and what was wrong with the reply if anything was."""
    text = spoken(reply)
    if not text:
        return None, "the reply was empty"
    start, end = text.find("{"), text.rfind("}") + 1
    if start < 0:
        return None, "the reply was cut off before any JSON" if reply.truncated else "the reply was prose, not JSON"
    body = text[start:end]
    flaw = None if body == text else "the JSON was fenced or wrapped in prose"
    if not reply.truncated and text.count("{") == text.count("}") + 1 and text.endswith(('"', "]")):
        text, flaw = text + "}", "the JSON lacked its last brace"  # no value can be half there
    try:
        data = json.JSONDecoder().raw_decode(text, start)[0]
    except (ValueError, RecursionError):
        # Repair would close a cut-off string, and half a rule can mean the opposite of the whole.
        if reply.truncated or not body or body.count("{") != body.count("}") or body.count('"') % 2:
            return None, "the JSON was cut off or broken"
        import json_repair

        try:
            data, flaw = json_repair.loads(body), "the JSON needed repair"
        except (ValueError, RecursionError):
            return None, "the JSON was broken"
    try:
        return shape.model_validate(data), flaw
    except ValidationError as error:
        return None, f"the JSON had the wrong shape ({explain(error)})"
