"""From a file's bytes to its text."""

import re
import warnings
from pathlib import Path

from coevo_plugins.records.errors import CoevoError

# With other Western code pages among them, short Windows-1252 files are often taken for those.
_GUESSES = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1251", "cp932", "gb18030")


class FileWarning(UserWarning):
    """Something that was guessed about a file, or left out of it."""


def decode(path: Path, raw: bytes, refusal: type[CoevoError], encoding: str | None = None) -> str:
    import chardet

    name = encoding or chardet.detect(raw, include_encodings=_GUESSES, max_bytes=len(raw) or 1)["encoding"] or "utf-8"
    try:
        text = raw.decode(name).replace("\ufeff", "").rstrip("\0\x1a")
    except LookupError:
        raise refusal(f"There is no encoding {name!r}. Try one such as utf-8, cp1250 or shift_jis.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise refusal(f"{path}, line {line}: this is not {name}. Save it as UTF-8.") from None
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise refusal(
            f"{path}, line {line}: this part is in another encoding than the rest, as after >> in Windows PowerShell. "
            "Type it again in an editor, or append with Add-Content -Encoding utf8."
        )
    if not encoding and not name.lower().startswith("utf") and (odd := re.search(r"\w{0,9}[^\x00-\x7f]\S{0,9}", text)):
        advice = "If not so, save it as UTF-8, or pass --encoding where the command has it."
        message = f"{path} was read as {name}, which gives {odd[0]!r}. {advice}"
        warnings.warn(message, FileWarning, stacklevel=2)
    return text
