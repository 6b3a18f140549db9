import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from coevo_plugins import Briefing, Budget, Insight, Policy, SetupError, cli, hookimpl, policies
from coevo_plugins.policies.experimental.practice import roles
from coevo_plugins.prompts import LESSONS_HEADING, built_in, problem_with, render
from coevo_plugins.records.profile import ROLE, profile_id
from support import Clerk, teach

LOOKS_LIKE_A_TEMPLATE = r"{{ 7 * 7 }} {{ task }} {% if %} {# x #} <b> & \1 {old}"


@pytest.mark.parametrize("name", built_in())
def test_a_built_in_prompt_is_the_same_through_jinja_and_its_values_stay_text(name):
    template = built_in()[name]
    file = (Path(policies.__file__).parents[1] / "prompts" / "templates" / f"{name}.jinja").read_text()
    values = {variable: f"{variable} {LOOKS_LIKE_A_TEMPLATE}" for variable in template.variables}
    text = render(name, values)
    assert text
    assert all(value in text for value in values.values())
    assert render(name, values, template.text) == render(name, values, file) == text
    assert problem_with(name, file) is None


def test_every_template_is_used():
    source = "".join(path.read_text() for path in Path(policies.__file__).parents[1].rglob("*.py"))
    named = set(re.findall(r"""["'](\w+)["']""", source))
    assert {
        name for name in built_in() if not {name, name.removeprefix("tacomas_").removeprefix("judge_")} & named
    } == set()


async def test_an_override_is_what_the_model_is_sent(coevo_engine, coevo_model):
    prompts = {"codream": "{% if not successes %}Une règle :{% endif %} {{ failures }}"}
    policy = Policy(
        extends="adaptive", prompts=prompts, budget=Budget(extra_calls=None), settings={"codream": {"cluster": 1}}
    )
    await teach(coevo_engine({"a": Clerk()}, policy=policy), "refund {{ 7 * 7 }}", score=0)
    assert coevo_model.calls[0][-1]["content"].startswith('Une règle : (1) Task: "refund {{ 7 * 7 }}"')


@pytest.mark.parametrize(
    ("prompts", "start"),
    [
        ({}, "House rules. Follow them. Where two disagree, the earlier one wins:\n"),
        ({LESSONS_HEADING: "House rules:"}, "House rules:\n"),
        ({LESSONS_HEADING: ""}, ""),
    ],
)
async def test_the_heading_over_lessons_reaches_the_agent(coevo_engine, prompts, start):
    class Teaches:
        @hookimpl
        def coevo_brief(self):
            return Briefing(lessons=[Insight(text="Be brief.")])

    evo = coevo_engine({"a": (clerk := Clerk())}, policy=Policy(plugins=(Teaches(),), prompts=prompts))
    await evo.solve("refund")
    assert clerk.briefing.system() == f"{start}1. Be brief."


async def test_tacomas_gives_its_nodes_the_overridden_roles(coevo_engine):
    policy = Policy(
        extends="tacomas-paper", prompts={"tacomas_reflector": "Sum up."}, settings={"tacomas": {"rounds": 1}}
    )
    await coevo_engine({"a": (clerk := Clerk())}, policy=policy, repeatable=True).solve("refund")
    assert "Your role in a team: Sum up." in clerk.briefing.system()


def test_prompts_in_toml_are_merged_through_extends(coevo_engine, tmp_path):
    base, top = tmp_path / "base.toml", tmp_path / "top.toml"
    base.write_text('extends = "adaptive"\n[prompts]\nworked_rule = "base"\ndebate = "base {{ others }}"')
    top.write_text(f"extends = '{base}'\n[prompts]\nworked_rule = 'top'")
    policy = coevo_engine({"a": Clerk()}, policy=top).policy
    assert (policy.prompt("worked_rule", rule=""), policy.prompt("debate", others=1)) == ("top", "base 1")


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ({"codreem": "x"}, "no prompt 'codreem'. Did you mean 'codream'"),
        ({"codream": "a\n{{ failures"}, "'codream' has a Jinja syntax error on line 2"),
        ({"codream": "{{ failures | shout }}"}, "syntax error.*shout"),
        (
            {"codream": "{% if not failures %}{{ task }}{% endif %}"},
            "'task'.*It is given: setting, failures, successes, rejected, who",
        ),
        ({"codream": "{{ failures.text }}"}, "Every variable is a string"),
        ({"codream": "{% include 'judge' %}"}, "another template"),
    ],
)
def test_a_bad_override_is_refused_when_the_evolution_is_made(evolve, prompts, message):
    with pytest.raises(SetupError, match=message):
        evolve(policy=Policy(extends="adaptive", prompts=prompts))


def test_rendering_needs_a_known_name_and_every_value():
    with pytest.raises(ValueError, match="no prompt 'nothing'"):
        Policy().prompt("nothing")
    with pytest.raises(ValueError, match="needs a value for: tasks"):
        Policy().prompt("worked_facts", questions="x", count=1)


@pytest.mark.slow
def test_serving_without_overrides_does_not_import_jinja():
    program = """
import asyncio, sys
from coevo_plugins import Evolution
from coevo_plugins.testing import ScriptedModel, bag_of_words
options = dict(policy="tacomas-paper", store=":memory:", model=ScriptedModel(), embedder=bag_of_words)
evo = Evolution({"a": lambda task, briefing: briefing.system()}, repeatable=True, **options)
assert "Your role" in asyncio.run(evo.solve("refund")).answer
evo.close()
assert "jinja2" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_the_command_lists_the_prompts_and_prints_one():
    listed, one, unknown = (CliRunner().invoke(cli.build(), ["prompts", *a]) for a in ([], ["worked_rule"], ["blam"]))
    assert "codream(setting, failures, successes, rejected, who, most, next)\n    Asks for a few edits" in listed.output
    assert one.output.startswith("So: {{ rule }}\n")
    assert "Did you mean 'blame'?" in str(unknown.exception)


def test_practice_reads_the_judges_record_under_the_id_that_the_engine_gives_it():
    assert profile_id(ROLE + "judge") == roles._JUDGE_PROFILE
