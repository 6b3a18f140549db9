import re
from itertools import chain, repeat

import pytest

from coevo_plugins import Attempt, Outcome, Seat, Setup, TraceStep, Usage, write_report
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.testing import ScriptedModel
from rule_support import COLOUR, FREE, HEAVY, parcel, small, work, writer
from support import reasons, teach

EDIT = "edit the rules"
SECRET = "Amounts in pounds are converted to euros first."


def both_rules(messages):
    tasks = re.findall(r'^\((\d+)\) Task: "(.*)"', messages[-1]["content"], re.M)

    def first(words):
        return next((int(at) for at, task in tasks if words in task), None)

    return {
        "add": [{"rule": COLOUR, "task": first("red parcel")}, {"rule": HEAVY, "task": first("heavy")}],
        "order": [2, 1],
    }


@pytest.mark.slow
async def test_edits_are_tested_with_their_worked_examples_and_tried_as_one(coevo_engine):
    model = writer(**{EDIT: both_rules})
    evo = coevo_engine(ModelAgent("a", small, small), model=model, policy=FREE)
    episodes = await work(evo, range(60), comments=False)
    (book,) = evo.rulebooks()
    assert ([one.text for one in book.rules], bool(book.worked_examples)) == ([HEAVY, COLOUR], True)
    rules = {one.id for one in book.rules}
    assert {len(rules.intersection(one.attempts[0].insights)) for one in episodes} == {0, 2}
    assert sum(one.score for one in episodes[20:]) >= 32
    assert sum(EDIT in call[-1]["content"] for call in model.calls) == 1


@pytest.mark.slow
async def test_rejected_edits_are_shown_to_the_next_try_and_status_says_when_they_keep_failing(coevo_engine):
    ideas = iter(
        ["Send parcels on Mondays.", "Wrap parcels in paper.", "Weigh parcels twice.", "Label parcels in ink."]
    )
    model = ScriptedModel({EDIT: lambda messages: {"add": [next(ideas)]}})
    evo = coevo_engine(ModelAgent("a", small, small), model=model, policy=FREE)
    failures = [number for number in range(40) if parcel(number)[2]]
    await work(evo, failures[:13], comments=False)
    assert evo.status().warnings == []
    await work(evo, failures[13:], comments=False)
    assert (evo.insights("lesson"), [one.data["outcome"] for one in evo.events("verdict")]) == ([], ["reject"] * 3)
    assert 'didn\'t help, so find others:\n"Wrap parcels in paper."\n"Send' in model.calls[-1][-1]["content"]
    assert "The last 3 edits" in evo.status().warnings[0]


@pytest.mark.slow
async def test_a_model_can_change_or_remove_its_own_rule_and_no_persons(coevo_engine):
    def agent(task, briefing):
        texts = [one.text for one in briefing.lessons]
        return "right" if (SECRET in texts) != ("late" in task.text) else "wrong"

    replies = chain([{"add": [SECRET]}], repeat({"remove": [1, 2]}))
    policy = FREE.model_copy(update={"without": (*FREE.without, "examples", "tuning")})
    evo = coevo_engine(
        {"a": agent}, model=ScriptedModel({EDIT: lambda _: next(replies)}), policy=policy, repeatable=True
    )
    await teach(evo, "task", rule="Always sign your name.")
    for number in range(24):
        await teach(evo, f"early {number}", expected="right")
    assert [one.text for one in evo.insights("lesson")] == ["Always sign your name.", SECRET]
    for number in range(30):
        await teach(evo, f"late {number}", expected="right")
    assert [one.text for one in evo.insights("lesson")] == ["Always sign your name."]
    assert evo.insights("lesson", status="retired")[0].text == SECRET


class Member:
    """Right only if its own instructions or a lesson hold the secret."""

    native, repeatable = False, True

    def __init__(self, name, instructions, tools=False):
        self.seats = [Seat(name=name, description=instructions, tools=tools)]

    def run(self, call):
        (seat,) = self.seats
        answer = "right" if SECRET in call.briefings[seat.name].system(seat.description) else "wrong"
        trace, setup = [TraceStep(input=call.task.text, output=answer)], Setup(instructions=seat.description)
        return Outcome(answer, [Attempt(agent=seat.name, answer=answer, trace=trace, setup=setup)], Usage(calls=1))

    def model(self, episode, seat):
        return None


@pytest.mark.slow
async def test_the_strong_agents_instructions_reach_those_who_failed_from_thumbs_alone(coevo_engine, tmp_path):
    model = ScriptedModel({SECRET: {"add": [SECRET]}}, default={"add": []})
    pool = [Member("strong", f"Add it up. {SECRET}"), Member("weak", "Add it up."), Member("slow", "Total it.")]
    evo = coevo_engine(
        pool,
        model=model,
        policy=FREE.model_copy(
            update={"without": (*FREE.without, "escalation"), "settings": {"codream": {"cluster": 2}}}
        ),
    )
    for number in range(40):
        episode = await evo.solve(f"sum {number}", type="t")
        await evo.feedback(episode, score=episode.answer == "right")
        await evo.settle()
    (rule,) = evo.insights("lesson")
    assert (rule.text, rule.origin.profile, set(rule.holders)) == (SECRET, "strong#1", {"weak#1", "slow#1"})
    write_report(evo, tmp_path / "r.html")
    assert "<td>strong#1</td><td>weak#1</td><td>1</td>" in (tmp_path / "r.html").read_text()


@pytest.mark.slow
async def test_a_rule_from_a_lone_agents_failures_names_no_teacher(coevo_engine):
    evo = coevo_engine(Member("weak", "Add it up."), model=ScriptedModel(default={"add": [SECRET]}), policy=FREE)
    for number in range(8):
        await teach(evo, f"sum {number}", expected="right")
    assert [one.origin.profile for one in evo.insights("lesson")] == [None]


@pytest.mark.slow
@pytest.mark.parametrize("needless", ["amounts in pounds  stay in pounds.", "Amounts in pounds never stay in pounds."])
async def test_a_models_rule_like_a_staff_rule_is_dropped_and_the_rest_of_its_edit_is_tested(coevo_engine, needless):
    staff = "Amounts in pounds stay in pounds."
    evo = coevo_engine(
        Member("weak", "Add it up."), model=ScriptedModel({EDIT: {"add": [needless, SECRET]}}), policy=FREE
    )
    await teach(evo, "sum", score=0, rule=staff)
    for number in range(8):
        await teach(evo, f"sum {number}", expected="right")
    assert ([one.text for one in evo.insights("lesson")], len(reasons(evo, "insight_rejected"))) == ([staff, SECRET], 1)
