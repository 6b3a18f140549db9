import re
from typing import Literal

import dspy
import pytest

from coevo_dspy import coevolve
from dspy_support import scripted, wanted
from frugal_support import frugal, label_of, stream, text_on


class Route(dspy.Signature):
    text: str = dspy.InputField()
    desk: Literal["desk_refund", "desk_parcel", "desk_login"] = dspy.OutputField()


class Own(dspy.Module):
    def __init__(self, times=1):
        self.route, self.times = dspy.Predict(Route), times

    def forward(self, text):
        desks = [self.route(text=text).desk for _ in range(self.times)]
        return dspy.Prediction(desk=desks[0], length=len(text))


def reply(request):
    text = re.search(r"<text>\n(.*)", request.messages[-1].text)[1]
    return {name: label_of(text) if name == "desk" else f"It says {text}." for name in wanted(request)}


def trained(coevo_engine, program):
    program.set_lm(lm := scripted(reply))
    wrapped = coevolve(program, evolution=coevo_engine(policy=frugal()))
    for at, text in enumerate(stream(36)):
        wrapped.feedback(prediction := wrapped(text=text), expected={"desk": label_of(text)})
        assert at or not prediction.coevo_recalled
        wrapped.evolution.settle_sync()
    return wrapped, lm


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "rest"),
    [
        (lambda: dspy.Predict(Route), {}),
        (lambda: dspy.ChainOfThought(Route), {"reasoning": "Recalled from similar tasks."}),
        (Own, {"length": len("refund refund refund n99999")}),
    ],
)
def test_a_recalled_prediction_has_the_programs_own_fields(coevo_engine, make, rest):
    wrapped, _ = trained(coevo_engine, make())
    prediction = wrapped(text="refund refund refund n99999")
    assert (prediction.toDict(), prediction.coevo_recalled) == ({**rest, "desk": "desk_refund"}, True)
    assert wrapped.evolution.episodes(1)[0].usage.calls == 0


@pytest.mark.slow
async def test_it_is_recalled_in_an_async_call_too(coevo_engine):
    wrapped, _ = trained(coevo_engine, dspy.Predict(Route))
    assert (await wrapped.acall(text=text_on("login"))).coevo_recalled


@pytest.mark.slow
def test_a_program_that_calls_its_predictor_twice_is_never_recalled(coevo_engine):
    wrapped, _ = trained(coevo_engine, Own(times=2))
    assert not wrapped(text=text_on("login")).coevo_recalled
