"""Putting users' text into our own prompts."""

import json

from pydantic import JsonValue

from coevo_plugins import Episode, as_text


def quote(value: JsonValue, limit: int = 2000) -> str:
    """As a JSON string, which no content can break out of. A long text loses its middle."""
    text = as_text(value)
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return json.dumps(text, ensure_ascii=False)


def case(episode: Episode, answer: JsonValue) -> str:
    """A rated task and one answer to it, for a model to reflect on."""
    lines = {
        "Instructions": episode.task.instructions,
        "Task": episode.task.query,
        "Answer given": as_text(answer) or "(none that could be read)",
        "Right answer": episode.expected,
        "Comment from the user": episode.comment,
        "Comment from the scorer": episode.critique,
    }
    text = "\n".join(f"{label}: {quote(value)}" for label, value in lines.items() if value is not None)
    return text if episode.score is None else f"{text}\nThe team's score, from 0 to 1: {episode.score:.2g}"
