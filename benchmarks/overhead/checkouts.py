"""Running one script under this checkout of the library and under another, each in a process of its own."""

import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[2]


def find(other: str, folder: Path) -> Path:
    """`other` is the path of a checkout, or a git revision, which is unpacked in the folder."""
    if Path(other, "coevo_plugins").is_dir():
        return Path(other).resolve()
    archive = folder / "other.tar"
    if subprocess.run(["git", "-C", _ROOT, "archive", "-o", archive.resolve(), "--", other], check=False).returncode:
        raise SystemExit(f"{other} is neither a checkout of this repository nor one of its git revisions.")
    with tarfile.open(archive) as files:
        files.extractall(folder / "other", filter="data")
    return (folder / "other").resolve()


@contextmanager
def side_by_side(script: str, other: Path, arguments: Callable[[int], Sequence[object]]) -> Iterator[Any]:
    """Yields `ask(side, request)`, where side 0 is ours. The script reads a line of JSON, and prints one in reply."""
    with ExitStack() as stack:
        workers: list[Any] = []
        for side, root in enumerate((_ROOT, other)):
            env = os.environ | {"PYTHONPATH": os.pathsep.join((str(root), str(root / "integrations")))}
            command = [sys.executable, "-P", script, *map(str, arguments(side))]
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            workers.append(stack.enter_context(subprocess.Popen(command, env=env, **pipes)))

        def ask(side: int, request: object) -> Any:
            print(json.dumps(request), file=workers[side].stdin, flush=True)
            return json.loads(workers[side].stdout.readline())

        yield ask
