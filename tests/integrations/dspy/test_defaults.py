"""What must hold with no option set: scopes, rules, conversations and the provider's tools."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from itertools import pairwise

import dspy
import pytest

from coevo_dspy import CoEvolve
from coevo_plugins import Policy, SetupError, tagged
from coevo_plugins.testing import bag_of_words
from dspy_support import TwoStep, rate, scripted

RULE, NEWER = "Refunds over 200 go to a manager.", "Refunds over 500 go to a manager."
CHAT = "question, history: dspy.History -> answer"


@dataclass
class Place:
    city: str
    source: str = field(compare=False)


@pytest.mark.parametrize(
    ("kind", "reply", "right", "wrong"),
    [
        (set[int], "[8, 0]", [0, 8], [0]),
        (Decimal, "12.5", "12.50", "12.05"),
        (datetime, "2026-01-02T10:00:00Z", "2026-01-02T11:00:00+01:00", "2026-01-02T10:00:00+01:00"),
        (Place, '{"city": "Oslo", "source": "a"}', Place("Oslo", "b"), Place("Rome", "a")),
    ],
)
def test_typed_outputs_are_compared_as_python_does(wrap, engine, kind, reply, right, wrong):
    engine.reply = {"value": reply}
    program = wrap(dspy.Predict(dspy.Signature({"question": dspy.InputField(), "value": (kind, dspy.OutputField())})))
    assert [rate(program, "q", expected={"value": one}).score for one in (right, wrong)] == [1, 0]


def test_a_rule_reaches_every_predictor_until_it_is_replaced_or_withdrawn(wrap, engine):
    program = wrap(TwoStep())

    def shown():
        program(question="Where is it?")
        return [[one for one in (RULE, NEWER) if one in request.system] for request in engine.requests[-2:]]

    program.feedback(program(question="q"), rule=RULE)
    assert shown() == [[RULE]] * 2
    program.feedback(second := program(question="q"), rule=NEWER, replaces=RULE)
    assert shown() == [[NEWER]] * 2
    program.withdraw_feedback(second)
    assert shown() == [[RULE]] * 2


def test_only_a_staff_comment_is_shown_and_only_for_a_close_task(wrap, engine):
    program = wrap(dspy.Predict("question -> answer"))
    rate(program, "Which depot takes broken kettles", score=0, comment="Kettles go to Leeds.", by="staff")
    rate(program, "Which depot takes broken lamps", score=0, comment="Refund me.")
    for question in ("Which depot takes broken kettles today", "Reset my password"):
        program(question=question)
    found = [(("Leeds" in one.system), ("Refund me" in one.system)) for one in engine.requests[-2:]]
    assert found == [(True, False), (False, False)]


def test_a_refused_request_is_never_repeated_without_the_rules(wrap, engine):
    class BadRequestError(Exception):
        status_code = 400

    def refuse(request):
        raise BadRequestError("filtered")

    program = wrap(dspy.Predict("question -> answer"))
    program.evolution.add_insight(RULE)
    rate(program, "Refund 300", expected="manager")
    engine.reply, engine.requests[:] = refuse, []
    with pytest.raises(Exception, match="filtered"):
        program(question="Refund 300")
    assert {(RULE in one.system, len(one.messages)) for one in engine.requests} == {(True, 3), (True, 1)}


def test_a_predictor_in_the_programs_own_thread_gets_everyones_rules_and_no_scopes(wrap, engine):
    class Threaded(TwoStep):
        def forward(self, question):
            with ThreadPoolExecutor() as pool:
                return pool.submit(self.respond, question=question, topic="any").result()

    program = wrap(Threaded())
    program.evolution.add_insight(RULE)
    program.evolution.add_insight(NEWER, scope="ann")
    with tagged(scope="ann"):
        program(question="q")
    assert [one in engine.requests[-1].system for one in (RULE, NEWER)] == [True, False]


async def test_a_call_keeps_its_scope_however_it_is_run(wrap):
    program = wrap(dspy.Predict("question -> answer"))
    with tagged(scope="ann"):
        late = program.acall(question="late")
        dspy.Parallel(num_threads=2, disable_progress_bar=True)([(program, {"question": "parallel"})] * 2)
        await dspy.asyncify(program)(question="asyncify")
        _ = [chunk async for chunk in dspy.streamify(program)(question="streamify")]
    with tagged(scope="bob"):
        await asyncio.gather(late)
    assert [one.task.scope for one in program.evolution.episodes()] == ["ann"] * 5


class Remembering(dspy.Module):
    def __init__(self):
        self.chat, self.turns = dspy.Predict(CHAT), []

    def forward(self, question):
        said = self.chat(question=question, history=dspy.History(messages=self.turns))
        self.turns.append({"question": question, "answer": said.answer})
        return said


@pytest.mark.parametrize("other", ["bob", None])
def test_a_history_with_another_scopes_turns_is_refused(wrap, engine, other):
    program = wrap(Remembering())
    with tagged(scope="ann"):
        program(question="I am Ann")
        program(question="Who am I?")
    with tagged(scope=other), pytest.raises(SetupError, match="another scope"):
        program(question="Who am I?")
    assert (len(engine.requests), len(program.evolution.episodes())) == (2, 2)


def test_two_scopes_may_have_said_the_same(wrap):
    program = wrap(dspy.Predict(CHAT))
    with tagged(scope="ann"):
        said = program(question="Hello", history=dspy.History(messages=[])).answer
    stored = dspy.History(messages=[{"question": "Hello", "answer": said.encode().decode()}])
    with tagged(scope="bob"):
        assert program(question="Goodbye", history=stored).answer == said


def test_an_answer_that_rests_on_the_programs_own_history_is_no_example(wrap):
    program = wrap(Remembering())
    for question in ("Book Oslo for Monday", "And the day after?"):
        rate(program, question, score=1)
    assert [one.text for one in program.evolution.insights("example")] == ["Book Oslo for Monday"]


@pytest.mark.parametrize("kind", ["str", "list[str]"])
def test_a_conversation_only_grows(wrap, engine, kind):
    engine.reply, history = {"answer": "Certainly."}, dspy.History(messages=[])
    program = wrap(dspy.Predict(f"question: {kind}, history: dspy.History -> answer"))
    topics = ["the courier lost my parcel near the old depot", "this invoice shows VAT twice on every line", "goodbye"]
    asked = topics if kind == "str" else [[one] for one in topics]
    program.evolution.add_examples([{"input": {"question": one}, "expected": "Sorry."} for one in asked[:2]])
    for at, question in enumerate(asked):
        prediction = program(question=question, history=history)
        assert dspy.settings.trace[-1][1] == {"question": question, "history": history}
        history.messages.append({"question": question, **prediction})
        program.feedback(prediction, **[{"rule": RULE}, {"rule": NEWER, "replaces": RULE}, {"score": 1}][at])
    sent = [[one.system, *((message.role, message.text) for message in one.messages)] for one in engine.requests]
    assert [later[: len(earlier)] == earlier for earlier, later in pairwise(sent)] == [True, True]
    assert [(RULE in str(one), NEWER in str(one)) for one in sent] == [(False, False), (True, False), (True, True)]


@pytest.mark.parametrize("where", ["lm", "context", "config"])
@pytest.mark.parametrize("tools", [{"web_search_options": {}}, {"extra_body": {"mcp_servers": [{"name": "shop"}]}}])
def test_learning_runs_no_tool_at_the_provider(wrap, engine, where, tools, monkeypatch):
    with_tools, call = [], dspy.adapters.base.Adapter.__call__

    def watch(adapter, lm, lm_kwargs, **given):
        with_tools.append(tools.items() <= (lm.kwargs | lm_kwargs).items())
        return [{"answer": "no"}] if with_tools[-1] else call(adapter, lm, lm_kwargs, **given)

    for kind in (dspy.XMLAdapter, dspy.ChatAdapter):
        monkeypatch.setattr(kind, "__call__", watch)
    lm, predict = scripted("{}"), dspy.Predict("question -> answer", **(tools if where == "config" else {}))
    lm.kwargs |= {} if where == "config" else tools
    predict.lm = lm if where == "lm" else None
    eager = Policy(extends="adaptive", settings={"proof": {"share": 1}}, budget={"extra_calls": None})
    program = wrap(predict, policy=eager, repeatable=True)
    for n in range(8):
        with dspy.context(**({"lm": lm} if where == "context" else {})):
            prediction = program(question=f"Refund order {n}")
        program.feedback(prediction, expected="yes")
        program.evolution.settle_sync()
    assert (sum(with_tools), program.evolution.events("failure")) == (8, [])
    assert not any(name in str(lm.engine.requests) for name in ("web_search", "mcp_servers"))


def test_a_call_is_learned_as_it_ran_after_a_reviewer_changed_it(wrap, engine):
    def pay(euros: int) -> str:
        return "paid"

    class Reviewed(dspy.Module):
        def __init__(self):
            self.plan = dspy.Predict("question, tools: list[dspy.Tool] -> calls: dspy.ToolCalls")

        def forward(self, question):
            self.plan(question=question, tools=[tool := dspy.Tool(pay)])
            return dspy.Prediction(answer=tool(euros=90))

    engine.reply = {"calls": '{"tool_calls": [{"name": "pay", "args": {"euros": 900}}]}'}
    rate(program := wrap(Reviewed()), "Settle my claim of 900, or at least 90", score=1)
    assert [call.arguments for one in program.evolution.insights() for call in one.tool_calls] == [{"euros": 90}]


@pytest.mark.slow
def test_a_baked_program_has_every_rule_and_nobodys_text(wrap):
    program = wrap(dspy.Predict("question -> answer"))
    rate(program, "Refund ann@example.com", expected="done", rule=RULE)
    (demo,) = program.bake().demos
    assert ("Refund" in demo.question, "ann@example.com" in demo.question) == (True, False)
    with tagged(scope="bob"):
        rate(program, "Refund Bob", expected="done", rule=NEWER)
    baked = program.bake(lessons=0)
    assert (baked.demos, [one in baked.signature.instructions for one in (RULE, NEWER)]) == ([], [True, False])


def test_a_training_set_teaches_every_scope():
    trainset = [dspy.Example(question="I lost my badge", answer="personnel").with_inputs("question")]
    program = CoEvolve(embedder=bag_of_words).compile(dspy.Predict("question -> answer"), trainset=trainset)
    with program.evolution, tagged(scope="ann"):
        assert program(question="I lost my badge again").answer == "personnel"


@pytest.mark.slow
def test_an_answer_to_one_persons_instructions_is_shown_only_under_them(wrap, engine):
    class Personal(TwoStep):
        def forward(self, question):
            told = self.classify.signature.with_instructions(f"Route it.\n{self.notes[0]}")
            return self.classify(question=question, signature=told)

    original = Personal()
    original.notes = notes = ["They use a wheelchair."]
    program = wrap(original)
    rate(program, "How do I reach floor five", expected={"topic": "lift"})
    shown = []
    for notes[0] in ("They use a wheelchair.", "They are a courier."):
        program(question="How do I reach floor five")
        shown.append(("lift" in str(engine.requests[-1]), "wheelchair" in str(engine.requests[-1])))
    assert shown == [(True, True), (False, False)]
