"""The model that chooses who speaks, in a `SelectorGroupChat` or Magentic-One, as a seat."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from autogen_agentchat.teams import SelectorGroupChat
from autogen_core.models import LLMMessage, SystemMessage, UserMessage

from coevo_autogen.messages import split, with_advice
from coevo_autogen.requests import describe
from coevo_autogen.transcript import Transcript
from coevo_plugins import Briefing
from coevo_plugins.kit import ChatRequest


def described(messages: Sequence[LLMMessage], options: Mapping[str, Any], *, safe: bool) -> ChatRequest:
    """A selector's system prompt holds the conversation, so it is recorded as that, and not as its instructions."""
    system, chat = split(messages)
    request = describe(None, [*(UserMessage(content=one.content, source="user") for one in system), *chat], options)
    return replace(request, rehearsable=request.rehearsable and safe)


def briefed(transcript: Transcript, seat: str, messages: Sequence[LLMMessage]) -> list[LLMMessage]:
    """Each of its requests stands alone. Advice on who should take the task lasts until one of those has spoken."""
    if transcript.run is None or (briefing := transcript.run.briefing(seat)) is None:
        return list(messages)
    briefing = _for_now(briefing, transcript.offered[seat], {one.seat for one in transcript.contributions})
    advice, (first, *rest) = briefing.system(), messages
    one_prompt = isinstance(transcript.selectors[seat].agent, SelectorGroupChat)
    if advice and one_prompt and isinstance(first, SystemMessage | UserMessage):
        # At the end, so that the provider's cache of the roles holds.
        return [first.model_copy(update={"content": f"{first.content}\n\n{advice}"}), *rest]
    system, chat = split(messages)
    return with_advice(system, advice, chat)


def _for_now(briefing: Briefing, offered: Sequence[str], spoken: Collection[str | None]) -> Briefing:
    """Only those that it may choose are named. A member of an inner team goes by that team's name."""

    def choice(seat: str) -> str | None:
        return next((one for one in offered if f"{seat}/".startswith(f"{one}/")), None)

    advised = briefing.speakers or [one.answer for one in briefing.routes]
    if any(seat in spoken for seat in advised):
        return briefing.model_copy(update={"routes": [], "speakers": []})
    routes = [one.model_copy(update={"output": name}) for one in briefing.routes if (name := choice(one.answer))]
    speakers = list(dict.fromkeys(filter(None, map(choice, briefing.speakers))))
    return briefing.model_copy(update={"routes": routes, "speakers": speakers if len(speakers) < len(offered) else []})
