"""What providers demand of a conversation that we compose or replay, and how each demand is met.

A demand is known by the provider's refusal, and not by a model's name, so it is also found behind a proxy.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from coevo_plugins.records.answers import as_json, as_text
from coevo_plugins.records.chat import Message, read_call
from coevo_plugins.records.faults import says

REASONING, CLOSING, NO_SYSTEM = "reasoning_content", "reply_after_tool", "no_system"
AS_TEXT = "as_text"
"""The last resort, which any provider takes: examples and past tool calls are described, and not shown as turns."""

_ANY_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


def _signed(messages: Sequence[Message]) -> list[Message]:
    return [
        one | {"tool_calls": [_ANY_SIGNATURE | calls[0], *calls[1:]]} if (calls := one.get("tool_calls")) else one
        for one in messages
    ]


def _reasoned(messages: Sequence[Message]) -> list[Message]:
    """Kimi refuses an empty one."""
    return [{REASONING: " ", **one} if one["role"] == "assistant" else one for one in messages]


def _closed(messages: Sequence[Message]) -> list[Message]:
    closed = []
    for one, after in zip(messages, [*messages[1:], {}], strict=False):
        unanswered = one["role"] == "tool" and after.get("role") == "user"
        closed += [one, {"role": "assistant", "content": "Done."}] if unanswered else [one]
    return closed


def _without_system(messages: Sequence[Message]) -> list[Message]:
    return _joined([one | {"role": "user"} if one["role"] == "system" else one for one in messages])


def _described(messages: Sequence[Message]) -> list[Message]:
    """In the user's voice, or the model would learn to describe its calls instead of making them."""

    def line(one: Message) -> Message:
        if one["role"] == "tool":
            return {"role": "user", "content": f"(The tool returned: {as_text([one.get('content')])[1:-1]})"}
        calls = ", ".join(str(read_call(call)) for call in one.get("tool_calls") or ())
        return {"role": "user", "content": f"(You have called {calls}.)"} if calls else one

    return _joined([line(one) for one in messages])


def _joined(messages: Sequence[Message]) -> list[Message]:
    """With each run of the user's texts as one message."""
    joined: list[Message] = []
    for is_text, run in groupby(messages, lambda one: one["role"] == "user" and isinstance(one.get("content"), str)):
        own = list(run)
        joined += [own[-1] | {"content": "\n\n".join(one["content"] for one in own)}] if is_text else own
    return joined


class Demand(NamedTuple):
    refusal: str
    """A pattern for the provider's error."""
    meet: Callable[[Sequence[Message]], list[Message]]


DEMANDS = {
    # Gemini: https://ai.google.dev/gemini-api/docs/thought-signatures
    "thought_signature": Demand(r"thought.?signature", _signed),
    # DeepSeek and Kimi: https://api-docs.deepseek.com/guides/thinking_mode
    REASONING: Demand(r"reasoning_content", _reasoned),
    # Mistral: https://github.com/mistralai/mistral-common/blob/main/src/mistral_common/protocol/instruct/validator.py
    CLOSING: Demand(r"role\W+user\W+after role\W+tool", _closed),
    # Gemma, early reasoning models, and Gemini with cached content: https://ai.google.dev/gemma/docs/core/prompt-structure
    NO_SYSTEM: Demand(r"'system'|system[ _](role|instruction|message)|developer instruction", _without_system),
    # Claude's thinking, which has no stand-in, and strict chat templates:
    # https://docs.claude.com/en/docs/build-with-claude/extended-thinking
    AS_TEXT: Demand(r"expected\W+thinking\W+or|roles must alternate", _described),
}


def after_refusal(demands: frozenset[str], error: BaseException) -> frozenset[str]:
    """The demands to meet at the next try. Where a stand-in didn't do, or couldn't be sent, that is `AS_TEXT`."""
    name = next((name for name, one in DEMANDS.items() if says(error, one.refusal)), None)
    if name is None:
        return demands
    if name == AS_TEXT and name in demands:
        return demands | {NO_SYSTEM}  # some templates count it as a turn
    return demands | {name if name not in demands else AS_TEXT}


def meeting(demands: Collection[str], messages: Sequence[Message]) -> list[Message]:
    """The messages, in OpenAI's form, as a provider with these demands takes them."""
    met = list(messages)
    for name in (one for one in reversed(DEMANDS) if one in demands and not (one == REASONING and AS_TEXT in demands)):
        met = DEMANDS[name].meet(met)
    return met


def shown_by(messages: Iterable[Any]) -> frozenset[str]:
    """A provider that sends reasoning with its tool calls takes it back, and may insist on that."""
    own = (data for one in messages if isinstance(data := as_json(one), dict))
    return frozenset([REASONING] * any(one.get(REASONING) is not None and one.get("tool_calls") for one in own))


def is_bad_signature(error: BaseException) -> bool:
    """Whether a provider refused a model's earlier reasoning, as Claude does once anything before it has changed."""
    return says(error, r"signature\W+in\W+(redacted_)?thinking")
