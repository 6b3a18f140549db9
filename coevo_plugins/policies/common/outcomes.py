"""How each member of a team did."""

from statistics import fmean

from pydantic import JsonValue

from coevo_plugins import Attempt, Context, Episode, answer_key, as_text, words


async def own_score(ctx: Context, episode: Episode, answer: JsonValue) -> float | None:
    """Scored directly where possible. Otherwise, to differ from an answer that was right is to be wrong."""
    score = await ctx.score(episode, answer)
    if score is None and episode.score == 1 and answer_key(episode.answer) and (answer is None or answer_key(answer)):
        unread = _agrees(answer, episode.answer) is None or answer_key(episode.expected) is not None
        return None if unread else 0.0
    return score


async def scoring_calls(ctx: Context) -> int:
    """1 if the scorer seems to call a model, because learning from every recent right answer took a call. Else 0."""
    scored = [one for one in await ctx.episodes(limit=10, real=True) if one.expected is not None]
    return int(len(scored) >= 3 and all(one.learning.calls for one in scored))


def answers(episode: Episode) -> dict[str, JsonValue]:
    """Each run's last answer, by the profile that gave it."""
    return {next((a.profile for a in run.attempts if a.final), run.profile): run.answer for run in episode.last_runs}


def disagreed(episode: Episode) -> bool:
    """Whether members' first answers differed. Differing prose is not disagreement."""
    firsts = {run.profile: run for run in reversed(episode.runs) if run.answers}
    return len({answer_key(run.answer) for run in firsts.values()} - {None}) > 1


def at_fault(episode: Episode) -> list[Attempt]:
    """The attempts that a lesson from this episode is for: those of the blamed seats, or else the worst scored."""
    if episode.blame:
        return [one for one in episode.runs[episode.chosen].attempts if one.agent in episode.blame.seats]
    tried = [attempt for run in episode.last_runs for attempt in run.attempts]
    worst = min((episode.credits.get(one.profile, 0) for one in tried), default=0)
    return [one for one in tried if episode.credits.get(one.profile, 0) == worst]


def field_score(attempt: Attempt, expected: JsonValue) -> float | None:
    """The share of a seat's corrected fields that it had right. None if they are all prose, or one can't be read."""
    if not isinstance(expected, dict):
        return None if answer_key(expected) is None else _agrees(attempt.answer, expected)
    given = attempt.answer if isinstance(attempt.answer, dict) else {}
    scores = [_agrees(given.get(name), value) for name, value in expected.items() if answer_key(value)]
    known = [score for score in scores if score is not None]
    return fmean(known) if known and (None not in scores or 0 in known) else None


def _agrees(answer: JsonValue, right: JsonValue) -> float | None:
    """None for a sentence that holds the right answer, since it may affirm that or deny it."""
    if answer_key(answer) == (key := answer_key(right)):
        return 1.0
    said, meant = (f" {' '.join(words(text or ''))} " for text in (as_text(answer), key))
    is_sentence = isinstance(answer, str) and (len(answer.split()) > 1 or not answer.isascii())
    return None if is_sentence and meant in said else 0.0
