"""Finding the answers that repeated forgotten text, and taking them out of their episodes."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from coevo_plugins.records.answers import leaves, word_count
from coevo_plugins.records.episode import Episode, with_attempts
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.privacy import details, words
from coevo_plugins.records.run import Score
from coevo_plugins.store import history, learned, setups
from coevo_plugins.store.database import Transaction
from coevo_plugins.store.tables import episodes

_SAMPLE = 200  # episodes on each side of the forgotten one, from which the usual words are measured
_USUAL = 2  # the number of those that make a word usual
_LABEL_WORDS, _LABEL_USES = 3, 5
_TELLING = 5  # letters; a shorter word is repeated by chance, unless its neighbour is too
_NUMBER = re.compile(r"\d{3}")
_SHOWN = re.compile(r'"insights":\[([^\]]+)\]')
_ROWS = sa.select(*episodes.c["number", "body", "setups"])


class Echoes:
    """An answer is an echo if it was shown erased text, and has unusual words from it that it got nowhere else."""

    def __init__(self, tx: Transaction, gone: Sequence[Episode], erased: Sequence[Insight]) -> None:
        self._tx = tx
        self._gone = {one.id for one in gone}
        self._first = min((one.origin.number for one in erased), default=0)
        self._scopes = {one.scope for one in erased}
        said = [*map(_content, erased), *([one.task.text, one.answer, one.expected, one.comment] for one in gone)]
        phrases = [words(text) for text in _texts(said)]
        self._pairs = {pair for phrase in phrases for pair in pairwise(phrase)}
        self._words = {word for phrase in phrases for word in phrase} - self._usual_words() if erased else set()
        self._done = set[str]()
        self.found: dict[str, Episode] = {}

    def scrub(self, insights: Collection[str]) -> set[str]:
        """Blank the echoes of these insights. Returns what was learned from them, whose echoes are blanked too."""
        tainted = set(insights)
        for row in self._later() if self._words and tainted != self._done else ():
            shown = {id for ids in _SHOWN.findall(row.body) for id in re.findall(r'"([^":,]+)', ids)}
            # A recalled answer is an example's, and a later turn has the earlier answers before it.
            unlisted = '"recalled":true' in row.body or (self.found and '"earlier":["' in row.body)
            if tainted.isdisjoint(shown) and not unlisted:
                continue
            episode = setups.episodes_of(self._tx, [row])[0]
            follows = any(one.task.text in episode.task.earlier for one in self.found.values())
            exposed = follows or episode.recalled or not tainted.isdisjoint(shown)
            if not exposed or episode.id in self._gone or not self._repeats(_output(episode), set()):
                continue
            others = (learned.get(self._tx, Insight, id) for id in shown - tainted)
            known = _vocabulary([_input(episode), *(_content(one) for one in others if one)])
            if self._repeats(_output(episode), known):
                self.found[episode.id] = episode
                history.update_episode(self._tx, without_answers(episode))
                for one in learned.derived_from(self._tx, episode.id):
                    copied = one.kind in ("example", "note") and self._repeats(_content(one), known)
                    if one.author == "plugin" and (copied or one.kind == "lesson"):  # a model may have reworded it
                        tainted.add(one.id)
        self._done = set(tainted)
        return tainted

    def _repeats(self, value: Any, known: set[str]) -> bool:
        for phrase in map(words, _texts(value)):
            new = (self._words & set(phrase)) - known
            if any(len(word) >= _TELLING or _NUMBER.search(word) for word in new):
                return True
            if any(pair in self._pairs and new.issuperset(pair) for pair in pairwise(phrase)):
                return True
        return False

    def _usual_words(self) -> set[str]:
        """Those that other tasks have, or answers that can't be echoes, and the labels that many answers are."""
        number = episodes.c.number
        sides = (
            _ROWS.where(number < self._first).order_by(number.desc()),
            _ROWS.where(number > self._first).order_by(number),
        )
        rows = [row for side in sides for row in self._tx.execute(side.limit(_SAMPLE))]
        uses, answers = Counter[str](), Counter[str]()
        for one in (one for one in setups.episodes_of(self._tx, rows) if one.id not in self._gone):
            unbriefed = not (one.recalled or one.task.earlier or any(attempt.insights for attempt in one.attempts))
            uses.update(_vocabulary([_input(one), _output(one) if unbriefed or one.number < self._first else None]))
            answers.update(set(_texts(_output(one))))
        labels = [text for text, count in answers.items() if _is_label(text, count)]
        return {word for word, count in uses.items() if count >= _USUAL} | _vocabulary(labels)

    def _later(self) -> Iterator[Any]:
        query = _ROWS if None in self._scopes else _ROWS.where(episodes.c.scope.in_(self._scopes))
        query, last = query.order_by(episodes.c.number).limit(500), self._first
        while rows := self._tx.execute(query.where(episodes.c.number > last)).all():
            yield from rows
            last = rows[-1].number


def without_answers(episode: Episode) -> Episode:
    """Its task, its feedback and its scores stay."""
    blank: dict[str, Any]
    blank = {"answer": None, "input": None, "error": None, "trace": (), "notes": (), "unstored": (), "data": {}}
    quiet = with_attempts(episode, lambda one: one.model_copy(update=blank | {"persona": ""}))
    runs = tuple(
        run.model_copy(
            update={"answer": None, "error": None, "extracted": None}
            | {"verified": run.verified and Score(value=run.verified.value)}
        )
        for run in quiet.runs
    )
    said: dict[str, Any] = {"answer": None, "critique": None, "blame": None, "seat_scores": {}, "data": {}}
    return quiet.model_copy(update=said | {"runs": runs})


def _is_label(text: str, uses: int) -> bool:
    size = word_count(text)
    often = uses >= (_USUAL if size == 1 else _LABEL_USES)
    return size <= _LABEL_WORDS and often and not _NUMBER.search(text) and not details(text)


def _content(insight: Insight) -> Any:
    return [insight.text, insight.input, insight.output, insight.check, [call.arguments for call in insight.tool_calls]]


def _input(episode: Episode) -> Any:
    """What its agents were told besides the briefing, and the answer that a person gave."""
    task, given = episode.task, episode.feedback
    fixed = [one.setup.model_dump(mode="json") for one in episode.attempts if one.setup]
    results = [[call.result, call.error] for one in episode.attempts for call in one.tool_calls]
    right = given and [given.expected, [call.arguments for call in given.expected_calls or ()]]
    first = [one.input for one in episode.attempts[:1]]
    return [task.text, task.instructions, task.earlier, task.data, first, fixed, results, right]


def _output(episode: Episode) -> Any:
    replies = [[one.answer, [step.output for step in one.trace]] for one in episode.attempts]
    return [episode.answer, replies, [call.arguments for one in episode.attempts for call in one.tool_calls]]


def _texts(value: Any) -> Iterable[str]:
    return list(map(str, leaves(value)))


def _vocabulary(value: Any) -> set[str]:
    return {word for text in set(_texts(value)) for word in words(text)}
