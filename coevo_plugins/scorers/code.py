"""Running model-written code against its tests. The limits stop accidents; they are not a security boundary."""

import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from coevo_plugins.records.errors import SetupError

WARNING = (
    "The code scorer runs model-written code on this machine, with your permissions. "
    "Its time and memory limits are not a security boundary: use a container for code that you don't trust."
)
SECONDS = 10.0
MEMORY_BYTES = 1 << 30

_FENCE = re.compile(r"```[^\n`]*\n(.*?)(?:```|\Z)", re.S)
_RUNNER = Path(__file__).with_name("code_runner.py")


def passes(task: str, answer: str, tests: str) -> bool:
    """Only a secret that is written back after the last test counts, so no exit code or file can pass for that."""
    if os.name != "posix":
        raise SetupError("The code scorer needs a POSIX system, for its limits.")
    secret = secrets.token_hex()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as verdict,
    ):
        process = subprocess.Popen(
            [sys.executable, "-I", str(_RUNNER), str(MEMORY_BYTES), str(verdict.fileno())],
            cwd=folder,
            env={},  # no keys
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[verdict.fileno()],
            start_new_session=True,
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(json.dumps([_program(task, answer), tests, secret]).encode(), SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        verdict.seek(0)
        return secret.encode() in verdict.read()


def _program(task: str, answer: str) -> str:
    """Where the task is itself code it comes first, for its imports, its helpers, and an answer that is just a body."""
    blocks = _FENCE.findall(answer) or [answer]
    written = next((block for block in blocks if "def " in block), blocks[0])
    try:
        compile(task, "task", "exec")
    except (SyntaxError, ValueError):
        return str(written)
    return f"{task}\n{written}" if "def " in task else str(written)
