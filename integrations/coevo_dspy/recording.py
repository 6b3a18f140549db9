"""Recording one run of a program: each call of a predictor, and what its tools returned."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.utils.callback import BaseCallback
from dspy.utils.exceptions import AdapterParseError
from pydantic import JsonValue

from coevo_dspy import fields
from coevo_dspy.models import provider_runs_tools
from coevo_dspy.signatures import SUBMIT, TURN_BUDGET, layout_of, tools_in, uses_tools
from coevo_plugins import Call, Insight, ToolCall, Usage
from coevo_plugins.kit import RunLog, never_failing

UNPARSED = "its reply could not be parsed"

_OVERRIDES = {"signature", "demos", "lm", "config"}
_active: set["ProgramRun"] = set()


@dataclass(eq=False)
class PredictorCall:
    """One call of one predictor. Values are copied when they are seen, since the program may change them later."""

    seat: str
    signature: Any
    react: Any = None
    """The `dspy.ReAct` whose predictor this is, if any."""
    tools: bool = False
    """Whether it, or anything before it in the run, had tools."""
    inputs: dict[str, JsonValue] = field(default_factory=dict)
    """Without history, tools or a turn budget."""
    history: Any = None
    turns: list[dict[str, Any]] = field(default_factory=list)
    """What the history held at the time."""
    budget: str | None = None
    offered: list[Any] = field(default_factory=list)
    media: bool = False
    rehearsable: bool = False
    instructed: bool = False
    """Whether its instructions were not the predictor's usual ones."""
    checked: bool = False
    """Whether it was shown checks."""
    outputs: dict[str, JsonValue] | None = None
    """For a `ReAct`'s last step, what it submitted. None if the call failed."""
    calls: list[ToolCall] = field(default_factory=list)
    submitted: bool = False
    unparsed: str | None = None
    """A reply that could not be parsed."""
    error: str | None = None
    usage: Usage = field(default_factory=Usage)

    @property
    def task_signature(self) -> Any:
        """The signature as the user wrote it, before `ReAct` added its own fields."""
        return self.signature if self.react is None else self.react.signature

    def asked(self, kwargs: Mapping[str, Any]) -> None:
        layout = layout_of(self.signature)
        given = {name: kwargs[name] for name in self.signature.input_fields if name in kwargs}
        self.history = given.pop(layout.history, None)
        self.turns = list(self.history.messages) if isinstance(self.history, dspy.History) else []
        self.offered = tools_in(given.pop(layout.tools, None))
        if self.react is not None:
            self.budget = given.pop(TURN_BUDGET, None)
            self.offered = [tool for tool in self.offered if tool.name != SUBMIT]
        self.inputs = fields.encode(given)
        self.media = fields.has_media([given, self.turns])
        self.rehearsable = not self.media and fields.survives(given, self.inputs, layout.annotations)

    def answered(self, prediction: Any) -> None:
        values = dict(prediction.items()) if isinstance(prediction, dspy.Example) else {}
        self.outputs = fields.encode(values)
        made = getattr(values.get(layout_of(self.signature).calls or ""), "tool_calls", ())
        for call in made:
            if self.react is not None and call.name == SUBMIT:
                self.outputs, self.submitted = fields.encode(call.args), True
            else:
                self.calls.append(ToolCall(name=call.name or "(unnamed)", arguments=fields.encode(call.args)))

    def failed(self, error: BaseException) -> None:
        if isinstance(error, AdapterParseError):
            self.error, self.unparsed = UNPARSED, str(error.lm_response)
        else:  # a provider's message may quote a key
            self.error = f"its model call raised {type(error).__name__}"

    def returned(self, at: int, result: Any, error: str | None) -> None:
        came = {"error": error} if error else {"result": "" if result is None else fields.encode_value(result)}
        self.calls[at] = self.calls[at].model_copy(update=came)
        self.rehearsable &= not fields.has_media(result)

    def waiting(self) -> list[int]:
        """The places of its tool calls that have no result yet."""
        return [at for at, call in enumerate(self.calls) if call.result is None and not call.error]


class ProgramRun(BaseCallback):
    """One run of a program: what its predictors are told, and what they did."""

    def __init__(self, program: Any, call: Call, predictors: Mapping[str, Any], reacts: Mapping[str, Any]) -> None:
        self.program = program
        self.call = call
        self.log = RunLog(call)
        self.predictor_calls: list[PredictorCall] = []
        self.tools = False
        self.unchecked: set[str] = set()
        """The seats that are shown no more checks."""
        self._predictors, self._reacts = predictors, reacts
        self._lm, self._adapter = dspy.settings.lm, dspy.settings.adapter
        self._running: dict[str, tuple[PredictorCall, int | None]] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        _active.add(self)
        try:
            with dspy.context(coevo_run=self, coevo_call=None, callbacks=[*dspy.settings.callbacks, self]):
                yield
        finally:
            _active.discard(self)

    def begin(self, seat: str, predictor: Any, signature: Any, kwargs: Mapping[str, Any]) -> PredictorCall:
        self.tools |= uses_tools(signature)
        one = PredictorCall(seat, signature, self._reacts.get(seat), self.tools)
        one.instructed = signature.instructions != self._predictors.get(seat, predictor).signature.instructions
        with never_failing("Recording a predictor's inputs"):
            one.asked(kwargs)
            one.rehearsable &= self._can_repeat(one, predictor, kwargs)
        self.predictor_calls.append(one)
        return one

    def _can_repeat(self, one: PredictorCall, predictor: Any, kwargs: Mapping[str, Any]) -> bool:
        """A rehearsal runs no program code, so it can't repeat what that code chose for this call alone."""
        chosen = kwargs.keys() & _OVERRIDES - ({"config"} if one.react is not None else set())
        lm = predictor.lm or dspy.settings.lm
        usual = lm is (predictor.lm or self._lm) and dspy.settings.adapter is self._adapter
        own = predictor is self._predictors.get(one.seat)
        return own and usual and not chosen and not provider_runs_tools(predictor, kwargs)

    def on_tool_start(self, call_id: str, instance: Any, inputs: dict[str, Any]) -> None:
        """A tool's run belongs to the latest request for it, preferring one with these very arguments."""
        self.tools = True
        arguments, taken = fields.encode(inputs.get("kwargs", {})), list(self._running.values())
        latest = self.predictor_calls[::-1]
        requests: list[tuple[PredictorCall, int | None]]
        if instance.name == SUBMIT and any(instance is one.tools[SUBMIT] for one in self._reacts.values()):
            requests = [(one, None) for one in latest if one.submitted and one.outputs == arguments]
        else:
            named = [(one, at) for one in latest for at in one.waiting() if one.calls[at].name == instance.name]
            requests = [*sorted(named, key=lambda pair: pair[0].calls[pair[1]].arguments != arguments)]
        if found := next((request for request in requests if request not in taken), None):
            self._running[call_id] = one, at = found
            if at is not None:  # a reviewer may have changed them, and a rating is of what really ran
                one.calls[at] = one.calls[at].model_copy(update={"arguments": arguments})

    def on_tool_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if (found := self._running.get(call_id)) is None:
            return
        (one, at), error = found, f"{type(exception).__name__}: {exception}" if exception else None
        if at is not None:
            one.returned(at, outputs, error)
        elif error:
            one.error = error
        else:
            one.outputs = fields.encode(outputs)  # now converted to the fields' types

    def on_lm_end(self, call_id: str, outputs: Any, exception: BaseException | None = None) -> None:
        if exception is None:
            used = getattr(outputs, "usage", None)
            usage = Usage.of_call(used.input_tokens, used.output_tokens, used.total_tokens) if used else Usage(calls=1)
            one = dspy.settings.get("coevo_call") if dspy.settings.get("coevo_run") is self else None
            self.log.record_model_call(one.seat if one else None, usage)
            if one:
                one.usage += usage


def rules_for_any_run(predictor: Any, seat: str) -> list[Insight]:
    """For a predictor in a thread that the program started itself, where nothing tells whose task it is for."""
    runs = [run for run in _active.copy() if any(predictor is one for _, one in run.program.named_sub_modules())]
    served = [run for run in runs if not run.call.replay] or runs
    books = [briefing.rules for run in served if (briefing := run.log.briefing(seat))]
    return list({one.id: one.masked() for book in books for one in book if one.scope is None}.values())
