import subprocess
import sys
from pathlib import Path

import pytest

from support import copy_last_example

EXAMPLES = Path(__file__).parents[1] / "examples"


def reply(messages):
    if "APPROVE" in messages[0]["content"]:
        return "APPROVE"
    said = copy_last_example(messages)
    return f"<desk>\n{said}\n</desk>" if said == "no idea" and "<desk>" in str(messages) else said


@pytest.mark.parametrize("name", ["autogen_team.py", "dspy_program.py"])
def test_an_example_learns_and_is_the_plain_script_but_for_a_few_lines(name, server, tmp_path):
    def right(lines):
        (tmp_path / name).write_text("".join(lines))
        out = subprocess.check_output([sys.executable, name, "m", server.url], cwd=tmp_path, text=True)
        return [line.split(": ")[1].startswith(line.split()[-1][:-1]) for line in out.splitlines()]

    server.reply = reply
    lines = (EXAMPLES / name).read_text().splitlines(keepends=True)
    plain = [line for line in lines if "  # coevo" not in line]
    assert len(lines) - len(plain) == 4
    assert right(plain) == [False] * 4
    assert right(lines) == [False, False, True, True]
