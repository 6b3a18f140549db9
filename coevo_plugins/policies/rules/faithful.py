"""Holding a writer's questions and notes to the rules and tasks that they are about.

A small model drops one condition of two, copies the prompt's own example, or gives one task the facts of another.
"""

import re

from coevo_plugins import words

_CONDITION = re.compile(r"\b(?:if|unless|when|whenever|where) (.+?)(?:[,;:.](?:\s|$)|$)", re.I)
_DETAIL = re.compile(r"\d+(?:[.,]\d+)*|(?<=[\w:,] )[A-Z][a-z]+")
_ASKING = {"a", "an", "are", "did", "do", "does", "has", "have", "is", "the", "there", "was", "were"}
_FILLER = _ASKING | {"and", "for", "from", "in", "it", "of", "on", "or", "they", "this", "to"}
_VERDICTS = {"n", "no", "none", "not", "true", "false", "unknown", "yes"}
_FIGURE = re.compile(r"(?<![\w-])[$\u20ac\u00a3]?\d+(?:[.,]\d+)*%?")
_PARTS = re.compile(r"(?<=[,;.]) ")
_MOST_FIGURES = 3
_STEM = 4  # letters


def question_for(rule: str, written: str) -> str | None:
    """The writer's question if it keeps all of the rule's conditions, else the rule's own words for them, else None."""
    condition = found[1] if (found := _CONDITION.search(rule)) else ""
    parts = condition.split(" and ") if " and " in condition else [rule]
    kept = written if all(_stems(part) & _stems(written) for part in parts) or not written.isascii() else condition
    return kept[0].upper() + kept[1:].rstrip(".?\uff1f\u3002") + "?" if kept else None


def is_inverted(rule: str, question: str) -> bool:
    """A rule "X unless Y" applies where Y is false. A small writer asks "Y?" all the same."""
    exception = set(words(rule.casefold().partition(" unless ")[2]))
    return bool(exception) and set(words(question)) - _ASKING <= exception


def is_about(note: str, task: str, others: str, questions: str) -> bool:
    """Whether a note has no figure, and no name from the other tasks, that its own task and the questions lack."""
    foreign = _details(note) - _details(task) - _details(questions) - set(words(f"{task} {questions}")) - _VERDICTS
    return not any(one[0].isdigit() or one in words(others) for one in foreign)


def without_verdicts(note: str, task: str, questions: str) -> str:
    """A part that names a question's limit, such as "under 600 km", is a guess at the answer, and no fact."""
    limits = {one for one in _details(questions) - _details(task) if one[0].isdigit()}
    kept = [part for part in _PARTS.split(note) if limits.isdisjoint(_details(part))]
    return " ".join(kept).rstrip(",;")


def with_figures(note: str, task: str, questions: str) -> str:
    """Where the questions turn on a figure, a model compares far better once it has written the task's down."""
    figures = _FIGURE.findall(task)
    noted = _details(" ".join(figures)) & _details(note)
    if noted or not _FIGURE.search(questions) or not 0 < len(figures) <= _MOST_FIGURES:
        return note
    return f"{', '.join(figures)}. {note}".strip()


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in words(text) if word not in _FILLER}


def _details(text: str) -> set[str]:
    return {one.replace(",", "").casefold() for one in _DETAIL.findall(text)}
