"""Passing text through `coevo_redact` on its way into the store."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, TypeVar, cast

from coevo_plugins.engine.plugins.hooks import Hooks, PluginError
from coevo_plugins.records.base import Record, is_digest
from coevo_plugins.records.errors import CoevoError
from coevo_plugins.records.limits import EPISODE_CHARS

R = TypeVar("R", bound=Record)
T = TypeVar("T")

# The fields of records that hold ids and labels, which the engine looks things up by. Every other string is redacted,
# so a new field is safe by default.
_LABELS = {
    *("id", "key", "kind", "name", "type", "types", "scope", "conversation", "status", "former", "signature"),
    *("agent", "profile", "parent", "keep", "drop", "holders", "add_holders", "seat", "role", "plugin", "judge"),
    *("episode", "episodes", "sources", "read", "insight", "insights", "replaces", "similarities", "trials"),
    *("plan", "policy", "pool", "purpose", "structure", "variant", "fields", "credits", "priors"),
    *(
        "seats",
        "seat_scores",
        "by",
        "comment_by",
        "comment_seat",
        "except_for",
        "candidate",
        "claim",
        "outcome",
        "tasks",
        "context",
    ),
}


async def redacted(hooks: Hooks, record: R) -> R:
    """A record of what a user gave, as it may be stored. If a plugin fails, nothing may be."""
    whole = ""
    with suppress(ValueError):  # half a surrogate pair, which the slow path below replaces
        whole = record.model_dump_json()
    if len(whole) > EPISODE_CHARS:
        raise CoevoError(
            f"An episode has {len(whole):,} characters as JSON, and at most {EPISODE_CHARS:,} are recorded."
        )
    if whole and not hooks.impls("coevo_redact"):
        return record.model_validate_json(whole)  # a copy, without the framework's objects
    return await Redactor(hooks).clean(record)


class Redactor:
    """Redacts every string in a value, however deep.

    Pass `names` for what plugins wrote. Those names, ids, and the keys of a `data` field are then left alone, since
    plugins find things by them.
    """

    def __init__(self, hooks: Hooks, names: Collection[str] | None = None) -> None:
        self._hooks = hooks
        self._by_plugin = names is not None
        self._done = {name: name for name in names or ()}

    async def clean(self, value: T) -> T:
        return cast(T, await self._walk(value, True))

    async def _walk(self, value: Any, text: bool) -> Any:
        if isinstance(value, Record):
            stored = [name for name, field in type(value).model_fields.items() if not field.exclude]
            return type(value)(**{name: await self._field(name, getattr(value, name)) for name in stored})
        if isinstance(value, dict):
            return {await self._walk(key, text): await self._walk(part, text) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [await self._walk(part, text) for part in value]
        is_text = text and isinstance(value, str) and not (self._by_plugin and is_digest(value))
        return await self._text(value) if is_text else value

    async def _field(self, name: str, value: Any) -> Any:
        if self._by_plugin and name == "data" and isinstance(value, dict):
            self._done |= {key: key for key in value if key.isidentifier() and key.islower()}
        return await self._walk(value, name not in _LABELS)

    async def _text(self, text: str) -> str:
        if text not in self._done:
            safe = text.encode("utf-8", "replace").decode()  # JSON can't hold half a surrogate pair
            for impl in self._hooks.impls("coevo_redact"):
                try:
                    result = await self._hooks.invoke("coevo_redact", impl, {"text": safe})
                except PluginError:
                    raise
                except Exception as error:
                    # Its message might quote the text.
                    raise PluginError(impl.plugin_name, "coevo_redact", type(error).__name__) from None
                safe = safe if result is None else result
            self._done[text] = safe
        return self._done[text]
