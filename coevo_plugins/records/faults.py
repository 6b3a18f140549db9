"""Recognising a model provider's errors, whichever client raised or wrapped them."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

# No code is common to all providers, so this goes by class names and messages.
_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit)|(prompt|input) is too long|too many (input )?tokens"
    r"|input token count.*exceeds|maximum (model|prompt) length|reduce the length|tokens_limit_reached"
    r"|`inputs` (tokens|must have)|range of input length",
    re.I,
)
_THROTTLED = re.compile(r"rate.?limit|throttl", re.I)
_CUT_SHORT = {
    *("length", "max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded", "incomplete"),
    *("content_filter", "content_filtered", "refusal", "safety", "recitation", "prohibited_content", "blocklist"),
    *("guardrail_intervened", "insufficient_system_resource"),
}
_LONGEST_WAIT = 3600.0


def is_overflow(error: BaseException) -> bool:
    """Whether a model refused a prompt for its length."""
    if any(_status(one) == 429 or _THROTTLED.search(f"{type(one).__name__} {one}") for one in _chain(error)):
        return False  # Bedrock's rate limit says "Too many tokens"
    return any(_OVERFLOW.search(f"{type(one).__name__} {getattr(one, 'code', '')} {one}") for one in _chain(error))


def is_bad_request(error: BaseException) -> bool:
    """Whether a provider refused what was in a request, for whatever reason."""
    names = ("BadRequest", "InvalidRequest", "InvalidArgument", "ValidationException")
    return any(
        _status(one) in (400, 413, 422) or any(name in type(one).__name__ for name in names) for one in _chain(error)
    )


def is_cut_short(reasons: Iterable[object]) -> bool:
    """Whether any of these finish reasons says that a limit or a content filter ended the reply."""
    return not _CUT_SHORT.isdisjoint(str(getattr(one, "value", one)).casefold() for one in reasons)


def says(error: BaseException, pattern: str) -> bool:
    return any(re.search(pattern, str(one), re.I) for one in _chain(error))


def retry_after(error: BaseException) -> float:
    """The seconds that the provider asked us to wait, or 0."""
    for one in _chain(error):
        headers = getattr(getattr(one, "response", None), "headers", None)
        if asked := getattr(one, "retry_after", None) or (headers.get("retry-after") if headers else None):
            with suppress(TypeError, ValueError):
                is_date = isinstance(asked, str) and ":" in asked
                seconds = parsedate_to_datetime(asked).timestamp() - time.time() if is_date else float(asked)
                return min(seconds, _LONGEST_WAIT) if seconds > 0 else 0.0
    return 0.0


def _status(error: BaseException) -> object:
    return getattr(error, "status_code", None) or getattr(error, "status", None)


def _chain(error: BaseException) -> Iterator[BaseException]:
    one: BaseException | None = error
    for _ in range(10):
        if one is not None:
            yield one
            one = one.__cause__ or one.__context__
