"""A large body of real English that every machine has: sentences from the installed packages' comments and docs."""

import random
import re
import sysconfig
from pathlib import Path

import numpy as np

from coevo_plugins.memory.embedder import Vectors, resolve_embedder

_SENTENCE = re.compile(r"^\s+(?:# )?([A-Za-z][a-z]*(?: [\w,'()`-]+){5,18})[.:,]?$", re.M)
_CODE = ("if ", "for ", "return ", "from ", "assert ", "elif ", "raise ", "while ", "with ", "def ", "import ")


def embedded(count: int, cache: Path) -> tuple[list[str], Vectors]:
    """Distinct sentences with their vectors, which take minutes to make and so are kept."""
    if not cache.exists():
        texts = _sentences(count)
        order = np.argsort([len(text) for text in texts])  # a batch is padded to its longest
        parts = [resolve_embedder(None).embed([texts[at] for at in part]) for part in np.array_split(order, 200)]
        cache.parent.mkdir(parents=True, exist_ok=True)
        np.savez(cache, texts=np.array(texts), vectors=np.concatenate(parts)[np.argsort(order)])
    with np.load(cache) as kept:
        return kept["texts"].tolist(), kept["vectors"]


def _sentences(count: int) -> list[str]:
    found: dict[str, None] = {}
    for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py")):
        found |= dict.fromkeys(_SENTENCE.findall(path.read_text(encoding="utf-8", errors="replace")))
    prose = [text for text in found if not text.startswith(_CODE)]
    if len(prose) < count:
        raise SystemExit(f"The installed packages hold {len(prose)} sentences, and this needs {count}.")
    return random.Random(0).sample(prose, count)
