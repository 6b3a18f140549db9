"""What all records have in common."""

import re
import uuid
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from coevo_plugins import forks


class Record(BaseModel):
    """An immutable value. Derive a changed one with `model_copy(update=...)`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        # pydantic holds a global lock meanwhile, which a forked child would inherit and never get.
        with forks.delayed():
            depth = options.pop("_parent_namespace_depth", 2)
            return super().model_rebuild(_parent_namespace_depth=depth and depth + 1, **options)


R = TypeVar("R", bound=Record)


def load(kind: type[R], body: str | bytes) -> R:
    """Read a stored record. Fields that a later version has added are ignored."""
    return kind.model_validate_json(body, extra="ignore")


class Usage(Record):
    """A count of model calls and tokens. Zero tokens means that the model didn't report them."""

    calls: int = 0
    """The number of model calls."""
    prompt_tokens: int = 0
    """The tokens sent to the model."""
    completion_tokens: int = 0
    """The tokens that the model generated."""

    @property
    def tokens(self) -> int:
        """Prompt and completion tokens together."""
        return self.prompt_tokens + self.completion_tokens

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{name: value - getattr(other, name) for name, value in self})

    @classmethod
    def of_call(cls, prompt: int | None, completion: int | None, total: int | None = None) -> "Usage":
        """One call, from a provider's counts. Some bill thinking as output, and show it only in the total."""
        written = max(completion or 0, (total or 0) - (prompt or 0))
        return cls(calls=1, prompt_tokens=prompt or 0, completion_tokens=written)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            calls=self.calls + other.calls,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            completion_tokens=self.completion_tokens + other.completion_tokens,
        )


def new_id() -> str:
    id = uuid.uuid4().hex[:16]
    return new_id() if id.isdigit() else id  # or it would pass for a card number


def is_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{16}", text) is not None


def is_digest(text: str) -> bool:
    """Whether a string is an id or a hash, which holds nobody's words."""
    return re.fullmatch("[0-9a-f]{12,64}", text) is not None and not text.isdigit()


def explain(error: BaseException) -> str:
    """One line that names the cause, without pydantic's links and echoed input."""
    if isinstance(error, ValidationError):
        problems = ((".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors())
        return "; ".join(f"{place}: {problem}" if place else problem for place, problem in problems)
    return f"{type(error).__name__}: {error}"
