import pytest

from coevo_plugins import Budget, Policy, Score, Usage
from coevo_plugins.policies.common.grounding import shorten_context
from coevo_plugins.testing import ScriptedModel
from support import Clerk, reasons, teach
from tool_support import Chain

LESSON = {"add": ["Pass the colour along exactly as heard."]}


def reader(seat, corrected=None):
    return ScriptedModel({"Whose mistake": {"seat": seat, "should_have_said": corrected}}, default=LESSON)


def taught(team):
    return [seat.removeprefix("shop/") for seat, briefing in team.briefings.items() if briefing.insights]


@pytest.mark.parametrize("faulty", ["reader", "clerk", "writer"])
@pytest.mark.parametrize("named", [True, False])
async def test_a_comment_reaches_only_the_seat_at_fault_and_the_score_recovers(coevo_engine, faulty, named):
    team, model = Chain(faulty), reader("nobody" if named else faulty)
    evo = coevo_engine(team, model=model)
    episode = await teach(
        evo, "it is red", score=0, comment="Keep the colour.", by="staff", seat=faulty if named else None
    )
    assert (episode.answer, episode.credits, episode.blame.seats) == (
        "garbled",
        {f"shop/{faulty}#1": 0},
        (team.faulty,),
    )
    assert ((await evo.solve("it is blue", type="t")).answer, taught(team)) == ("blue", [faulty])
    assert len(model.calls) == (0 if named else 1)


@pytest.mark.slow
@pytest.mark.parametrize("faulty", ["reader", "writer"])
async def test_the_writer_of_a_rule_sees_the_whole_trace_and_the_instructions_of_the_seat_at_fault(
    coevo_engine, faulty
):
    team, model = Chain(faulty), reader("nobody")
    evo = coevo_engine(team, model=model, policy=Policy(extends="adaptive", budget=Budget(extra_calls=None)))
    for _ in range(7):
        await teach(evo, "it is red", score=0, seat=faulty)
    prompt = model.calls[-1][-1]["content"]
    assert (f"Be the shop/{faulty}." in prompt, "shop/reader said" in prompt, prompt.count("Be the")) == (True, True, 1)
    assert [one.holders for one in evo.insights("lesson")] == [(f"shop/{faulty}#1",)]


async def test_expected_with_a_seat_is_that_seats_own_output(coevo_engine):
    team = Chain("reader")
    evo = coevo_engine(team)
    episode = await teach(evo, "it is red", seat="reader", expected="red")
    assert (episode.score, [(one.holders, one.answer) for one in evo.insights()]) == (0, [(("shop/reader",), "red")])
    assert ((await evo.solve("it is blue", type="t")).answer, taught(team)) == ("blue", ["reader"])


@pytest.mark.parametrize(("faulty", "why"), [("clerk", "confirmed by rehearsal"), ("writer", "gave the answer")])
async def test_a_models_guess_is_checked_by_rehearsal(coevo_engine, faulty, why):
    evo = coevo_engine(Chain(faulty), model=reader("clerk", "the colour is red"))
    episode = await teach(evo, "it is red", expected="red")
    assert (episode.blame.seats, why in episode.blame.reason) == ((f"shop/{faulty}",), True)
    # Told "garbled", the writer must not be taught to say "red".
    assert [one.holders for one in evo.insights("example")] == [("shop/writer",)] * (faulty == "writer")


@pytest.mark.parametrize("reply", ["no idea", {"seat": "a stranger"}, ConnectionError("down")])
async def test_without_a_usable_reading_the_team_shares_the_score(coevo_engine, reply):
    episode = await teach(coevo_engine(Chain("clerk"), model=ScriptedModel(default=reply)), "it is red", score=0)
    assert (episode.blame, list(episode.credits.values())) == (None, [0, 0, 0])


@pytest.mark.parametrize("policy", ["adaptive", Policy(extends="evochamber", profiles=1)])
async def test_under_any_policy_a_named_seat_is_the_only_one_marked(coevo_engine, policy):
    evo = coevo_engine(Chain("clerk"), policy=policy, repeatable=True)
    assert list((await teach(evo, "it is red", score=0, seat="clerk")).credits) == ["shop/clerk#1"]


async def test_revised_feedback_moves_the_blame(coevo_engine):
    evo = coevo_engine(Chain("clerk"))
    episode = await teach(evo, "it is red", score=0, seat="reader")
    await evo.feedback(episode, score=0, seat="clerk")
    await evo.settle()
    assert [(skill.profile, skill.count) for skill in evo.skills()] == [("shop/clerk#1", 1)]
    assert any("about shop/clerk" in line for line in evo.explain(episode).why)


async def test_a_scorers_own_model_calls_leave_the_budget_to_lessons(coevo_engine):
    def scorer(task, answer, expected):
        return Score(value=0, usage=Usage(calls=5))

    evo = coevo_engine({"a": Clerk()}, scorer=scorer, model=ScriptedModel(default=LESSON))
    for n in range(4):
        await teach(evo, f"colour {n}", expected="red")
    assert (len(evo.insights("lesson")), evo.usage()["learning"].calls) == (1, 21)


async def test_a_budget_that_allows_no_lesson_is_given_as_the_reason(coevo_engine):
    evo = coevo_engine({"a": Clerk()}, policy=Policy(extends="adaptive", budget=Budget(extra_calls=0)))
    for n in range(4):
        await teach(evo, f"colour {n}", score=0)
    assert ["budget" in reason for reason in (*reasons(evo, "note"), *evo.status().idle)] == [True, True]


def test_shortened_context_keeps_the_question_and_the_sentence_with_the_answer():
    filler = [" ".join(f"Filler number {n} of passage {p} says little." for n in range(30)) for p in range(5)]
    filler[3] = filler[3].replace("Filler number 15", "The bridge was built by Odile Marchetti. Filler")
    given = {"context": filler, "question": "Who built the bridge?"}
    short = shorten_context(given, 1000, given["question"], {"answer": "Odile Marchetti"})
    assert (len(short["context"]), short["question"], len(str(short)) < 1100) == (5, given["question"], True)
    assert "The bridge was built by Odile Marchetti." in short["context"][3]
