"""How each member of a team did."""

from pydantic import JsonValue

from coevo_plugins import Attempt, Context, Episode, answer_key


async def own_score(ctx: Context, episode: Episode, answer: JsonValue) -> float | None:
    """Scored directly where possible. Otherwise, to differ from an answer that was right is to be wrong."""
    score = await ctx.score(episode, answer)
    if score is None and episode.score == 1 and answer_key(episode.answer) and (answer is None or answer_key(answer)):
        return 0.0
    return score


def answers(episode: Episode) -> dict[str, JsonValue]:
    """Each run's last answer, by the profile that gave it."""
    return {next((a.profile for a in run.attempts if a.final), run.profile): run.answer for run in episode.last_runs}


def disagreed(episode: Episode) -> bool:
    """Whether members' first answers differed. Differing prose is not disagreement."""
    firsts = {run.profile: run for run in reversed(episode.runs) if run.answers}
    return len({answer_key(run.answer) for run in firsts.values()} - {None}) > 1


def own_fields(episode: Episode, attempt: Attempt) -> dict[str, JsonValue]:
    """The expected fields that this seat produced, under its own names. A bare value is for the answer's last field."""
    expected = episode.expected
    if expected is None or not attempt.fields:
        return {}
    if not isinstance(expected, dict):
        names = episode.answer if isinstance(episode.answer, dict) and episode.answer else attempt.fields
        expected = {list(names)[-1]: expected}
    return {attempt.fields[name]: value for name, value in expected.items() if name in attempt.fields}
