"""Predicting an answer from the nearest examples. Nothing is trained, so whatever changes them takes effect at once."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from coevo_plugins import Context, Insight, Profile, Task, answer_key, as_text, word_count
from coevo_plugins.policies.examples.examples import job_of

SAME_TASK = 0.98
"""The cosine similarity from which two texts count as one task."""
_NEIGHBOURS = 32
_JOB_KEYS = ("instructions", "job_context")
_RIDGE = 0.05
_LABEL_WORDS, _LABEL_CHARS = 8, 80
_NO_REASONING = "Recalled from similar tasks."


class Guess(NamedTuple):
    answer: JsonValue
    confidence: float
    """The lead of its score over the next answer's, from 0 to about 1."""
    support: list[Insight]
    """The examples with that answer, the nearest first."""


async def nearest(ctx: Context, task: Task, profile: Profile, limit: int = _NEIGHBOURS) -> list[Insight]:
    """The examples of the same job that a profile could be shown, the nearest first. None is a customer's own words."""
    signature, job = ctx.seats[profile.agent].signature, job_of(task)
    found = await ctx.search(
        task.topic,
        limit=limit,
        kind="example",
        holders=[profile.id, *(name for name, seat in ctx.seats.items() if seat.signature == signature)],
        types=None if task.discovered else (None, task.type),
        signature=signature,
    )
    return [
        one.model_copy(update={"similarity": near})
        for one, near in found
        if one.signature != signature or all(one.data.get(key) == job.get(key) for key in _JOB_KEYS)
        if one.origin.profile or not one.origin.customer
    ]


async def guess(ctx: Context, examples: list[Insight], outdated: Mapping[str, int] | None = None) -> Guess | None:
    """Kernel ridge regression over the neighbours, which counts a crowd of near-copies about once.

    `outdated` has, by an answer's `digest`, the episode number before which its examples are ignored.
    """
    if outdated:
        examples = [one for one in examples if one.origin.number >= outdated.get(digest(one.output), 0)]
    if len(examples) < 2:
        return None
    vectors, near = await ctx.vectors(examples), np.array([one.similarity for one in examples])
    weights = np.linalg.solve(np.exp(vectors @ vectors.T - 1) + _RIDGE * np.eye(len(near)), np.exp(near - 1))
    scores, members = defaultdict[str, float](float), defaultdict[str, list[Insight]](list)
    for one, weight in zip(examples, weights.tolist(), strict=True):
        scores[name := digest(one.output)] += weight
        members[name].append(one)
    best, *rest = sorted(scores, key=scores.__getitem__, reverse=True)
    answer = members[best][0].output
    contradicted = any((members[other][0].similarity or 0) >= SAME_TASK for other in rest)
    if contradicted or len(members[best]) < 2 or not _is_label(_without_reasoning(answer)):
        return None
    if isinstance(answer, dict) and "reasoning" in answer:
        answer = answer | {"reasoning": _NO_REASONING}
    # The kernel is well above zero even for unrelated texts, so a lone answer would be certain of everything.
    runner_up = max(0.0, scores[rest[0]]) if rest else 1 - float(near[0])
    return Guess(answer, max(0.0, scores[best] - runner_up), members[best])


def digest(answer: JsonValue) -> str:
    """Equal for equal answers, apart from case, spacing and reasoning. It can be stored where text can't."""
    bare = _without_reasoning(answer)
    text = as_text(dict(sorted(bare.items())) if isinstance(bare, dict) else bare)
    return f"a{hashlib.sha256(' '.join(text.casefold().split()).encode(errors='replace')).hexdigest()[:15]}"


def agree(answer: JsonValue, right: JsonValue) -> bool:
    """On the fields that both have, if they have fields. A bare answer stands for the last field."""
    answer, right = _without_reasoning(answer), _without_reasoning(right)
    if isinstance(answer, dict) and isinstance(right, dict):
        names = answer.keys() & right.keys()
        return bool(names) and all(agree(answer[name], right[name]) for name in names)
    first, second = (list(one.values())[-1] if isinstance(one, dict) and one else one for one in (answer, right))
    return first == second or answer_key(first) == (answer_key(second) or "")


def _without_reasoning(answer: JsonValue) -> JsonValue:
    return {name: part for name, part in answer.items() if name != "reasoning"} if isinstance(answer, dict) else answer


def _is_label(answer: JsonValue) -> bool:
    """Prose is about its own task, even where it ends on a label."""
    if isinstance(answer, dict):
        return any(part is not None for part in answer.values()) and all(
            part is None or _is_label(part) for part in answer.values()
        )
    return 0 < len(text := as_text(answer).strip()) <= _LABEL_CHARS and word_count(text) <= _LABEL_WORDS
