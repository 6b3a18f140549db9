"""Working through a stream: answer, then score, then feed back, then learn."""

import random
from collections.abc import Callable, Sequence
from enum import StrEnum
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import JsonValue, ValidationError

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.runtime.threads import in_thread
from coevo_plugins.files.header import StreamError
from coevo_plugins.hookspecs import hookimpl
from coevo_plugins.records.base import Usage
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError, StoreError
from coevo_plugins.records.gain import Gain
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Skill
from coevo_plugins.streams.reader import Item
from coevo_plugins.streams.scoring import Scorer, calls, code, right_answer, score_run


class FeedbackKind(StrEnum):
    expected = "expected"
    score = "score"
    comment = "comment"
    rule = "rule"
    none = "none"


def feedback_on(item: Item, scorer: Scorer, score: float | None, kind: FeedbackKind) -> dict[str, Any]:
    """What learning is told once a task has been answered, as the arguments of `feedback`."""
    if kind == FeedbackKind.none:
        return {}
    if kind == FeedbackKind.score or (kind != FeedbackKind.expected and score == 1):
        return {} if score is None else {"score": score}
    return {
        "score": score,
        "expected": right_answer(item, scorer),
        "expected_calls": item.expected_calls,
        "comment": item.comment if kind == FeedbackKind.comment else None,
        "rule": item.comment if kind == FeedbackKind.rule else None,
        "by": "staff",
    }


class StreamScorer:
    """Lets learning score other members' answers and replays. Hooks that serve can't reach it."""

    name = "stream-scorer"

    def __init__(self, items: Sequence[Item], scorer: Scorer, reveal: bool) -> None:
        self._items = {item.key: item for item in items} if reveal else {}
        self._scorer = scorer

    @hookimpl
    async def coevo_score(self, episode: Episode, answer: JsonValue) -> float | None:
        item = self._items.get(episode.task.key or "")
        if item is None or not episode.rated:
            return None
        if self._scorer is not calls:
            return await in_thread(self._scorer, item, answer)
        if run := next((one for one in (episode.runs[episode.chosen], *episode.runs) if one.answer == answer), None):
            return score_run(calls, item, run)
        try:  # a replay's trace isn't at hand, so it has a score only if its calls are its answer
            return calls(item, answer) if isinstance(answer, list) else None
        except ValidationError:
            return None


def gets_feedback(item: Item, rate: float, seed: int) -> bool:
    """Decided by the task alone, so that a resumed run, or another method, gets feedback on the same ones."""
    return random.Random(f"{seed}/{item.key}").random() < rate


class Result(NamedTuple):
    """A finished run, the resumed part included."""

    episodes: list[Episode]
    scores: list[float]
    failures: list[str]
    skills: list[Skill]
    insights: list[Insight]
    gain: Gain
    rehearsed_gain: Gain | None
    summary: dict[str, Any]


class Player:
    """An engine on a stream's store. With no scorer, the verifier's scores are the run's."""

    def __init__(
        self,
        agents: Any,
        items: Sequence[Item],
        scorer: Scorer | None,
        *,
        feedback: FeedbackKind = FeedbackKind.expected,
        feedback_rate: float = 1.0,
        seed: int = 0,
        plugins: Sequence[Any] = (),
        **options: Any,
    ) -> None:
        self._items, self._scorer, self._kind, self._rate, self._seed = items, scorer, feedback, feedback_rate, seed
        reveal = feedback not in (FeedbackKind.score, FeedbackKind.none)
        plugins = [*plugins, *([StreamScorer(items, scorer, reveal)] if scorer else [])]
        self.evolution = Evolution(agents, plugins=plugins, seed=seed, **options)

    def served(self) -> list[Episode]:
        """The stream's tasks that the store has seen."""
        episodes = [episode for item in self._items if (episode := self.evolution.episode(key=item.key))]
        name = self.evolution.policy.name
        if other := next((episode.policy for episode in episodes if episode.policy != name), None):
            raise StreamError(
                f"This store has already run these tasks under the policy {other!r}, and has seen their answers. "
                f"Give {name!r} a store of its own."
            )
        return episodes

    async def play(self, item: Item) -> float:
        """Returns the score, or 0 if there is none. Steps that the store has already recorded are not repeated."""
        evolution = self.evolution
        episode = await in_thread(evolution.episode, key=item.key) or await _answer(evolution, item)
        if episode.rated and episode.score is not None:
            return episode.score
        given = episode.runs[episode.chosen].model_copy(update={"answer": episode.answer})
        if self._scorer is None:
            return (given.verified and given.verified.value) or 0.0
        score = await in_thread(score_run, self._scorer, item, given)
        told = feedback_on(item, self._scorer, score, self._kind)
        if told and gets_feedback(item, self._rate, self._seed):
            try:
                await evolution.feedback(episode.id, **told)
            except FeedbackError as error:  # an agent's own tools are known only once it has run
                raise StreamError(f"Line {item.line}: {error}") from None
        return score or 0.0

    async def result(self, scores: list[float], resumed: int) -> Result:
        settled, episodes = await self.evolution.settle(), self.served()
        ids = {episode.id for episode in episodes}
        failures = [event.reason for event in self.evolution.events("failure") if event.episode in ids]
        evolution, answers = self.evolution, {one.task.key: one.answer for one in episodes if one.score is None}
        scorer = self._scorer
        read = [] if scorer in (calls, code) else [item for item in self._items if item.key in answers]
        serving = sum((episode.usage for episode in episodes), Usage())
        learning = sum((episode.learning for episode in episodes), Usage())
        gain, rehearsed, insights = evolution.gain(), evolution.rehearsed_gain(), evolution.insights()
        summary = {
            "policy": evolution.policy.name,
            "tasks": len(scores),
            "score": round(fmean(scores), 4),
            "score_second_half": round(fmean(scores[len(scores) // 2 :]), 4),
            "unscored": sum(scorer is None or scorer(item, answers[item.key]) is None for item in read),
            "calls": serving.calls + learning.calls,
            "serving": serving.model_dump(),
            "learning": learning.model_dump(),
            "gain": gain.model_dump(),
            "rehearsed_gain": rehearsed and rehearsed.model_dump(),
            "examples": sum(insight.kind == "example" for insight in insights),
            "lessons": sum(insight.kind == "lesson" for insight in insights),
            "resumed": resumed,
            "failures": len(failures),
            "jobs_left": settled.waiting + settled.parked,
        }
        return Result(episodes, scores, failures, evolution.skills(), insights, gain, rehearsed, summary)


async def run_stream(
    agents: Any,
    items: Sequence[Item],
    scorer: Scorer | None,
    *,
    progress: Callable[[Sequence[float]], None] = lambda scores: None,
    finished: Callable[[Evolution], None] = lambda evolution: None,
    **options: Any,
) -> Result:
    """Run the tasks that the store hasn't seen, in order, and learn from each before the next."""
    player = Player(agents, items, scorer, learning="manual", **options)
    async with player.evolution as evolution:
        resumed = len(player.served())
        await evolution.settle(retry=True)  # what an interrupted run left
        scores: list[float] = []
        for item in items:
            scores.append(await player.play(item))
            await evolution.settle()
            progress(scores)
        result = await player.result(scores, resumed)
        finished(evolution)
        return result


async def _answer(evolution: Evolution, item: Item) -> Episode:
    try:
        await evolution.solve(item.task())
    except Exception as error:
        if not hasattr(error, "coevo_episode"):  # an unreadable answer is a wrong one, and the run goes on
            raise
    if (episode := await in_thread(evolution.episode, key=item.key)) is None:
        raise StoreError(f"The task on line {item.line} was answered, but the store couldn't record it.")
    return episode
