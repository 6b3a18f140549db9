"""Passing text through `coevo_redact` on its way into the store."""

from contextlib import suppress
from typing import Any, TypeVar, cast

from coevo_plugins.engine.plugins.hooks import Hooks, PluginError
from coevo_plugins.records.base import Record
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.records.limits import EPISODE_CHARS

R = TypeVar("R", bound=Record)

# The fields of records that hold ids and labels, which the engine looks things up by. Every other string is redacted,
# so a new field is safe by default.
_LABELS = {
    *("id", "key", "kind", "name", "type", "types", "scope", "conversation", "status", "former", "signature"),
    *("agent", "profile", "parent", "keep", "drop", "holders", "add_holders", "seat", "role", "plugin", "judge"),
    *("episode", "episodes", "sources", "read", "insight", "insights", "replaces", "similarities", "trials"),
    *("plan", "policy", "pool", "purpose", "structure", "variant", "fields", "credits", "priors"),
    *("seats", "seat_scores"),
}


async def redacted(hooks: Hooks, record: R) -> R:
    """The record as it may be stored. If a plugin fails, nothing may be."""
    whole = ""
    with suppress(ValueError):  # half a surrogate pair, which the slow path below replaces
        whole = record.model_dump_json()
    if len(whole) > EPISODE_CHARS:
        raise CoevoError(
            f"An episode has {len(whole):,} characters as JSON, and at most {EPISODE_CHARS:,} are recorded."
        )
    if whole and not hooks.impls("coevo_redact"):
        return record.model_validate_json(whole)  # a copy, without the framework's objects
    done: dict[str, str] = {}

    async def clean(text: str) -> str:
        if text not in done:
            safe = text.encode("utf-8", "replace").decode()  # JSON can't hold half a surrogate pair
            for impl in hooks.impls("coevo_redact"):
                try:
                    result = await hooks.invoke("coevo_redact", impl, {"text": safe})
                except PluginError:
                    raise
                except Exception as error:
                    # Its message might quote the text.
                    raise PluginError(impl.plugin_name, "coevo_redact", type(error).__name__) from None
                safe = safe if result is None else result
            done[text] = safe
        return done[text]

    async def walk(value: Any, text: bool) -> Any:
        if isinstance(value, Record):
            stored = [name for name, field in type(value).model_fields.items() if not field.exclude]
            return type(value)(**{name: await walk(getattr(value, name), name not in _LABELS) for name in stored})
        if isinstance(value, dict):
            return {await walk(key, text): await walk(part, text) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [await walk(part, text) for part in value]
        return await clean(value) if text and isinstance(value, str) else value

    return cast(R, await walk(record, True))
