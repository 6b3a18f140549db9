"""From a file's bytes to its text."""

import codecs
import re
from pathlib import Path

from coevo_plugins.records.errors import CoevoError

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(path: Path, raw: bytes, refusal: type[CoevoError]) -> str:
    encoding = next((name for bom, name in _BOMS.items() if raw.startswith(bom)), "utf-8")
    if encoding == "utf-8" and 3 * raw[:200].count(0) > len(raw[:200]):
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    try:
        return raw.decode(encoding).replace("\ufeff", "")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
    # Windows-1252 would garble whatever is good UTF-8, and text in other scripts is all high bytes.
    if encoding == "utf-8" and raw.decode("utf-8", "ignore").isascii() and not re.search(rb"[\x80-\xff]{4}", raw):
        try:
            return raw.decode("cp1252")
        except UnicodeDecodeError:
            pass
    raise refusal(f"{path}, line {line}: this is not UTF-8, UTF-16 or Windows-1252 throughout. Save it as UTF-8.")
