import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]


@pytest.fixture
def script():
    """Runs code in a process of its own, and returns the lines that it printed."""
    head = (
        "import os, sys\nfrom coevo_plugins import *\nfrom coevo_plugins.testing import *\nfrom support import *\n"
        "store = sys.argv[1]\n"
    )

    def run(code, store):
        command = [sys.executable, "-c", head + textwrap.dedent(code), str(store)]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join((str(TESTS), str(TESTS.parent)))}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run
