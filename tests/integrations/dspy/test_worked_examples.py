import asyncio

import dspy
import pytest

from dspy_support import rate, scripted, wanted
from rule_support import COLOUR, FREE, HEAVY, decide, parcel, writer


def small(request):
    everything = " ".join([request.system or "", *(str(message) for message in request.messages)])
    check, answer = decide(everything, request.messages[-1].text)
    return {name: answer if name == "answer" else check or "none" for name in wanted(request)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "fields"), [(dspy.Predict, ["answer"]), (dspy.ChainOfThought, ["reasoning", "answer"])]
)
def test_a_prediction_has_only_the_programs_own_fields(wrap, engine, kind, fields):
    engine.reply = small
    original = kind("question -> answer")
    program = wrap(original, model=writer(), policy=FREE)
    for text, answer, rule in map(parcel, range(24)):
        rate(program, text, expected=answer, rule=rule)
    prediction = program(question="a red heavy parcel")
    assert (prediction.answer, list(prediction.keys()), list(dict(prediction.completions.items()))) == (
        "ship",
        fields,
        fields,
    )
    assert list(dspy.settings.trace[-1][2].keys()) == fields
    baked = program.bake().predictors()[0].signature
    assert (f"1. {HEAVY}\n2. {COLOUR}" in baked.instructions, list(baked.output_fields)) == (True, fields)


@pytest.mark.slow
def test_a_reply_that_is_cut_off_in_its_check_is_asked_for_again_without_checks(wrap, engine):
    engine.reply = small
    program = wrap(dspy.Predict("question -> answer"), model=writer(), policy=FREE)
    for text, answer, rule in map(parcel, range(24)):
        rate(program, text, expected=answer, rule=rule)
    engine.reply = lambda request: {"check": "A red"} if "check" in wanted(request) else {"answer": "ship"}
    before = len(engine.requests)
    assert program(question="a long parcel").answer == "ship"
    assert "check" in wanted(engine.requests[before])


@pytest.mark.parametrize("native", [False, True])
def test_a_react_program_is_shown_each_check_as_a_thought_before_its_call(native):
    from coevo_dspy.recording import PredictorCall
    from coevo_dspy.steering import briefing_arguments
    from coevo_plugins import Briefing, Call, Insight, Task
    from coevo_plugins.kit import RunLog

    def send(by: str) -> str:
        return "sent"

    react, lm = dspy.ReAct("question -> answer", tools=[send]), scripted("nothing", native=native)
    example = Insight(
        kind="example",
        text="red",
        input={"question": "red"},
        check="Red? Yes.",
        tool_calls=[{"name": "send", "arguments": {"by": "van"}}],
    )
    given = {
        "question": "blue",
        "history": dspy.History(messages=[]),
        "tools": list(react.tools.values()),
        "turn_budget": "1",
    }
    one = PredictorCall("a", react.react.signature, react)
    one.asked(given)
    given |= briefing_arguments(
        react.react, one, given, RunLog(Call("e", Task(text="blue"), {"a": Briefing(examples=[example])}))
    )
    with dspy.context(lm=lm), pytest.raises(dspy.utils.exceptions.AdapterParseError):
        react.react(**given)
    reply = str(next(message for message in lm.engine.requests[0].messages if message.role == "assistant"))
    assert reply.index("Red? Yes.") < reply.index("van")


@pytest.mark.slow
async def test_a_raw_stream_has_no_check(wrap, engine):
    engine.reply = small
    program = wrap(dspy.Predict("question -> answer"), model=writer(), policy=FREE)
    for text, answer, rule in map(parcel, range(24)):
        await asyncio.to_thread(rate, program, text, expected=answer, rule=rule)
    program(question="a red parcel")
    assert "check" in wanted(engine.requests[-1])
    chunks = str([chunk async for chunk in dspy.streamify(program)(question="a red heavy parcel")])
    assert ("<answer>" in chunks, "<check>" in chunks, HEAVY in engine.requests[-1].system) == (True, False, True)
