"""Running model-written code against its tests. The limits stop accidents; they are not a security boundary."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from coevo_plugins.files.header import StreamError

WARNING = (
    "The code scorer runs model-written code on this machine, with your permissions. "
    "Its time and memory limits are not a security boundary: use a container for code that you don't trust."
)
SECONDS = 10.0
MEMORY_BYTES = 1 << 30

_FENCE = re.compile(r"```[^\n`]*\n(.*?)(?:```|\Z)", re.S)
# Leaving a mark at the end means that an answer can't pass by exiting early.
_RUNNER = """
import os, resource, runpy, sys
for limit, most in ((resource.RLIMIT_AS, int(sys.argv[1])), (resource.RLIMIT_FSIZE, 1 << 26)):
    try:
        resource.setrlimit(limit, (most, most))
    except (ValueError, OSError):
        pass
mark = os.path.abspath("passed")
runpy.run_path("program.py", run_name="answer")
open(mark, "w").close()
"""


def passes(task: str, answer: str, tests: str) -> bool:
    if os.name != "posix":
        raise StreamError("The code scorer needs a POSIX system, for its limits.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "program.py").write_text(f"{_program(task, answer)}\n\n{tests}\n", "utf-8", "replace")
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", _RUNNER, str(MEMORY_BYTES)],
            cwd=folder,
            env={},  # no keys
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return Path(folder, "passed").exists()


def _program(task: str, answer: str) -> str:
    """Where the task is itself code it comes first, for its imports, its helpers, and an answer that is just a body."""
    blocks = _FENCE.findall(answer) or [answer]
    written = next((block for block in blocks if "def " in block), blocks[0])
    try:
        compile(task, "task", "exec")
    except (SyntaxError, ValueError):
        return str(written)
    return f"{task}\n{written}" if "def " in task else str(written)
