"""Programs of several predictors: retrieval, blame, metrics, typed values and conversations."""

import re
from datetime import date
from typing import Literal

import dspy
import pytest
from pydantic import BaseModel, Field

from coevo_plugins import FeedbackError, Policy, tagged
from coevo_plugins.testing import ScriptedModel
from dspy_support import TwoStep, parrot, rate, turns, wanted
from support import Changes, lesson

RULE = "Keep the product code exactly."
SEATS = {"query": "Rag/search", "notes": "Rag/digest", "answer": "Rag/respond"}


class Rag(dspy.Module):
    def __init__(self):
        self.search = dspy.Predict("question -> query")
        self.digest = dspy.Predict("question, passages: list[str] -> notes")
        self.respond = dspy.Predict("question, notes -> answer")
        self.searches = []

    def forward(self, question):
        self.searches.append(query := self.search(question=question).query)
        passages = [f"Item {query} is kept in bay{query[1:]}."] if query[1:].isdigit() else ["No documents."]
        return self.respond(question=question, notes=self.digest(question=question, passages=passages).notes)


def faulty(broken):
    """Each step passes on what it should, but for one, which does so only once it has the rule."""

    def reply(request):
        (name,), given = wanted(request), " ".join(turns(request)[-1])
        found = re.search(r"k\d+" if name == "query" else r"bay\d+", given)
        return {name: found[0] if found and (name != broken or RULE in request.system) else "nothing"}

    return reply


@pytest.mark.slow
@pytest.mark.parametrize("broken", SEATS)
def test_what_is_learned_reaches_only_the_predictor_at_fault_and_the_score_recovers(wrap, engine, broken):
    engine.reply, model = faulty(broken), ScriptedModel(default={"add": [{"rule": RULE}]})
    policy = Policy(extends="adaptive", budget={"extra_calls": None})
    program = wrap(Rag(), model=model, policy=policy, seed=0)
    with tagged(type="t"):
        episodes = [rate(program, f"Where is k{n}?", expected=f"bay{n}") for n in range(10, 20)]
    failures = [one for one in episodes if one.score == 0]
    (learned,) = program.evolution.insights("lesson")
    shown = [one.score for one in episodes if any(learned.id in attempt.insights for attempt in one.attempts)]
    assert (episodes[0].score, set(shown)) == (0, {1})
    assert {one.blame.seats for one in failures} == {(SEATS[broken],)}
    assert {profile for one in failures for profile, credit in one.credits.items() if credit < 1} == {
        f"{SEATS[broken]}#1"
    }
    assert {holder.partition("#")[0] for holder in learned.holders} == {SEATS[broken]}
    assert {name for one in engine.requests if RULE in one.system for name in wanted(one)} == {broken}
    assert len(program.searches) == 10
    assert not [one for one in program.evolution.insights("example") if re.search("nothing|No doc", one.task)]
    prompt = model.calls[-1][-1]["content"]
    assert f'At fault: "{SEATS[broken]}' in prompt
    assert "teammate" not in prompt
    tasks = re.findall(r"Task: (.*)", prompt)
    assert len(tasks) == len(set(tasks)) == 3


@pytest.mark.parametrize("given", [{"expected": {"query": "k7"}}, {"expected": "k7", "seat": "search"}])
def test_an_intermediate_field_corrects_its_predictor_alone(wrap, engine, given):
    engine.reply = faulty("query")
    program = wrap(Rag())
    assert rate(program, "Where is k7?", **given).credits == {"Rag/search#1": 0}
    assert [(one.holders, one.output) for one in program.evolution.insights()] == [(("Rag/search",), {"query": "k7"})]
    prediction = program(question="q")
    for bad, message in [
        ({"expected": {"passages": []}}, "are: answer, query, notes"),
        ({"expected": {"answer": "a"}, "seat": "search"}, "are: query"),
        ({"expected": "a", "seat": "serch"}, "Choose from: Rag/search"),
    ]:
        with pytest.raises(FeedbackError, match=message):
            program.feedback(prediction, **bad)


def test_a_bare_value_for_a_seat_whose_field_is_renamed_is_scored_as_that_field(wrap, engine):
    engine.reply = lambda request: {name: f"my {name}" for name in wanted(request)}
    program = wrap(TwoStep())
    episode = rate(program, "q", seat="classify", expected="billing")
    assert (episode.expected, program.evolution.insights()[0].output) == ({"category": "billing"}, {"topic": "billing"})


def test_five_long_passages_give_an_example_that_keeps_the_answers_sentence(wrap):
    passages = [" ".join(f"Filler sentence {n} of part {at} says little." for n in range(30)) for at in range(5)]
    passages[3] += " The depot is in Tromso. " + passages[3][:200]
    program = wrap(dspy.Predict("context: list[str], question -> answer"))
    program.feedback(program(context=passages, question="Where is the depot?"), expected="Tromso")
    program.evolution.settle_sync()
    (example,) = program.evolution.insights()
    assert (len(example.task) < 3000, "The depot is in Tromso." in example.task) == (True, True)


@pytest.mark.slow
def test_a_gepa_metric_scores_each_predictor(wrap):
    asked = []

    def metric(gold, pred, trace=None, pred_name=None, pred_trace=None):
        if pred_name is None:
            return 0.67
        asked.append((pred_name, len(trace), pred_trace[0][1], list(pred_trace[0][2].keys())[-1]))
        return dspy.Prediction(score=float(pred_name != "classify"), feedback=f"About {pred_name}.")

    episode = rate(wrap(TwoStep(), metric=metric, model=ScriptedModel()), "q", expected={"answer": "no idea"})
    assert asked == [
        ("classify", 2, {"question": "q"}, "topic"),
        ("respond.predict", 2, {"question": "q", "topic": "no idea"}, "answer"),
    ]
    assert (episode.blame.seats, episode.seat_scores["TwoStep/classify"].comment) == (
        ("TwoStep/classify",),
        "About classify.",
    )
    assert episode.credits == {"TwoStep/classify#1": 0, "TwoStep/respond.predict#1": 1}


@pytest.mark.slow
def test_a_metric_that_calls_a_model_leaves_room_for_lessons(wrap, engine):
    def metric(gold, pred, trace=None):
        return float(dspy.Predict("given, right -> same")(given=pred.answer, right=gold.answer).same == "yes")

    def reply(request):
        if wanted(request) == ["same"]:
            return {"same": "yes" if len(set(turns(request)[-1])) == 1 else "no"}
        return {"answer": "right" if RULE in request.system else "wrong"}

    engine.reply = reply
    program = wrap(
        dspy.Predict("question -> answer"),
        metric=metric,
        model=ScriptedModel(default={"add": [{"rule": RULE}]}),
        seed=0,
    )
    with tagged(type="t"):
        for n in range(100):
            rate(program, f"Invoice {n}", expected="right")
            if program.evolution.insights("lesson"):
                break
    assert [one.text for one in program.evolution.insights("lesson")] == [RULE]


def test_a_label_under_another_name_is_warned_of(wrap):
    program = wrap(dspy.Predict("question -> answer"), metric=lambda gold, pred: gold.label == pred.answer)
    with pytest.warns(UserWarning, match="only label, and the output fields are: answer"):
        rate(program, "q", expected=dspy.Example(question="q", label="a"))
    assert "expected= has only label" in program.evolution.status().warnings[0]


def test_a_metric_that_always_raises_is_warned_of(wrap, monkeypatch):
    monkeypatch.setattr("coevo_plugins.engine.learning.running.BACK_OFF", ())
    program = wrap(dspy.Predict("question -> answer"), metric=lambda gold, pred: pred.anser)
    rate(program, "first", expected="a")
    with pytest.warns(RuntimeWarning, match="raised on every call.*anser"):
        rate(program, "second", expected="a")
    assert "anser" in program.evolution.status().warnings[0]


@pytest.mark.parametrize("threads", [1, 2])
def test_evaluating_a_copy_uses_its_scopes_insights_and_records_nothing(wrap, threads):
    program = wrap(dspy.Predict("question -> answer"))
    devset = [dspy.Example(question="my refund").with_inputs("question")] * 3
    evaluate = dspy.Evaluate(devset=devset, metric=lambda gold, pred: pred.answer == "billing", num_threads=threads)
    with tagged(scope="ann"):
        rate(program, "my refund please", expected="billing")
        result = evaluate(program.deepcopy())
    assert (result.score, evaluate(program.deepcopy()).score, len(program.evolution.episodes())) == (100, 0, 1)
    with pytest.raises(FeedbackError, match="frozen copy"):
        program.feedback(result.results[0][1], score=1)
    program(question="after")
    assert len(program.evolution.episodes()) == 2


def test_bake_leaves_out_a_models_lesson_that_is_on_trial(wrap):
    kinds = {"Untested.": {"status": "trial"}, "Proven.": {"status": "proven"}}
    kinds["Asked for."] = {"status": "trial", "data": {"commented": True}}
    changes = Changes(*(lesson(text, "p", **given) for text, given in kinds.items()))
    program = wrap(dspy.Predict("question -> answer"), name="p", plugins=[changes])
    rate(program, "q", score=1)
    assert [text in program.bake().signature.instructions for text in kinds] == [False, True, True]


class Claim(BaseModel):
    note: str
    photos: list[dspy.Image]


def test_an_image_inside_a_model_is_neither_stored_nor_shown_again(wrap, engine):
    engine.reply = {"verdict": "pay"}
    program = wrap(dspy.Predict(dspy.Signature({"claim": (Claim, dspy.InputField()), "verdict": dspy.OutputField()})))
    claim = Claim(note="a dent", photos=[dspy.Image("data:image/png;base64,QUJDRA==")])
    program.feedback(program(claim=claim), expected="refuse")
    program.evolution.settle_sync()
    (episode,) = program.evolution.episodes()
    assert ("a dent" in episode.task.text, "QUJDRA" in episode.model_dump_json()) == (True, False)
    assert (program.evolution.insights(), episode.attempts[0].trace[0].rehearsable) == ([], False)


class Visit(BaseModel):
    day: date = Field(alias="visitDay")


class Book(dspy.Signature):
    question: str = dspy.InputField()
    desk: Literal["sales", "legal"] = dspy.OutputField(desc="who handles it")
    days: int = dspy.OutputField()
    visit: Visit = dspy.OutputField()


def test_a_demo_from_a_partial_correction_of_typed_fields_parses(wrap, engine):
    engine.reply = {"desk": "sales", "days": 2, "visit": "<day>\n2024-05-01\n</day>"}
    program = wrap(dspy.Predict(Book))
    episode = rate(program, "q", expected={"desk": "legal"})
    assert "desk (who handles it; one of: sales, legal)" in episode.attempts[0].setup.instructions
    engine.reply = parrot
    right = {"desk": "legal", "days": 2, "visit": Visit(visitDay=date(2024, 5, 1))}
    assert [dict(one(question="q").items()) for one in (program, program.bake())] == [right] * 2


def test_a_list_that_the_program_extends_is_recorded_as_each_call_saw_it(wrap):
    class Hops(dspy.Module):
        def __init__(self):
            self.hop = dspy.Predict("found: list[str] -> query")

        def forward(self, question):
            found = []
            for _ in range(2):
                found.append(self.hop(found=found).query)
            return dspy.Prediction(answer=found[-1])

    trace = rate(wrap(Hops()), "q", score=1).attempts[0].trace
    assert [step.input for step in trace] == [{"found": []}, {"found": ["no idea"]}]


@pytest.mark.parametrize("more", [{}, {"tone": "be very polite"}])
def test_a_follow_up_teaches_with_the_turns_before_it_and_is_briefed_afresh(wrap, engine, more):
    engine.reply = {"answer": "no idea"}
    program = wrap(dspy.Predict(", ".join(["question", *more, "history: dspy.History -> answer"])))

    def follow_up():
        program(question="Book a room", history=dspy.History(messages=[]), **more)
        history = dspy.History(messages=[{"question": "Book a room", "answer": "Which day?", **more}])
        return program(question="Friday", history=history, **more)

    program.feedback(follow_up(), expected="booked")
    program.evolution.settle_sync()
    follow_up()
    asked, answered = turns(engine.requests[-1])[:2]
    assert re.search("Book a room.*Which day.*Friday", asked[0], re.DOTALL)
    assert answered == ["booked"]
