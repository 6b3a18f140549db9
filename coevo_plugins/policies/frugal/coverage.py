"""Whether a task stays within what an answer has been tested on.

An embedding hardly moves for a "not" or for another amount, and no measure of it tells those from harmless words.
So any word or number that the answer's examples have never had sends the task to the agent.
"""

import re
import unicodedata
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from coevo_plugins import Insight, Task, as_text

# A number, a character of a script without spaces, a word, or a sign.
_TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[\u0e00-\u0eff\u3040-\u9fff]|[^\W\d_\u0e00-\u0eff\u3040-\u9fff]+|\S")
_NUMBER = "0"
_FEWEST_VALUES = 5  # before a number between two of them counts as tested
_RISING = 0.8  # tasks that are served together may be stored out of order
_WIDEST_GAP = 0.25  # of the tested range


class _Slot(NamedTuple):
    """Where a number stands, and its form."""

    after: str
    decimals: str
    joined: bool
    """Whether it follows Latin letters with no space, as in the code B12."""


class _Parts(NamedTuple):
    words: frozenset[str]
    pairs: frozenset[tuple[str, str]]
    numbers: tuple[tuple[_Slot, float], ...]


def covers(examples: Sequence[Insight], task: Task) -> bool:
    """Whether these examples of one answer have had the task's words and numbers."""
    if len(examples) < 2:
        return False
    inputs, first = task.data if isinstance(task.data, dict) else {}, examples[0].input
    fields = sorted(inputs.keys() & first.keys()) if isinstance(first, dict) else []

    def parts(text: str, given: object) -> _Parts:
        return _parts("\n".join([text, *(as_text(given.get(name)) for name in fields if isinstance(given, dict))]))

    own = parts(task.topic, inputs)
    tested = [parts(one.text, one.input) for one in sorted(examples, key=lambda one: one.origin.number)]
    values = defaultdict[_Slot, list[float]](list)
    for slot, value in (number for one in tested for number in one.numbers):
        values[slot].append(value)
    pairs = Counter(pair for one in tested for pair in one.pairs)
    # Where most tasks are put together from the same phrases, a known word in a new place is new too.
    formulaic = 2 * sum(all(pairs[pair] > 1 for pair in one.pairs) for one in tested) > len(tested)
    return (
        own.words <= frozenset().union(*(one.words for one in tested))
        and (not formulaic or own.pairs <= pairs.keys())
        and all(_is_tested(value, values[slot], slot.joined) for slot, value in own.numbers)
    )


def _is_tested(value: float, values: list[float], joined: bool) -> bool:
    """`values` are the oldest first. If they mostly recur, they are categories, with nothing between them."""
    known = sorted(set(values))
    if value in known or len(known) < max(_FEWEST_VALUES, len(values) / 2):
        return value in known
    if joined and sum(earlier < later for earlier, later in pairwise(values)) >= _RISING * len(values):
        return True  # a serial number
    at = bisect(known, value)
    return 0 < at < len(known) and known[at] - known[at - 1] <= _WIDEST_GAP * (known[-1] - known[0])


@lru_cache(maxsize=4096)
def _parts(text: str) -> _Parts:
    text = unicodedata.normalize("NFKC", text).casefold()
    words, numbers, last = [], [], ""
    for found in _TOKEN.finditer(text):
        if (token := found[0])[0].isdecimal():
            decimals = re.sub(r"\d", _NUMBER, re.sub(r"^\d+", "", token))
            joined = last.isascii() and text[found.start() - 1 : found.start()].isalpha()
            numbers.append((_Slot(last, decimals, joined), float(re.sub(r"\D", "", token))))
            token = _NUMBER
        if not unicodedata.category(token[0]).startswith("P"):
            words.append(token)
        last = token
    return _Parts(frozenset(words), frozenset(pairwise(words)), tuple(dict.fromkeys(numbers)))
