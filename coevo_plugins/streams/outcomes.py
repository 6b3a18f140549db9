"""Reading a file of feedback, and giving it."""

from pathlib import Path
from typing import Any

from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.writes import feedback, targets
from coevo_plugins.files.columns import COLUMNS as TASK_COLUMNS
from coevo_plugins.files.columns import EXPECTED
from coevo_plugins.files.header import Columns, StreamError
from coevo_plugins.files.ratings import read_score
from coevo_plugins.files.rows import Reading, Row, read_rows
from coevo_plugins.records.answers import normalise
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.errors import FeedbackError
from coevo_plugins.records.task import current_tags, tagged
from coevo_plugins.streams.tools import read_calls

COLUMNS = {
    "episode": ("episode_id", "id"),
    "key": (),
    "scope": (),
    "score": ("rating", "reward", "correct", "thumbs"),
    "expected": (*EXPECTED, "correction"),
    "comment": ("comments", "note", "notes"),
    "rule": (),
    "replaces": (),
    "seat": (),
    "speaker": (),
    "expected_calls": TASK_COLUMNS["expected_calls"],
    "by": ("given_by",),
    "share": (),
}
_WORDED = ("comment", "rule", "replaces")


def parse_score(given: Any) -> float:
    if (score := read_score(given)) is None:
        raise FeedbackError(f"The score {given!r} is not from 0 to 1, a percentage, or yes or no.")
    return score


def parse_calls(given: Any, episode: Episode | None) -> list[dict[str, Any]]:
    try:
        return [call.model_dump(include={"name", "arguments"}) for call in read_calls(given)]
    except targets.MalformedCalls as error:
        raise FeedbackError(f"{error} {targets.list_tools(episode.attempts) if episode else ''}".strip()) from None


def give_file(
    evolution: Evolution,
    path: Path,
    reading: Reading,
    *,
    dry_run: bool,
    by: str | None = None,
    share: bool = False,
) -> list[dict[str, Any]]:
    """Every row is checked before any is given. `by` and `share` are for rows that don't say. Returns what was read."""
    feedback.parse(score=1, by=by, share=share)
    outcomes: dict[tuple[str, str | None], tuple[int, dict[str, Any]]] = {}
    rows = read_rows(path, columns := Columns(COLUMNS, ["episode", "key"], reading.columns), reading)
    worded = any("comment" in found or "rule" in found for found in columns._found.values())
    for row in rows:
        try:
            if (outcome := _outcome(evolution, row, by, share, worded)) is None:
                continue
        except FeedbackError as error:
            raise StreamError(f"{path}, line {row.line}: {error}") from None
        line, earlier = outcomes.setdefault((outcome["episode"], outcome.get("by")), (row.line, outcome))
        if earlier != outcome:
            raise StreamError(f"{path}, lines {line} and {row.line} give one episode different feedback. Keep one.")
    if not outcomes:
        raise StreamError(
            f"{path} has no row with a score, an expected answer, expected calls, a speaker, a comment or a rule."
        )
    for _, outcome in [] if dry_run else outcomes.values():
        evolution.feedback_sync(**outcome)
    return [outcome for _, outcome in outcomes.values()]


def _outcome(evolution: Evolution, row: Row, by: str | None, share: bool, worded: bool) -> dict[str, Any] | None:
    """None for a row that nobody has rated yet. `worded` says that the file has a column of comments or rules."""
    fields = {name: value.strip() if isinstance(value, str) else value for name, value in row.fields.items()}
    given: dict[str, Any] = {
        name: fields[name] for name in ("score", "expected", "speaker", *_WORDED) if name in fields
    }
    if not given and "expected_calls" not in fields:
        return None
    given |= {name: str(given[name]) for name in ("speaker", *_WORDED) if name in given}
    given |= {"score": parse_score(given["score"])} if "score" in given else {}
    # A column called id is often the application's own, so a key has priority.
    name, value = ("key", fields["key"]) if "key" in fields else ("id", fields.get("episode"))
    if value is None:
        raise FeedbackError("The row has neither an episode id nor a key.")
    with tagged(scope=fields.get("scope")):
        episode, scope = evolution.episode(**{name: str(value)}), current_tags().get("scope")
    if episode and scope not in (None, episode.task.scope):
        raise FeedbackError(f"The episode {episode.id} is not in the scope {scope!r}.")
    if episode is None:
        hint = " If that is a key of your own, name its column with --column key=NAME." if name == "id" else ""
        raise FeedbackError(f"No episode has the {name} {value!r}.{hint}")
    if episode.purpose == "practice":
        raise FeedbackError(f"The episode {episode.id} is practice, which takes no feedback.")
    given |= {"seat": str(fields["seat"])} if "seat" in fields else {}
    given |= {"expected_calls": parse_calls(fields["expected_calls"], episode)} if "expected_calls" in fields else {}
    by, share = _word(fields.get("by", by or "")), _is_yes(fields.get("share", share))
    share = share and (not worded or "comment" in given or "rule" in given)  # a blank cell must not share the task
    given |= ({"by": by} if by else {}) | ({"share": True} if share else {})
    if seat := targets.checked(feedback.parse(**given).feedback, episode).seat:
        given["seat"] = seat
    # The right words can come with the wrong tool calls.
    by_answer = given.get("score") == 0 and "expected" in given and "expected_calls" not in given
    if by_answer and normalise(given["expected"]) == normalise(episode.answer):
        raise FeedbackError(
            "It scores 0, yet expects the very answer that was given. If the agent said that, rename the column."
        )
    return {"episode": episode.id, **given}


def _word(given: Any) -> str:
    return "".join(str(given).casefold().split()).rstrip(".")


def _is_yes(given: Any) -> bool:
    if (value := read_score(given)) not in (0, 1):
        raise FeedbackError(f"The column share takes yes or no, not {given!r:.80}.")
    return bool(value)
