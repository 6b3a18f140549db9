"""Whether a rule repeats, reverses or adds to older ones. Embeddings can't tell which, so similarity only nominates."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel

from coevo_plugins import Context, Insight
from coevo_plugins.policies.common.quoting import numbered, quote

_NOMINATED = 5
_QUANTITY = re.compile(r"\d+(?:[.,]\d+)*|[<>=+#%$\u20ac\u00a3\u00a5]")


class _Reply(BaseModel):
    repeats: int | None = None
    replaces: list[int] | bool = False


class _SecondOpinion(BaseModel):
    replaces: bool


class Ruling(NamedTuple):
    repeats: Insight | None
    replaces: list[Insight]


async def nominate(ctx: Context, new: Insight, olds: Sequence[Insight], similarity: float) -> list[Insight]:
    """The rules that are worth comparing with this one."""
    if not olds:
        return []
    vectors = await ctx.embed([one.text for one in (new, *olds)])
    near = sorted(zip(vectors[1:] @ vectors[0], olds, strict=True), key=lambda pair: -pair[0])
    found = [
        old for at, (cosine, old) in enumerate(near) if cosine >= similarity and (at < _NOMINATED or old.protected)
    ]
    return found[: 2 * _NOMINATED]


async def ask(ctx: Context, new: Insight, olds: Sequence[Insight]) -> Ruling:
    """A model's first opinion. It takes one call."""
    prompt = ctx.prompt("rivals", old=numbered([old.task for old in olds], "Old rule "), new=quote(new.task))
    reply, by_number = await ctx.ask_json(prompt, _Reply) or _Reply(), dict(enumerate(olds, 1))
    numbers = [1] * reply.replaces if isinstance(reply.replaces, bool) else reply.replaces
    claimed = [by_number[at] for at in dict.fromkeys(numbers) if at in by_number]
    same = by_number.get(reply.repeats or 0)
    # Staff's words take the place of a model's. And a changed figure or sign is no repeat, however alike it reads.
    if same and same not in claimed and (same.author == "plugin" or not _same_terms(same.text, new.text)):
        claimed.append(same)
    return Ruling(None if claimed else same, claimed)


async def confirm(ctx: Context, old: Insight, new: Insight) -> bool:
    """Asks again about just the two, since one opinion is often wrong."""
    opinion = await ctx.ask_json(ctx.prompt("rivals_pair", old=quote(old.task), new=quote(new.task)), _SecondOpinion)
    return opinion is not None and opinion.replaces


async def contradicted(ctx: Context, new: Insight, rules: Sequence[Insight], similarity: float) -> list[Insight]:
    """The rules that a new one reverses. With no budget for a second opinion, the first stands.

    The operator's are compared however unlike it they seem, since nobody may look at the new rule before it is used.
    """
    olds = await nominate(ctx, new, [one for one in rules if one.protected], -1)
    olds += await nominate(ctx, new, [one for one in rules if not one.protected], similarity)
    if not olds or not ctx.has_model or not await ctx.can_afford(1):
        return []
    claimed = (await ask(ctx, new, olds)).replaces
    return [old for old in claimed if not await ctx.can_afford(1) or await confirm(ctx, old, new)]


def _same_terms(old: str, new: str) -> bool:
    """False if both give figures or signs, and not the same ones."""
    first, second = (set(_QUANTITY.findall(text.replace(",", ""))) for text in (old, new))
    return first <= second or second <= first
