"""Readable names for discovered types."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

_UNSPACED = re.compile(r"([\u0e00-\u0eff\u3040-\u9fff]+)")  # Thai, Lao, Japanese and Chinese
_LEAD = 3  # times as common as in any other type, which a greeting or an article is not


def readable(samples: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Each type's name, with up to three words that set its tasks apart from every other type's."""
    counts = {
        type: Counter(word for text in texts for word in dict.fromkeys(_words(text[:500])))
        for type, texts in samples.items()
        if texts
    }
    names = {}
    for type, own in counts.items():
        rest = {name: len(samples[name]) for name in counts if name != type}
        leads = {}
        for word, count in own.items():
            # A few tasks without a word don't show that it is rare.
            elsewhere = max([1 / (sum(rest.values()) + 1), *(counts[name][word] / size for name, size in rest.items())])
            if count > 1 and (share := count / len(samples[type])) >= _LEAD * elsewhere:
                leads[word] = share - elsewhere, len(word)
        best = sorted(leads, key=leads.__getitem__, reverse=True)[:3]
        names[type] = f"{', '.join(best)} ({type})" if best else type
    return names


def _words(text: str) -> Iterator[str]:
    """In a script without spaces, each pair of characters stands for a word."""
    letters = "".join(one if unicodedata.category(one)[0] in "LM" else " " for one in text.casefold())
    for run in _UNSPACED.sub(r" \1 ", letters).split():
        yield from (run[at : at + 2] for at in range(len(run) - 1)) if _UNSPACED.match(run) else [run]
