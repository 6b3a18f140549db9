"""A team on the steps of a `ReAct`, and a rule for an early stage of a program."""

import re

import dspy
import pytest
from dspy import lm15

from chat_support import Votes
from coevo_plugins import Budget, Policy
from dspy_support import rate, scripted, wanted


def clerk(request):
    if "Refund it" not in request.messages[-1].text:
        return [lm15.ToolCallPart(id="c2", name="submit", input={"answer": "done"})]
    order = "right" if "Be careful" in request.system else "wrong"
    return [lm15.ToolCallPart(id="c1", name="refund", input={"order": order})]


@pytest.mark.parametrize("awaited", [False, True])
async def test_a_team_settles_each_step_of_a_react_and_its_tool_runs_once(wrap, awaited):
    runs = []

    def refund(order: str) -> str:
        """Pays an order back."""
        runs.append(order)
        return "paid"

    lm = scripted(clerk, native=True)
    prompts = ("Be quick.", "Be careful.", "Be careful. Very.")
    members = [dspy.ReAct(dspy.Signature("question -> answer", prompt), [refund]) for prompt in prompts]
    program = wrap(members, plugins=[Votes()], policy=Policy(extends="adaptive", budget=Budget(extra_calls=None)))
    with dspy.context(lm=lm):
        result = await program.acall(question="Refund it") if awaited else program(question="Refund it")
    (episode,) = program.evolution.episodes()

    assert (result.answer, runs, len(lm.engine.requests)) == ("done", ["right"], 6)
    assert (episode.usage.calls, episode.runs[0].usage.calls) == (6, 2)
    assert [(one.arguments, one.result) for one in episode.attempts[0].tool_calls] == [({"order": "right"}, "paid")]


@pytest.mark.slow
def test_a_right_rule_for_an_early_stage_passes_its_test(wrap, engine):
    rule = "Name the archive in every query."

    def reply(request):
        said = request.messages[-1].text
        if wanted(request) == ["query"]:
            return {"query": "archive " * (rule in request.system) + re.search(r"box \d+", said)[0]}
        return {"answer": ["unknown", *re.findall(r"shelf\d+", said)][-1]}

    class Finder(dspy.Module):
        def __init__(self):
            self.ask, self.tell = dspy.Predict("question -> query"), dspy.Predict("question, passage -> answer")

        def forward(self, question):
            query = self.ask(question=question).query
            box = int(query.split()[-1])
            found = "archive" in query or box % 4 == 0
            return self.tell(question=question, passage=f"It is on shelf{box}." if found else "Nothing was found.")

    engine.reply = reply
    program = wrap(Finder(), repeatable=True, model=lambda messages: f'{{"add": ["{rule}"]}}')
    scores = [rate(program, f"Where is box {at}?", expected=f"shelf{at}").score for at in range(60)]

    assert [(one.text, one.status) for one in program.evolution.insights("lesson")] == [(rule, "proven")]
    assert scores[-8:] == [1] * 8
