"""What briefings have added to a conversation, so that its later requests can hold the same again."""

from collections.abc import Iterable

from pydantic import Field

from coevo_plugins.records.base import Record
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.premises import digest

PERSONA = "persona"


class Addition(Record):
    """What one request added to a seat's conversation. No text is stored, so whatever is erased can't come back."""

    seat: str
    """Whose conversation it is."""
    id: str
    """A random code, shared by all the additions to one conversation."""
    episode: str
    """The id of the episode that it was made in."""
    length: int
    """How many messages the conversation had."""
    key: str
    """A hash of those messages, or only of the first if this is the opening."""
    opening: bool = False
    """Whether it is a whole briefing, which goes before the conversation. Any other is a note at its own turn."""
    insights: tuple[str, ...] = ()
    """References to what it shows, in order."""
    below: int = 0
    """How many of its lessons, from the last, rank below those that were shown before. The others rank above."""
    replaces: tuple[str, ...] = ()
    """References to what it revokes."""
    unsigned: int = 0
    """How many messages are sent without their signed reasoning, since what came before it has changed."""
    parts: dict[str, Insight] = Field(default_factory=dict, exclude=True, repr=False)
    """What the references stand for, as far as that still exists. Never stored."""


def wording(part: Insight) -> str:
    """A hash of all that a model is shown of it."""
    data = {name: value for name, value in part.data.items() if name in (DataKey.PARALLEL, PERSONA)}
    return digest([part.kind, part.task, part.answer, bool(part.output), part.check, data])


def reference(part: Insight) -> str:
    return f"{part.id}:{wording(part)}"


def parts_of(briefing: Briefing) -> list[Insight]:
    """Its insights, with its persona and notes as insights too."""
    persona = [Insight(id="", kind="note", text=briefing.persona, data={PERSONA: True})] if briefing.persona else []
    return [*persona, *briefing.insights, *(Insight(id="", kind="note", text=note) for note in briefing.all_notes)]


def briefing_of(parts: Iterable[Insight], like: Briefing) -> Briefing:
    """The reverse of `parts_of`, with the wording of another briefing."""
    own = list(parts)
    return Briefing(
        persona=next((one.text for one in own if one.kind == "note" and PERSONA in one.data), ""),
        lessons=[one for one in own if one.kind == "lesson"],
        comments=[one for one in own if one.kind == "comment"],
        examples=[one for one in own if one.kind == "example" and not one.is_route],
        routes=[one for one in own if one.is_route],
        notes=[one.text for one in own if one.kind == "note" and PERSONA not in one.data],
        heading=like.heading,
        prompts=like.prompts,
        demands=like.demands,
    )
