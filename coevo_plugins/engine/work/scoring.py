"""Scoring an answer from an episode's feedback."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydantic import JsonValue, ValidationError

from coevo_plugins.engine.plugins.hooks import PluginError
from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.work import checking
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.answers import answer_key, as_text, is_prose, word_count
from coevo_plugins.records.base import explain
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import ModelError
from coevo_plugins.records.run import Score
from coevo_plugins.scorers.matching import compare
from coevo_plugins.store import history

UNREADABLE = (
    "the answer got no score: it holds the expected answer among other words, and the default scorer doesn't read "
    "those. Have the agent give the answer alone, in a field named answer or in \\boxed{}, or pass extract=, score= "
    "or scorer="
)
_LABELS_READ = 50


async def score_answer(step: Step, episode: Episode, answer: JsonValue) -> Score:
    """The given answer keeps its score. Any other is judged by plugins, by `expected`, or by agreeing with it."""
    served = next((run for run in episode.runs if run.answer == answer), None)
    if episode.by_verifier:
        verdict = served.verified if served else await checking.verify(step, episode.task, answer)
        misrouted = answer == episode.answer and _is_misrouted(episode)
        return Score(value=0) if misrouted else verdict or Score(value=None)
    part = served.extracted if served else checking.extracted(step, answer)
    key = answer_key(answer if part is None else part)
    same = answer == episode.answer or (key is not None and key == episode.key)
    if same and episode.score is not None:
        return Score(value=episode.score)
    result = await step.caller.first("coevo_score", episode=episode, answer=answer)
    by_plugin = result is not None
    expected = _expected_answer(episode)
    if not by_plugin and expected is not None:
        whole = part is None or step.core.scorer or compare(answer, expected) == 1
        result = await _by_scorer(step, episode, *((answer, expected) if whole else _parts(step, part, expected)))
    elif not by_plugin and not same and served and served.verified and not served.passed:
        result = served.verified
    try:
        score = result if isinstance(result, Score) else Score(value=result)
    except ValidationError:
        raise PluginError("scorer", "scoring", f"it returned {result!r}, not a score from 0 to 1 or None.") from None
    step.meter.usage += score.usage
    if by_plugin or not same:
        return score
    value = min((one for one in (score.value, *_scores_of_steps(episode)) if one is not None), default=None)
    if score.value is None and step.core.scorer is None and is_comparable(expected) and value in (None, 1):
        value = None  # right steps don't make the answer right
    return score.model_copy(update={"value": value})


def _parts(step: Step, part: JsonValue, expected: JsonValue) -> tuple[JsonValue, JsonValue]:
    """The right answer may have been given as a whole reply too."""
    whole = word_count(as_text(expected)) > word_count(as_text(part))
    found = checking.extracted(step, expected) if whole else None
    return part, expected if found is None else found


def _is_misrouted(episode: Episode) -> bool:
    return bool(episode.feedback and episode.feedback.speaker and episode.feedback.speaker not in episode.workers)


def is_comparable(expected: JsonValue) -> bool:
    """Whether the default scorer can score some answers against it. If it then gives no score, see `UNREADABLE`."""
    return expected is not None and compare(None, expected) is not None


def _expected_answer(episode: Episode) -> JsonValue:
    """`expected`, without what it says of the seats that didn't give the answer."""
    expected = episode.expected
    inner = [episode.expected_of(one) for one in episode.runs[episode.chosen].attempts if not one.final]
    if not (inner := [own for own in inner if own is not None]):
        return expected
    if not isinstance(expected, dict) or (episode.feedback and episode.feedback.seat):
        return None
    return {
        name: value
        for name, value in expected.items()
        if not any(isinstance(own, dict) and name in own for own in inner)
    } or None


def _scores_of_steps(episode: Episode) -> Iterator[float | None]:
    """How the route, the tool calls and the intermediate outputs compare with those that the feedback gives."""
    if episode.only_routed or _is_misrouted(episode):  # a right route doesn't make an answer right
        yield float(not _is_misrouted(episode))
    for attempt in episode.runs[episode.chosen].attempts:
        if (right := episode.made_expected_calls(attempt)) is not None:
            yield float(right)
        if not attempt.final and (expected := episode.expected_of(attempt)) is not None:
            yield compare(attempt.answer, expected)


async def _by_scorer(step: Step, episode: Episode, answer: JsonValue, expected: JsonValue) -> object:
    if step.core.scorer is None:
        score = compare(answer, expected)
        return 0.0 if score is None and await _is_another_label(step, episode, answer, expected) else score
    if answer is None:
        return 0.0
    try:
        scorer = partial(step.core.scorer, episode=episode) if _takes_episode(step.core.scorer) else step.core.scorer
        return await step.call_user_code(step.core.loop, scorer, episode.task, answer, expected)
    except JobDeferred:
        raise
    except Exception as error:
        # A scorer may call a model, so its failure is worth a retry.
        raise ModelError(f"The scorer failed: {explain(error)}") from error


async def _is_another_label(step: Step, episode: Episode, answer: JsonValue, expected: JsonValue) -> bool:
    """Whether it is the right answer to other tasks. Then "not spam" is a label of its own, and no wordy "spam"."""
    if is_prose(answer) or not is_comparable(expected):
        return False
    read = partial(history.recent_episodes, limit=_LABELS_READ, scopes={None, episode.task.scope}, rated=True)
    labels = (one.expected for one in await step.core.read(read) if one.expected != episode.expected)
    return any(_fields(label) == _fields(expected) and compare(answer, label) == 1 for label in labels if label)


def _fields(value: JsonValue) -> set[str]:
    return set(value) if isinstance(value, dict) else set()


def _takes_episode(scorer: Callable[..., Any]) -> bool:
    """A scorer that has a keyword-only argument `episode` is also given the episode, with its traces."""
    try:
        found = inspect.signature(scorer).parameters.get("episode")
    except (TypeError, ValueError):
        return False
    return found is not None and found.kind is found.KEYWORD_ONLY
