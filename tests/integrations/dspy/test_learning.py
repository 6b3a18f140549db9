"""Each predictor learns for itself."""

import json
from typing import Literal

import dspy
import pytest
from pydantic import BaseModel

from autogen_support import agent, client
from coevo_dspy import CoEvolve
from coevo_plugins import FeedbackError, Policy, SetupError, tagged
from coevo_plugins.testing import ScriptedModel, bag_of_words
from dspy_support import TwoStep, parrot, rate, scripted, turns, wanted
from support import Asker, Changes, lesson, teach

RULE = "Convert every amount to euros before adding."
NOT_SUPPLIED = "Not supplied for this particular example. "


def test_a_partial_correction_goes_only_to_the_predictor_that_made_the_field(wrap, engine):
    engine.reply = lambda request: {name: f"my {name}" for name in wanted(request)}
    program = wrap(TwoStep())
    episode = rate(program, "first", expected={"category": "billing"})
    assert [(one.input, one.output) for one in program.evolution.insights()] == [
        ({"question": "first"}, {"topic": "billing"})
    ]
    episode = rate(program, "second", expected={"category": "my topic", "answer": "better"})
    assert episode.credits == {"TwoStep/classify#1": 1, "TwoStep/respond.predict#1": 0}
    program(question="second")
    assert turns(engine.requests[-1]) == [["second", "my topic"], [NOT_SUPPLIED, "better"], ["second", "my topic"]]


@pytest.mark.slow
def test_demos_render_after_the_users_own_with_the_nearest_last(wrap, engine):
    engine.reply = {"plan": "my reasons", "answer": "yes"}
    original = dspy.ChainOfThought("question -> answer")
    original.predict.demos = [dspy.Example(question="own", reasoning="theirs", answer="demo")]
    program = wrap(original)
    with tagged(type="t"):
        rate(program, "Where is my refund?", expected="corrected")
        rate(program, "What colour is the sky?", score=1)
        program(question="Has my refund come?")
    assert turns(engine.requests[-1])[1::2] == [["theirs", "demo"], ["my reasons", "yes"], [NOT_SUPPLIED, "corrected"]]


class Address(BaseModel):
    city: str


class Triage(dspy.Signature):
    question: str = dspy.InputField()
    desk: Literal["sales", "legal"] = dspy.OutputField()
    days: int = dspy.OutputField()
    address: Address = dspy.OutputField()


def triage(desk, days, city):
    return {"desk": desk, "days": days, "address": f"<city>\n{city}\n</city>"}


@pytest.mark.slow
def test_typed_fields_are_voted_on_one_by_one(wrap):
    members = [dspy.Predict(Triage) for _ in range(3)]
    for member, fields in zip(members, [("sales", 1, "Oslo"), ("sales", 2, "Rome"), ("legal", 2, "Oslo")], strict=True):
        member.set_lm(scripted(triage(*fields)))
    pool = wrap(members, policy=Policy(extends="adaptive", settings={"selector": {"team_size": 3}}))
    assert dict(pool(question="q").items()) == {"desk": "sales", "days": 2, "address": Address(city="Oslo")}


def test_expected_is_type_checked_and_comes_back_typed(wrap, engine):
    engine.reply = triage("sales", 1, "Oslo")
    program = wrap(dspy.Predict(Triage))
    prediction = program(question="q")
    for bad, message in [
        ({"desk": "pub"}, "doesn't fit"),
        ({"dsk": "legal"}, "fields are: desk"),
        ("legal", "several"),
    ]:
        with pytest.raises(FeedbackError, match=message):
            program.feedback(prediction, expected=bad)
    program.feedback(prediction, expected={"desk": "sales", "days": "3", "address": Address(city="Rome")})
    program.evolution.settle_sync()
    assert program.evolution.episodes()[0].score == pytest.approx(1 / 3)
    engine.reply = parrot
    assert dict(program(question="q").items()) == {"desk": "sales", "days": 3, "address": Address(city="Rome")}


@pytest.mark.parametrize("option", ["metric", "scorer"])
@pytest.mark.parametrize(
    ("metric", "score", "comment"),
    [
        (lambda gold, pred: gold.answer.startswith(pred.answer) and gold.question == "q", 1, None),
        (lambda gold, pred, trace=None: 0.5 if pred.reasoning else 0, 0.5, None),
        (lambda gold, pred, trace, name, own: dspy.Prediction(score=0, feedback="Too short."), 0, "Too short."),
    ],
)
def test_a_dspy_metric_is_the_scorer(wrap, option, metric, score, comment):
    program = wrap(dspy.ChainOfThought("question -> answer"), model=ScriptedModel(), **{option: metric})
    episode = rate(program, "q", expected="no idea at all")
    assert (episode.score, episode.critique, episode.comment) == (score, comment, None)


@pytest.mark.slow
def test_react_runs_its_tools_once_and_learns_lessons_and_its_calls_but_not_its_answers(wrap, engine):
    sent = []

    def send(to: str) -> str:
        """Sends a letter."""
        sent.append(to)
        return "sent"

    def reply(request):
        done = "Turn 1 " not in (request.messages[-1].text or "")
        calls = [{"name": "submit", "args": {"answer": "done"}} if done else {"name": "send", "args": {"to": "ann"}}]
        return {"next_thought": "Next.", "tool_calls": json.dumps({"tool_calls": calls})}

    engine.reply = reply
    trio = Policy(extends="adaptive", profiles=3, settings={"selector": {"team_size": 3}})
    program = wrap(
        dspy.ReAct("question -> answer", [send]), policy=trio, model=ScriptedModel(default={"add": [{"rule": RULE}]})
    )
    episodes = [rate(program, f"Write letter {n}", expected="done") for n in range(3)]
    assert [(episode.answer, episode.score) for episode in episodes] == [({"answer": "done"}, 1)] * 3
    with tagged(type="t"):
        rate(program, "Write again", score=0, rule=RULE)
        for _ in range(6):
            program(question="Write once more")
    shown = [(one.answer, one.output) for one in program.evolution.insights("example")]
    assert (len(sent), shown) == (10, [('[{"name": "send", "arguments": {"to": "ann"}}]', None)] * 3)
    assert any(RULE in request.system for request in engine.requests)


def test_retrieved_context_is_not_embedded_and_is_shortened_in_an_example(wrap):
    program = wrap(dspy.Predict("context: list[str], question -> answer"))
    program.feedback(program(context=["A long passage. " * 200], question="Who wrote it?"), score=1)
    program.evolution.settle_sync()
    (example,) = program.evolution.insights()
    assert (program.evolution.episodes()[0].task.text, example.input["question"]) == ("Who wrote it?", "Who wrote it?")
    assert len(example.task) < 3000
    chosen = wrap(dspy.Predict("title, question -> answer, why"), task_text="title", answer="answer")
    chosen(title="T", question="Who wrote it?")
    assert [(e.task.text, e.answer) for e in chosen.evolution.episodes()] == [("T", {"answer": "no idea"})]


PASSAGE = "The depot opens at nine and closes at five on working days."
ASKED = "Where is the depot?"


@pytest.mark.parametrize(
    ("name", "value", "taught"),
    [
        ("doctor", "Dr Rao", True),
        ("source", "the web form", True),
        ("evidence", ["rash", "fever"], True),
        ("results", [{"test": "blood sugar", "value": 5}] * 4, True),
        ("context", PASSAGE, False),
        ("Auszuege", [PASSAGE], False),
        ("ziliao", "仓库在工作日九点开门五点关门周末和节假日都不开门", False),
        ("found", [], False),
    ],
)
@pytest.mark.parametrize("task_text", [None, "question"])
def test_context_is_known_by_its_size_and_not_by_its_name(wrap, name, value, taught, task_text):
    program = wrap(dspy.Predict(f"{name}, question -> answer"), task_text=task_text)
    program.feedback(program(**{name: value}, question=ASKED), expected="Tromso")
    program.evolution.settle_sync()
    assert [one.answer for one in program.evolution.insights("example")] == ["Tromso"] * taught
    if not task_text:
        assert (program.evolution.episodes()[0].task.text == ASKED) == (isinstance(value, list) and not taught)


@pytest.mark.parametrize(
    ("output", "right", "examples"), [("bool", False, 3), ("Literal['ja', 'nein']", "nein", 3), ("str", "nein", 1)]
)
def test_a_label_needs_no_support_from_the_context(wrap, engine, output, right, examples):
    engine.reply = {"answer": "True" if output == "bool" else "ja"}
    program = wrap(dspy.Predict(f"passages: list[str], question -> answer: {output}"))
    for day in ("Monday", "Friday", "Sunday"):
        program.feedback(program(passages=[PASSAGE], question=f"Is it open at six on {day}?"), expected=right)
        program.evolution.settle_sync()
    assert len(program.evolution.insights("example")) == examples


def test_an_image_is_served_but_neither_stored_nor_replayed(wrap, engine):
    engine.reply = {"answer": "a dot"}
    program = wrap(dspy.Predict("question, picture: dspy.Image -> answer"))
    program.feedback(program(question="What is it?", picture=dspy.Image("data:image/png;base64,AAAA")), score=1)
    program.evolution.settle_sync()
    (episode,) = program.evolution.episodes()
    assert (episode.task.data, episode.task.replayable, program.evolution.insights()) == (
        {"question": "What is it?"},
        False,
        [],
    )


def test_learning_uses_the_lm_that_served_the_episode(wrap, engine):
    def tenant():
        return scripted(lambda request: parrot(request) if wanted(request) else RULE)

    program, first, second = wrap(dspy.Predict("question -> answer"), name="a", plugins=[Asker()]), tenant(), tenant()
    with dspy.context(lm=first):
        prediction = program(question="Add it up")
    with dspy.context(lm=second):
        program(question="Another")
    program.feedback(prediction, score=0)
    program.evolution.settle_sync()
    assert [len(one.requests) for one in (first.engine, second.engine, engine)] == [2, 1, 0]
    assert program.evolution.insights()[0].text == f"{RULE} 1"


@pytest.mark.slow
def test_a_lesson_is_tested_by_replay_through_the_wrapper(wrap, engine):
    engine.reply = lambda request: {"answer": "right" if "euros" in request.system else "wrong"}
    program = wrap(dspy.Predict("question -> answer"), model=ScriptedModel(default={"add": [{"rule": RULE}]}))
    with tagged(type="sums"):
        for n in range(45):
            rate(program, f"Add up invoice {n}", expected="right")
    assert "0 without it and 5 with it" in program.evolution.insights("lesson")[0].evidence.vetting
    assert len(program.evolution.episodes()) == 45


def test_bake_writes_lessons_in_and_leaves_scoped_text_out(wrap):
    program = wrap(TwoStep(), plugins=[Changes(lesson(RULE, "TwoStep/classify"))])
    rate(program, "public", score=0)
    with tagged(scope="acme"):
        rate(program, "secret", score=1)
    baked = program.bake()
    assert [RULE in one.signature.instructions for one in baked.predictors()] == [True, False]
    assert "secret" not in str(baked.dump_state())


@pytest.mark.slow
async def test_a_lesson_from_an_autogen_agent_reaches_a_dspy_program_in_one_pool(evolve, engine):
    def reply(messages):
        return json.dumps({"add": [{"rule": RULE}]}) if "edit the rules" in messages[-1].content else "right"

    engine.reply = lambda request: {"answer": "right" if "euros" in request.system else "wrong"}
    chat = agent("chat", reply)
    pair = Policy(extends="adaptive", settings={"selector": {"team_size": 2}}, budget={"extra_calls": None})
    evo = evolve({"chat": chat, "program": dspy.Predict("question -> answer")}, policy=pair)
    episodes = [await teach(evo, f"Add up invoice {n}", expected="right") for n in range(30)]
    (learned,) = evo.insights("lesson")
    assert (learned.origin.profile, learned.holders) == ("chat#1", ("program#1",))
    assert [episode.credits["program#1"] for episode in (episodes[0], episodes[-1])] == [0, 1]
    assert "<answer>" not in str(client(chat).last)


@pytest.mark.parametrize("way", ["batch", "evaluate", "parallel"])
def test_tags_reach_dspys_own_threads(wrap, way):
    program = wrap(dspy.Predict("question -> answer"))
    examples = [dspy.Example(question=f"q{n}").with_inputs("question") for n in range(3)]
    with tagged(scope="ann"), tagged(type="t"):
        if way == "batch":
            program.batch(examples, num_threads=2)
        elif way == "evaluate":
            dspy.Evaluate(devset=examples, metric=lambda gold, pred: 1, num_threads=2)(program)
        else:
            dspy.Parallel(num_threads=2)([(program, example) for example in examples])
    program(question="after")
    assert [(e.task.scope, e.task.discovered) for e in program.evolution.episodes()] == [("ann", False)] * 3 + [
        (None, True)
    ]


def test_signatures_with_the_same_fields_are_told_apart_by_class_or_else_refused(wrap, tmp_path, engine):
    kinds = [dspy.make_signature("question -> answer", aim, signature_name=aim) for aim in ("Translate", "Route")]
    translate, route = (wrap(dspy.Predict(kind), store=tmp_path / "s.db") for kind in kinds)
    rate(translate, "badge", expected={"answer": "insigne"})
    route(question="badge")
    assert "insigne" not in str(engine.requests[-1])
    wrap(dspy.ChainOfThought(kinds[0]), store=tmp_path / "s.db")
    with pytest.raises(SetupError, match="Give each a name"):
        wrap(dspy.ChainOfThought(kinds[1]), store=tmp_path / "s.db")


def test_an_unknown_episode_never_borrows_another_customers_lm(wrap, tmp_path, engine):
    first, bobs = wrap(dspy.Predict("question -> answer"), name="a", store=tmp_path / "s.db"), scripted(parrot)
    with tagged(scope="ann"):
        prediction = first(question="Ann's secret")
    restarted = wrap(dspy.Predict("question -> answer"), name="a", store=tmp_path / "s.db", plugins=[Asker()])
    with tagged(scope="bob"), dspy.context(lm=bobs):
        restarted(question="hello")
    restarted.feedback(prediction, score=0)
    restarted.evolution.settle_sync()
    assert (len(bobs.engine.requests), len(engine.requests)) == (1, 2)


def test_compiling_with_a_broken_metric_raises(monkeypatch):
    monkeypatch.setattr("coevo_plugins.engine.learning.running.BACK_OFF", ())
    trainset = [dspy.Example(question="q", answer="a").with_inputs("question")]
    with pytest.raises(SetupError, match=r"trainset\[0\] couldn't be scored.*AttributeError"):
        CoEvolve(metric=lambda gold, pred: pred.anser).compile(dspy.Predict("question -> answer"), trainset=trainset)


@pytest.mark.slow
@pytest.mark.parametrize("row", [("lost my badge", "security"), ({"question": "lost my badge"}, {"desk": "security"})])
def test_labelled_history_becomes_demos_that_feedback_can_correct(wrap, engine, row):
    program = wrap(dspy.ChainOfThought("question -> desk"))
    program.evolution.add_examples([row])
    assert program(question="my badge is gone").desk == "security"
    assert turns(engine.requests[-1])[0] == ["lost my badge"]
    assert program.bake()(question="my badge is gone").desk == "security"
    rate(program, "lost my badge", expected={"desk": "reception"})
    assert [one.output for one in program.evolution.insights("example")] == [{"desk": "reception"}]


@pytest.mark.parametrize(("label", "score", "kept"), [("billing", 100, 1), ("no idea", 100, 0)])
def test_the_optimiser_shows_progress_and_keeps_only_what_does_no_harm_on_the_valset(capsys, label, score, kept):
    def examples(question, answer):
        return [dspy.Example(question=question, answer=answer).with_inputs("question")]

    optimiser = CoEvolve(metric=lambda gold, pred, trace=None: gold.answer == pred.answer, embedder=bag_of_words)
    sets = {"trainset": examples("my refund", "billing"), "valset": examples("a refund", label)}
    with dspy.context(lm=(lm := scripted(parrot, name="other"))):
        program = optimiser.compile(dspy.Predict("question -> answer"), **sets)
    with program.evolution as evolution:
        assert (program.score, len(evolution.insights("example")), len(evolution.episodes())) == (score, kept, 1)
    assert len(lm.engine.requests) >= 3
    assert "Learning: 100%" in capsys.readouterr().err
