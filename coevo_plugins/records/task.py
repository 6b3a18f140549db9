"""Tasks, and the tags that surrounding code puts on them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from pydantic import ConfigDict, Field, JsonValue, field_validator

from coevo_plugins.records.base import Record
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.limits import TAG_CHARS

Carrier = Callable[[dict[str, str]], AbstractContextManager[Any]]

_tags: ContextVar[Mapping[str, str]] = ContextVar("coevo_tags", default=MappingProxyType({}))
_carriers: list[Carrier] = []
_TURNS_EMBEDDED = 4
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@contextmanager
def tagged(
    *,
    type: str | None = None,
    scope: str | int | None = None,
    conversation: str | int | None = None,
    key: str | int | None = None,
) -> Iterator[None]:
    """Tag the tasks that start inside the block. Inner blocks add to outer ones."""
    given = {"type": type, "scope": scope, "conversation": conversation, "key": key}
    tags = {name: str(value) for name, value in given.items() if value is not None}
    for name, value in tags.items():
        if not value.strip():
            raise SetupError(f"The tag {name}= is empty. Give it a value, or pass None to leave it unset.")
        if not is_tag(value):
            raise SetupError(f"The tag {name}= must be at most {TAG_CHARS} characters of text, and none of them NUL.")
    token = _tags.set({**_tags.get(), **tags})
    try:
        with ExitStack() as stack:
            for carrier in _carriers:
                stack.enter_context(carrier(tags))
            yield
    finally:
        _tags.reset(token)


def is_tag(text: str) -> bool:
    """Whether every database can index it."""
    return len(text) <= TAG_CHARS and not _UNSTORABLE.search(text)


def carry_tags(carrier: Carrier) -> None:
    """For a framework whose threads drop context variables: `tagged` then also enters `carrier(tags)`."""
    _carriers.append(carrier)


def _tag(name: str) -> Any:
    return Field(default_factory=lambda: _tags.get().get(name), min_length=1, max_length=TAG_CHARS)


class Task(Record):
    """One request. A task made inside `tagged(...)` takes those tags."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    text: str
    type: str | None = _tag("type")
    scope: str | None = _tag("scope")
    conversation: str | None = _tag("conversation")
    key: str | None = _tag("key")
    instructions: str | None = None
    """A system prompt for this task alone. Never embedded."""
    earlier: tuple[str, ...] = ()
    """The user's earlier turns, when this one is a follow-up."""
    discovered: bool = False
    """Whether a plugin chose `type`, which makes it a guess."""
    input: Any = Field(default=None, exclude=True, repr=False)
    """The framework's own input, untouched. Never stored."""
    data: JsonValue = Field(default=None, repr=False)
    """The input as JSON, from which an adapter can replay it."""
    replayable: bool = True

    @field_validator("type", "scope", "conversation", "key")
    @classmethod
    def _storable(cls, tag: str | None) -> str | None:
        if tag is not None and not is_tag(tag):
            raise ValueError("it can't hold a NUL character")
        return tag

    @property
    def query(self) -> str:
        """What is embedded: the text, after the turns just before it."""
        return "\n".join((*self.earlier, self.text)[-_TURNS_EMBEDDED:])
