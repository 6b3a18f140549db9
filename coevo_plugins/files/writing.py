"""Writing exports and reports, which only their owner may read."""

import os
import stat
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
            _write(partial, text)
            # A file that a person has opened to one group stays so. One that is open to everyone doesn't.
            mode = stat.S_IMODE((old := target.stat()).st_mode)
            for_group = not mode & stat.S_IRWXO and old.st_gid == partial.stat().st_gid
            partial.chmod(mode if for_group else mode & 0o600)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"Can't write {path}: {error.strerror}.") from None


def _write(path: Path, text: str | Iterable[str]) -> None:
    def private(name: str, flags: int) -> int:
        return os.open(name, flags, 0o600)

    with open(path, "w", encoding="utf-8", errors="replace", newline="", opener=private) as file:
        file.writelines([text] if isinstance(text, str) else text)
