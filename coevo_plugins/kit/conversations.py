"""Briefing a conversation so that each request begins with the whole of the one before.

Providers cache by prefix, and some sign a model's reasoning over all that came before it. So the first turn's briefing
stays where it was, and what a later turn needs goes into a note at that turn.
"""

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from coevo_plugins import Briefing, Call, Insight
from coevo_plugins.prompts import render
from coevo_plugins.records.base import new_id
from coevo_plugins.records.checks import OnlyCheck
from coevo_plugins.records.conversation import Addition, briefing_of, parts_of, reference, wording
from coevo_plugins.records.faults import is_bad_request, is_overflow
from coevo_plugins.records.premises import digest
from coevo_plugins.records.providers import after_refusal, is_bad_signature

M = TypeVar("M")


@dataclass(frozen=True)
class MessageForm(Generic[M]):
    """How to read and make a framework's messages, for `RunLog.continued`. No function may change its argument.

    Attributes:
        read: Gives a message's role and content as plain data, which is equal in every process.
        make_user: Makes a user message from text.
        prefix_user: Gives a user message with text put in front, and None for any other message.
        make_system: Makes a system message. Give it only if the provider takes one right after a user's message,
            in the middle of a conversation.
        unsigned: Gives a message without the model's signed reasoning, if the framework sends that back.
    """

    read: Callable[[M], Any]
    make_user: Callable[[str], M]
    prefix_user: Callable[[M, str], M | None]
    make_system: Callable[[str], M] | None = None
    unsigned: Callable[[M], M] | None = None


class Conversation:
    """One seat's requests in one run. It keeps `Call.additions` up to date, for the next turn."""

    def __init__(self, call: Call, seat: str) -> None:
        self._call, self._seat = call, seat
        self._known = list(call.additions.get(seat, ()))
        self._sent: list[Addition] = []
        self._latest: list[Addition] = []
        """Those of the latest request."""
        self._unsigned = self._signed = 0

    @property
    def has_checks(self) -> bool:
        return any(part.check for one in self._known for part in one.parts.values())

    def brief(
        self, messages: Sequence[M], form: MessageForm[M], tools: Collection[str] | None, instructions: str | None
    ) -> tuple[Briefing, list[M]]:
        plain = [form.read(one) for one in messages]
        prompt = None if instructions is None else [instructions, plain]
        opening, *notes = chain = self._chain([digest(one) for one in plain], prompt)
        told, unsigned = list(messages), max(one.unsigned for one in chain)
        if form.unsigned:
            told[:unsigned] = map(form.unsigned, told[:unsigned])
        self._signed = len(told) if form.unsigned and unsigned < len(told) else 0
        for one in reversed(notes):
            if text := self._note(one, tools):
                told[one.length - 1 : one.length] = self._with_note(told[one.length - 1], text, one.id, form)
        return self._shown(opening), told

    def brief_apart(self, tools: Collection[str], prompt: Any) -> tuple[Briefing, list[str]]:
        """For a provider that keeps the messages, where nothing could be erased. The notes join the instructions."""
        opening, *notes = self._chain(None, prompt)
        return self._shown(opening), [self._note(one, tools) for one in notes]

    def recover(self, error: Exception) -> bool:
        """Change what the next request will hold. False if nothing might help."""
        if is_bad_signature(error):
            self._unsigned = max(self._unsigned, self._signed)
            return bool(self._signed)
        own = set(map(wording, parts_of(self._call.briefings.get(self._seat, Briefing()))))
        shown = [wording(part) for one in self._latest for part in one.parts.values()]
        grown = not own.issuperset(shown) or any(one.insights for one in self._latest[1:])
        demanded = after_refusal(frozenset(), error)
        refused = is_overflow(error) or is_bad_request(error) or demanded or isinstance(error, OnlyCheck)
        if not (self._call.lighten(self._seat, error) or (grown and refused)):
            return False
        self._known, self._sent, self._latest = [], [], []
        return True

    def _chain(self, keys: list[str] | None, prompt: Any) -> list[Addition]:
        """The additions that belong in this request: an opening, and then notes. `keys` stand for its messages."""
        call, length = self._call, len(keys or ())

        def key(length: int, opening: bool) -> str:
            return "" if keys is None else digest(keys[: 1 if opening else length])

        def fits(one: Addition) -> bool:
            # An earlier turn's request that is made again has no reply to keep valid.
            grew = keys is None or one.length < length or (one.length == length and one.episode == call.episode)
            return grew and one.key == key(one.length, one.opening)

        fitting = [one for one in self._known if fits(one)]
        id = next((one.id for one in reversed(fitting) if one.opening), None)
        chain = [one for one in fitting if one.id == id]
        if any(ref not in one.parts for one in chain for ref in one.insights):
            # Something was erased, and the model's reasoning may repeat it.
            self._known = [one for one in self._known if one.id != id]
            chain, self._unsigned = [], length
        wanted = call.briefings[self._seat] if prompt is None else call.briefings[self._seat].fitting(prompt)
        change = _change(chain, parts_of(wanted), frugal=keys is None)
        if not chain or change["insights"] or change["replaces"] or self._unsigned > max(a.unsigned for a in chain):
            where = {"length": length, "key": key(length, not chain), "opening": not chain}
            id = chain[0].id if chain else new_id()
            new = Addition(seat=self._seat, id=id, episode=call.episode, unsigned=self._unsigned, **where, **change)
            chain.append(new)
            self._known.append(new)
        self._sent += [one for one in chain if all(one is not other for other in self._sent)]
        call.additions[self._seat], self._latest = list(self._sent), chain
        return chain

    def _shown(self, addition: Addition) -> Briefing:
        return briefing_of((addition.parts[ref] for ref in addition.insights), self._call.briefings[self._seat])

    def _render(self, prompt: str, **values: str) -> str:
        return render(prompt, values, self._call.briefings[self._seat].prompts.get(prompt))

    def _note(self, addition: Addition, tools: Collection[str] | None) -> str:
        new = self._shown(addition)
        above = len(new.lessons) - addition.below
        revoked = "\n".join(f"- {_named(addition.parts[ref])}" for ref in addition.replaces)
        sections = (
            revoked and self._render("conversation_revoked", revoked=revoked),
            Briefing(lessons=new.lessons[:above], heading=self._render("conversation_rules_above")).system(),
            Briefing(lessons=new.lessons[above:], heading=self._render("conversation_rules_below")).system(),
            new.model_copy(update={"lessons": [], "examples": []}).system(),
            new.offered(tools).examples_as_text(),
        )
        return "\n\n".join(filter(None, sections))

    def _with_note(self, last: M, text: str, code: str, form: MessageForm[M]) -> list[M]:
        """The user never sees the code, so can't write a note that has it."""
        note = self._render("conversation_note", code=code, note=text)
        if (prefixed := form.prefix_user(last, note)) is None:
            return [last, form.make_user(note)]
        return [last, form.make_system(text)] if form.make_system else [prefixed]


def _change(chain: Sequence[Addition], wanted: Sequence[Insight], *, frugal: bool) -> dict[str, Any]:
    """The fields of the addition that turns what was shown into what is wanted.

    With `frugal`, closer examples are not worth a change by themselves.
    """
    shown, now = _in_force(chain), {wording(one): one for one in wanted}
    # An example or a comment that is merely further from this turn is still true.
    stale = [one for key, one in shown.items() if key not in now and (one.kind in ("lesson", "note") or not one.in_use)]
    lessons = [key for key, one in now.items() if one.kind == "lesson"]
    last = max((at + 1 for at, key in enumerate(lessons) if key in shown), default=len(lessons))

    def in_order(top: int) -> bool:
        rest = lessons[top:last]
        return rest == [key for key in shown if key in rest]

    top = next(top for top in range(last + 1) if in_order(top))
    new = [one for key, one in now.items() if key not in shown or key in lessons[:top]] if chain else list(wanted)
    if frugal and not stale and {one.kind for one in new} <= {"example"} & {one.kind for one in shown.values()}:
        new = []
    return {
        "insights": tuple(map(reference, new)),
        "below": len(lessons) - last,
        "replaces": tuple(map(reference, stale)),
        "parts": {reference(one): one for one in (*new, *stale)},
    }


def _in_force(chain: Sequence[Addition]) -> dict[str, Insight]:
    """What has been shown and not revoked, by its wording. The lessons are in their order of rank."""
    shown: dict[str, Insight] = {}
    for one in chain:
        new = [(ref.partition(":")[2], one.parts[ref]) for ref in one.insights]
        lessons = [pair for pair in new if pair[1].kind == "lesson"]
        revoked = {ref.partition(":")[2] for ref in one.replaces}
        kept = {key: part for key, part in shown.items() if key not in revoked}
        shown = dict(lessons[: len(lessons) - one.below]) | kept | dict(new)
    return shown


def _named(part: Insight) -> str:
    quoted = json.dumps(part.answer if part.kind == "comment" else part.task, ensure_ascii=False)
    return f"The example {quoted}" if part.kind == "example" else quoted
