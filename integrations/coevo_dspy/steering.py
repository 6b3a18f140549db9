"""The seam: a cloned `Predict` reads its briefing from DSPy's context, and passes it as per-call arguments."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import AdapterParseError

from coevo_dspy.cloning import mixed, plain_class
from coevo_dspy.fields import uses_tools
from coevo_plugins import Briefing, Call, Insight, Usage

# DSPy's own words for a missing field. It moves a demo that lacks one to the front, away from the task.
_NOT_SUPPLIED = "Not supplied for this particular example. "


@dataclass(eq=False)
class Prompting:
    """One call of one predictor."""

    seat: str
    signature: Any
    inputs: dict[str, Any]
    tools: bool
    outputs: dict[str, Any] | None = None


class Steering(BaseCallback):
    """One run of a program: what its predictors are told, and what they did."""

    def __init__(self, program: Any, call: Call) -> None:
        self.program = program
        self.call = call
        self.promptings: list[Prompting] = []
        self.usage: defaultdict[str | None, Usage] = defaultdict(Usage)
        self.tools = False
        self._lock = threading.Lock()

    @property
    def total(self) -> Usage:
        return sum(self.usage.values(), Usage())

    def active(self) -> Any:
        return dspy.context(coevo_run=self, coevo_seat=None, callbacks=[*dspy.settings.callbacks, self])

    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        self.tools = True

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if exception is None:
            used = getattr(outputs, "usage", None)
            prompt, completion = (used.input_tokens or 0, used.output_tokens or 0) if used else (0, 0)
            with self._lock:
                self.usage[dspy.settings.get("coevo_seat")] += Usage(
                    calls=1, prompt_tokens=prompt, completion_tokens=completion
                )


class _Lightened(Exception):
    """The prompt was too long, and the predictor's call is to be repeated with less of its briefing."""


class Steered:
    """Mixed into each cloned predictor."""

    _coevo_seat: str
    signature: Any
    demos: list[Any]
    config: dict[str, Any]
    lm: Any

    def forward(self, **kwargs: Any) -> Any:
        while True:
            with suppress(_Lightened), self._coevo_steer(steered := dict(kwargs)) as prompting:
                prediction = super().forward(**steered)  # type: ignore[misc]
                prompting.outputs = _outputs(prediction)
                return prediction

    async def aforward(self, **kwargs: Any) -> Any:
        while True:
            with suppress(_Lightened), self._coevo_steer(steered := dict(kwargs)) as prompting:
                prediction = await super().aforward(**steered)  # type: ignore[misc]
                prompting.outputs = _outputs(prediction)
                return prediction

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Our subclass has no importable name, so say how to make it again.
        return _revive, (plain_class(self),), self.__getstate__()

    @contextmanager
    def _coevo_steer(self, kwargs: dict[str, Any]) -> Iterator[Prompting]:
        run: Steering | None = dspy.settings.get("coevo_run")
        seat = self._coevo_seat
        own = dspy.ensure_signature(kwargs.get("signature", self.signature))
        inputs = {name: kwargs[name] for name in own.input_fields if name in kwargs}
        prompting = Prompting(seat, own, inputs, tools=uses_tools(own) or bool(run and run.tools))
        if run is None or (briefing := run.call.briefings.get(seat)) is None:
            yield prompting
            return
        run.tools = prompting.tools
        run.promptings.append(prompting)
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
        try:
            with dspy.context(coevo_seat=seat):
                yield prompting
        except AdapterParseError as error:
            error.signature = own
            raise
        except Exception as error:
            if not run.call.lighten(seat, error):
                raise
            run.promptings.remove(prompting)
            raise _Lightened from None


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
    return object.__new__(mixed(Steered, plain))
