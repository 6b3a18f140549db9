import json
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from support import Raw, copy_last_example

EXAMPLES = Path(__file__).parents[1] / "examples"


def copy_last_call(messages):
    """Calls the tool of the nearest example if that shares the complaint's key word, and otherwise refunds."""
    task, name = messages[-1]["content"], "refund"
    for asked, replied in pairwise(messages):
        if replied.get("tool_calls") and any(word in task and word in asked["content"] for word in ("broken", "late")):
            name = replied["tool_calls"][0]["function"]["name"]
    function = {"name": name, "arguments": json.dumps({"order": task[-4:-1]})}
    said = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": function}]}
    choices = [{"index": 0, "message": said, "finish_reason": "tool_calls"}]
    return Raw(
        200, json.dumps({"id": task, "created": 0, "model": "m", "object": "chat.completion", "choices": choices})
    )


def search_or_read(messages):
    """Searches in the words of the nearest example about the same thing, or else of the question. It reads well."""
    asked = messages[-1]["content"]
    if "<passages>" in asked:
        found = re.search(r"Use form (\w+)", asked)
        return f"<form>\n{found[1] if found else 'unknown'}\n</form>"
    said = "<query>\n{}\n</query>".format(re.search(r"<question>\n(.*)", asked)[1])
    for shown, replied in pairwise(messages[1:]):
        if replied["role"] == "assistant" and any(w in asked and w in shown["content"] for w in ("holiday", "laptop")):
            said = replied["content"]
    return said


def reply(messages):
    if "staff handbook" in messages[0]["content"]:
        return search_or_read(messages)
    if messages[0]["content"].startswith("Settle the complaint"):
        return "Settled." if messages[-1]["role"] == "tool" else copy_last_call(messages)
    if "APPROVE" in messages[0]["content"]:
        return "APPROVE"
    said = copy_last_example(messages)
    return f"<desk>\n{said}\n</desk>" if said == "no idea" and "<desk>" in str(messages) else said


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "agent_framework_agent.py",
        "autogen_team.py",
        "autogen_tools.py",
        "dspy_program.py",
        "dspy_retrieval.py",
        "langchain_agent.py",
    ],
)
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
