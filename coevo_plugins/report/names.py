"""Readable names for discovered types."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from math import log

_COMMON_WORDS = """
about after again all also and any are been but can could did does for from get give had has have her here him his how
into its just know let like many may much need not now off one our out please say should some tell than that the their
them then there these they this too use want was were what when where which who why will with would you your
"""
_COMMON = set(_COMMON_WORDS.split())


def readable(samples: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Each type's name, with the three words that most set its tasks apart from the other types'."""
    counts = {
        type: Counter(
            word for text in texts for word in dict.fromkeys(re.findall(r"[^\W\d_]{3,}", text[:500].casefold()))
        )
        for type, texts in samples.items()
    }
    spread = Counter(word for own in counts.values() for word in own)
    names = {}
    for type, own in counts.items():
        weights = {word: n * log(1 + len(counts) / spread[word]) for word, n in own.items() if word not in _COMMON}
        best = sorted(weights, key=weights.__getitem__, reverse=True)[:3]
        names[type] = f"{', '.join(best)} ({type})" if best else type
    return names
