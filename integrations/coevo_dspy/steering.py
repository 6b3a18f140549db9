"""Briefing predictors: a cloned `Predict` reads its briefing from DSPy's context, and passes it as arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import AdapterParseError

from coevo_dspy.cloning import mixed, plain_class
from coevo_dspy.fields import uses_tools
from coevo_plugins import Briefing, Call, Insight, Usage
from coevo_plugins.kit import RunLog

# DSPy's own words for a missing field. It moves a demo that lacks one to the front, away from the task.
_NOT_SUPPLIED = "Not supplied for this particular example. "


@dataclass(eq=False)
class PredictorCall:
    """One call of one predictor."""

    seat: str
    signature: Any
    inputs: dict[str, Any]
    tools: bool
    outputs: dict[str, Any] | None = None


class ProgramRun(BaseCallback):
    """One run of a program: what its predictors are told, and what they did."""

    def __init__(self, program: Any, call: Call) -> None:
        self.program = program
        self.call = call
        self.log = RunLog(call)
        self.predictor_calls: list[PredictorCall] = []
        self.tools = False

    def active(self) -> Any:
        return dspy.context(coevo_run=self, coevo_seat=None, callbacks=[*dspy.settings.callbacks, self])

    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self.tools = True

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if exception is None:
            used = getattr(outputs, "usage", None)
            prompt, completion = (used.input_tokens or 0, used.output_tokens or 0) if used else (0, 0)
            usage = Usage(calls=1, prompt_tokens=prompt, completion_tokens=completion)
            self.log.record_model_call(dspy.settings.get("coevo_seat"), usage)


class BriefedPredictor:
    """Mixed into each cloned predictor."""

    _coevo_seat: str
    signature: Any
    demos: list[Any]
    config: dict[str, Any]
    lm: Any

    def forward(self, **kwargs: Any) -> Any:
        while True:
            with self._coevo_brief(briefed := dict(kwargs)) as predictor_call:
                prediction = super().forward(**briefed)  # type: ignore[misc]
                predictor_call.outputs = _outputs(prediction)
                return prediction

    async def aforward(self, **kwargs: Any) -> Any:
        while True:
            with self._coevo_brief(briefed := dict(kwargs)) as predictor_call:
                prediction = await super().aforward(**briefed)  # type: ignore[misc]
                predictor_call.outputs = _outputs(prediction)
                return prediction

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Our subclass has no importable name, so say how to make it again. Pickles name this module and `_revive`.
        return _revive, (plain_class(self),), self.__getstate__()

    @contextmanager
    def _coevo_brief(self, kwargs: dict[str, Any]) -> Iterator[PredictorCall]:
        run: ProgramRun | None = dspy.settings.get("coevo_run")
        seat = self._coevo_seat
        own = dspy.ensure_signature(kwargs.get("signature", self.signature))
        inputs = {name: kwargs[name] for name in own.input_fields if name in kwargs}
        predictor_call = PredictorCall(seat, own, inputs, tools=uses_tools(own) or bool(run and run.tools))
        if run is None or (briefing := run.log.briefing(seat)) is None:
            yield predictor_call
            return
        run.tools = predictor_call.tools
        run.predictor_calls.append(predictor_call)
        if advice := briefing.system(task=run.call.task):
            kwargs["signature"] = _advised(own, own.instructions, advice)
        if extra := demos(briefing, own):
            kwargs["demos"] = [*kwargs.get("demos", self.demos), *extra]
        if sample := run.call.samples.get(seat):
            # Without this, DSPy's cache would make identical profiles one profile.
            config = kwargs.get("config", {})
            lm = kwargs.get("lm", self.lm) or dspy.settings.lm
            outer = {**getattr(lm, "kwargs", {}), **self.config, **config}.get("rollout_id")
            kwargs["config"] = {**config, "rollout_id": sample if outer is None else f"{outer}/{sample}"}
        with run.log.retry_on_overflow(seat, unless=lambda error: isinstance(error, AdapterParseError)):
            try:
                with dspy.context(coevo_seat=seat):
                    yield predictor_call
                return
            except AdapterParseError as error:
                error.signature = own
                raise
        run.predictor_calls.remove(predictor_call)  # the prompt was too long, and the caller's loop tries again


def demos(briefing: Briefing, signature: Any) -> list[Any]:
    return [demo for example in briefing.examples if (demo := _demo(example, signature)) is not None]


def _demo(example: Insight, signature: Any) -> Any:
    if not isinstance(example.input, dict) or not isinstance(example.output, dict):
        return None
    if not example.output.keys() & signature.output_fields.keys():
        return None
    outputs = {name: example.output.get(name, _NOT_SUPPLIED) for name in signature.output_fields}
    return dspy.Example({**example.input, **outputs})


@lru_cache(maxsize=256)
def _advised(signature: Any, instructions: str, advice: str) -> Any:
    """`instructions` is part of the key because it can be set in place."""
    return signature.append_instructions(advice)


def _outputs(prediction: Any) -> dict[str, Any]:
    return dict(prediction.items()) if isinstance(prediction, dspy.Example) else {}


def _revive(plain: type) -> Any:
    return object.__new__(mixed(BriefedPredictor, plain))
