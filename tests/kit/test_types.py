"""What a user's editor and type checker see."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

PROGRAM = """
from typing import assert_type

import dspy
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import TaskResult
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_core.models import ChatCompletionClient

import coevo_dspy
from coevo_autogen import EvolvingAgent, EvolvingTeam, coevolve
from coevo_plugins import Evolution


async def main(agent: AssistantAgent, chat: RoundRobinGroupChat, client: ChatCompletionClient) -> None:
    team = assert_type(coevolve(chat, store="a.db", team_size=2, model=client), EvolvingTeam)
    assert_type(coevolve(agent, evolution=team.evolution, version=2), EvolvingAgent)
    assert_type(coevolve([agent, agent], store="a.db", model={"judge": client}), EvolvingAgent)
    await team.feedback(assert_type(await team.run(task="q"), TaskResult), score=1, scope="acme")
    program = assert_type(coevo_dspy.coevolve(dspy.Predict("q -> a"), store="a.db"), coevo_dspy.EvolvingProgram)
    program.feedback(program(q="q"), expected="a", scope=7)
    assert_type(program.evolution, Evolution)

    coevolve(chat, store="a.db", team_sise=2)  # wrong
    coevolve(agent, stor="a.db")  # wrong
    coevolve(agent, store="a.db", learning="never")  # wrong
    coevo_dspy.coevolve(program, store="a.db", metrc=print)  # wrong
    coevo_dspy.CoEvolve(polcy="none")  # wrong
    Evolution(store="a.db", polcy="none")  # wrong
    await team.feedback("id", scor=1)  # wrong
    program.feedback("id", score="good")  # wrong
"""

# Following only the packages that matter here keeps a run with no cache short.
CONFIG = """
[mypy]
strict = True
[mypy-coevo_plugins.*,coevo_autogen.*,coevo_dspy.*,autogen_agentchat.*,autogen_core.*]
ignore_errors = True
[mypy-{skipped}]
follow_imports = skip
follow_imports_for_stubs = True
ignore_missing_imports = True
"""
SKIPPED = "PIL alembic dspy faiss google jinja2 numpy openai opentelemetry rich scipy sentence_transformers sqlalchemy"


@pytest.mark.slow
def test_mypy_accepts_a_good_program_and_flags_each_mistake(tmp_path):
    skipped = ",".join(f"{name}.*" for name in (*SKIPPED.split(), "torch", "transformers", "typer", "huggingface_hub"))
    (tmp_path / "mypy.ini").write_text(CONFIG.format(skipped=skipped))
    (tmp_path / "user.py").write_text(PROGRAM)
    env = os.environ | {"MYPYPATH": f"{ROOT}{os.pathsep}{ROOT / 'integrations'}", "PYTHONPATH": ""}
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "user.py"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    flagged = {int(number) for number in re.findall(r"^user.py:(\d+): error", done.stdout, re.M)}
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, done.stdout + done.stderr
