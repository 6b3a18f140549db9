"""Tasks, and the tags that surrounding code puts on them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any
from uuid import UUID

from pydantic import ConfigDict, Field, JsonValue, field_validator

from coevo_plugins.records.answers import word_count
from coevo_plugins.records.base import Record
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.limits import TAG_CHARS
from coevo_plugins.records.trace import Tool

Carrier = Callable[[dict[str, str]], AbstractContextManager[Any]]

_tags: ContextVar[Mapping[str, str]] = ContextVar("coevo_tags", default=MappingProxyType({}))
_carriers: list[Carrier] = []
_TURNS_EMBEDDED = 4
_SELF_CONTAINED_CHARS, _SELF_CONTAINED_WORDS = 40, 8  # a script without spaces has that many words in far less
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@contextmanager
def tagged(
    *,
    type: str | None = None,
    scope: str | int | None = None,
    conversation: str | int | None = None,
    key: str | int | None = None,
) -> Iterator[None]:
    """Tag every task that starts inside the `with` block. Inner blocks add to outer ones.

    Args:
        type: The kind of task, such as "billing". Skills are measured by type.
        scope: The tenant, such as a customer's id. Text from one scope is never shown in another.
        conversation: An id that links the turns of one conversation.
        key: Your own id for the task, which `feedback(key=...)` accepts.

    Raises:
        SetupError: A tag is empty, is over 200 characters, or contains a NUL character.

    Example:
        ```python
        with tagged(type="billing", scope="acme", key="ticket-17"):
            episode = await evo.solve("Where is my refund?")
        ```
    """
    given = {"type": type, "scope": scope, "conversation": conversation, "key": key}
    tags = {name: str(value) for name, value in given.items() if value is not None}
    for name, value in tags.items():
        if not value.strip():
            raise SetupError(f"The tag {name}= is empty. Give it a value, or pass None to leave it unset.")
        if not is_tag(value):
            raise SetupError(f"The tag {name}= must be at most {TAG_CHARS} characters of text, with no NUL character.")
    token = _tags.set({**_tags.get(), **tags})
    try:
        with ExitStack() as stack:
            for carrier in _carriers:
                stack.enter_context(carrier(tags))
            yield
    finally:
        _tags.reset(token)


def current_tags() -> dict[str, Any]:
    """Return the tags that the enclosing `tagged` blocks have set, as keyword arguments for `Task` or `tagged`."""
    return dict(_tags.get())


def is_tag(text: str) -> bool:
    """Whether every supported database can index this text."""
    return len(text) <= TAG_CHARS and not _UNSTORABLE.search(text)


def carry_tags(carrier: Carrier) -> None:
    """Pass tags through a framework whose threads drop context variables.

    Args:
        carrier: Takes the tags and returns a context manager. Every later `tagged` block also enters it.
    """
    _carriers.append(carrier)


def _tag(name: str) -> Any:
    return Field(default_factory=lambda: _tags.get().get(name), min_length=1, max_length=TAG_CHARS)


def is_cluster(type: str | None) -> bool:
    """Whether a type has the name that clustering gives, and not one that the user gave."""
    return re.fullmatch(r"type-\d+", type or "") is not None


class Task(Record):
    """One request to an agent. A task created inside `tagged(...)` gets those tags by default."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    text: str
    """The request, as text."""
    type: str | None = _tag("type")
    """The kind of task, such as "billing". If it is None, a plugin may choose one."""
    scope: str | None = _tag("scope")
    """The tenant that it belongs to. Text from one scope is never shown in another."""
    conversation: str | None = _tag("conversation")
    """An id that links the turns of one conversation."""
    key: str | None = _tag("key")
    """The application's own id for the task, which `feedback(key=...)` accepts."""
    instructions: str | None = None
    """A system prompt for this task alone. Never embedded."""
    context: str | None = Field(default=None, repr=False)
    """A hash of what the agent's own code adds to this task's prompt, if the adapter knows. Recall needs the same."""
    earlier: tuple[str, ...] = ()
    """The user's earlier turns, when this one is a follow-up."""
    discovered: bool = False
    """Whether a plugin chose `type`, which makes it a guess."""
    input: Any = Field(default=None, exclude=True, repr=False)
    """The framework's own input, untouched. Never stored."""
    data: JsonValue = Field(default=None, repr=False)
    """The input as JSON, from which an adapter can replay it."""
    replayable: bool = True
    """Whether enough of the input is stored to run the task again."""
    tools: tuple[Tool, ...] | None = Field(default=None, exclude=True, repr=False)
    """Tools that come with this task, for a function agent to offer its model. Stored only in the seat's `Setup`."""

    @field_validator("type", "scope", "conversation", "key", mode="before")
    @classmethod
    def _from_uuid(cls, tag: Any) -> Any:
        return str(tag) if isinstance(tag, UUID) else tag

    @field_validator("type", "scope", "conversation", "key")
    @classmethod
    def _storable(cls, tag: str | None) -> str | None:
        if tag is not None and not is_tag(tag):
            raise ValueError("it can't contain a NUL character")
        return tag

    @property
    def query(self) -> str:
        """Up to three earlier turns, then the task's text."""
        return "\n".join((*self.earlier, self.text)[-_TURNS_EMBEDDED:])

    @property
    def topic(self) -> str:
        """What this turn is about, for search: its text, or `query` if it is a short reply such as "Yes, on Friday"."""
        text = self.text
        enough = len(text) >= _SELF_CONTAINED_CHARS or (
            not text.isascii() and word_count(text) >= _SELF_CONTAINED_WORDS
        )
        return text if enough else self.query
