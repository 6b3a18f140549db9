"""Runs the newcomer's guide as it is written, against a scripted model."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
import uvicorn

BLOCKS = re.findall(
    r"^```(\w+)\n(.*?)^```", (Path(__file__).parents[2] / "docs/first-week.md").read_text(), re.S | re.M
)


def model(messages):
    """As the selector it follows the nearest route that it is shown, and is otherwise wrong."""
    text = "\n".join(one["content"] for one in messages)
    return [*re.findall(r'^- ".*": (\w+)$', text, re.M), "returns"][0] if "select the next role" in text else "Sorry."


@pytest.mark.slow
def test_the_guide(coevo, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.reply, visited = model, []
    for name, value in {"OPENAI_API_KEY": "x", "OPENAI_BASE_URL": server.url}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(uvicorn.Server, "run", lambda self, sockets: visited.append(self.config.app))
    for language, name in (("python", "shop.py"), ("json", "golden.jsonl")):
        Path(name).write_text(next(text for own, text in BLOCKS if own == language))

    def run(line):
        words = shlex.split(line)
        sys.modules.pop("shop", None)
        with monkeypatch.context() as patch:
            if "=" in words[0]:
                patch.setenv(*words.pop(0).split("="))
            if words[0] == "coevo":
                return coevo(*words[1:])[:2]
            patch.setattr(sys, "argv", words[1:])
            runpy.run_path(words[1], run_name="__main__")["team"].evolution.close()
            return 0, ""

    commands = [line for own, text in BLOCKS if own == "sh" for line in text.splitlines()]
    results = {line: run(line) for line in commands}
    assert [line for line, (status, _) in results.items() if status] == []
    said = "\n".join(out for _, out in results.values())
    assert ("/?token=" in said, len(visited), said.count("Passed: the score is 1,")) == (True, 1, 2)
    assert "+ rule: Refunds over 200 go to a manager." in results["coevo promote staging.db live.db"][1]
    assert run(next(line for line in commands if "--store live.db --min" in line))[0] == 1  # it has been rolled back
