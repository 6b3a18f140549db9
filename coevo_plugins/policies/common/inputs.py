"""Telling whether two tasks are the same one."""

from pydantic import JsonValue

from coevo_plugins import as_text


def same_input(first: JsonValue, second: JsonValue) -> bool:
    one, other = (as_text(text).casefold().rstrip(" .!?\u3002\uff01\uff1f").split() for text in (first, second))
    return first == second or one == other
