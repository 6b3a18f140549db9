"""Scoring an answer from an episode's feedback."""

from pydantic import JsonValue, ValidationError

from coevo_plugins.engine.plugins.hooks import PluginError
from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.answers import answer_key, compare
from coevo_plugins.records.base import explain
from coevo_plugins.records.episode import Episode, Score
from coevo_plugins.records.errors import ModelError


async def score_answer(step: Step, episode: Episode, answer: JsonValue) -> Score:
    """The given answer keeps its score. Any other is judged by plugins, by `expected`, or by agreeing with it."""
    key = answer_key(answer)
    same = answer == episode.answer or (key is not None and key == answer_key(episode.answer))
    if same and episode.score is not None:
        return Score(value=episode.score)
    result = await step.caller.first("coevo_score", episode=episode, answer=answer)
    if result is None and episode.expected is not None:
        result = await _by_scorer(step, episode, answer, episode.expected)
    try:
        score = result if isinstance(result, Score) else Score(value=result)
    except ValidationError:
        raise PluginError("scorer", "scoring", f"it returned {result!r}, not a score from 0 to 1 or None.") from None
    step.meter.usage += score.usage
    return score


async def _by_scorer(step: Step, episode: Episode, answer: JsonValue, expected: JsonValue) -> object:
    if step.core.scorer is None:
        return compare(answer, expected)
    if answer is None:
        return 0.0
    try:
        return await step.call_user_code(step.core.loop, step.core.scorer, episode.task, answer, expected)
    except JobDeferred:
        raise
    except Exception as error:
        # A scorer may call a model, so its failure is worth a retry.
        raise ModelError(f"The scorer failed: {explain(error)}") from error
