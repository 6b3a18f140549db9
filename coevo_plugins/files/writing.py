"""Writing exports and reports."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from coevo_plugins.records.base import new_id
from coevo_plugins.records.errors import SetupError


def write_file(path: str | os.PathLike[str], text: str | Iterable[str], store: str) -> None:
    """An earlier file stays as it was until the new one is whole."""
    if (target := Path(path).resolve()) == Path(store).resolve():
        raise SetupError(f"{path} is the store itself. Choose another file to write.")
    try:
        if not target.is_file():
            return _write(Path(path), text)
        partial = target.with_name(f".{target.name}.{new_id()}")
        try:
            partial.touch()
            shutil.copymode(target, partial)
            _write(partial, text)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror}.") from None


def _write(path: Path, text: str | Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.writelines([text] if isinstance(text, str) else text)
