"""The `Adapter` through which the engine runs a DSPy program."""

import asyncio
import copy
import hashlib
import inspect
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from coevo_dspy import fields, outcomes, rehearsal
from coevo_dspy.cloning import clone, mixed, plain_class
from coevo_dspy.models import as_model, provider_runs_tools, untraced
from coevo_dspy.recording import ProgramRun
from coevo_dspy.signatures import SUBMIT, check_field, describe_fields, mentions, shape, uses_tools
from coevo_dspy.steering import BriefedPredictor
from coevo_plugins import Attempt, Call, Model, Outcome, Seat, SetupError, Task, TraceStep
from coevo_plugins.kit import ModelsByScope


@dataclass
class Request:
    """One call of a wrapper."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    target: Callable[["DSPyAdapter"], tuple[Any, Callable[..., Any]]]
    """The wrapper's own program for an adapter, and the function that runs it."""
    alone: bool = True
    traces: dict[int, tuple[list[Any], list[Any]]] = field(default_factory=dict)
    """By the id of a team member's result: its trace, and its copies of the arguments."""


class DSPyAdapter:
    def __init__(
        self,
        program: Any,
        *,
        name: str | None = None,
        answer: str | Callable[[Any], Any] | None = None,
        whole: bool = False,
        unnamed: bool = False,
    ) -> None:
        kind = plain_class(program)
        if not hasattr(kind, "forward") and not hasattr(kind, "aforward"):
            raise SetupError(f"{kind.__name__} has no forward or aforward method, so it can't be run. Define one.")
        found: list[tuple[str, Any]] = []
        self.program = clone(program, lambda path, predictor: found.append((path, predictor)))
        self.native = len(found) > 1
        self._name = name or default_name(program)
        self._answer = answer
        self._whole = whole
        self._served = ModelsByScope[dict[str, Any]]()
        self._warned = self._has_served = False
        self.predictors = {f"{self._name}/{path}" if self.native else self._name: one for path, one in found}
        for seat, predictor in self.predictors.items():
            predictor.__class__, predictor._coevo_seat = mixed(BriefedPredictor, type(predictor)), seat
        modules = [module for _, module in self.program.named_sub_modules()]
        loops = {id(module.react): module for module in modules if isinstance(module, dspy.ReAct)}
        self.reacts = {seat: loops[id(one)] for seat, one in self.predictors.items() if id(one) in loops}
        self.seats: Sequence[Seat] = [
            Seat(
                name=seat,
                description=one.signature.instructions,
                signature=f"{seat}: {shape(one.signature)}" if self.native else shape(one.signature),
                tools=uses_tools(one.signature) or provider_runs_tools(one, {}),
                tool_names=tuple(name for name in getattr(self.reacts.get(seat), "tools", ()) if name != SUBMIT),
                model=_model_of(one),
                unnamed=unnamed or name is None,
                hides_checks=check_field(one.signature) is not None,
                proposes=_is_plain(one) and not provider_runs_tools(one, {}),
                only_tools_act=kind is dspy.ReAct and not provider_runs_tools(one, {}),
                recalls=True,
            )
            for seat, one in self.predictors.items()
        ] or [Seat(name=self._name)]
        self.repeatable = kind in (dspy.Predict, dspy.ChainOfThought) and not self.seats[0].tools
        self.task_signatures = {seat: self.reacts.get(seat, one).signature for seat, one in self.predictors.items()}
        # What DSPy's optimisers call each predictor. They pass over those of a compiled submodule.
        names = {id(one): path for path, one in found} | {id(one): n for n, one in self.program.named_predictors()}
        self.predictor_names = {seat: names[id(one)] for seat, one in self.predictors.items()}
        signatures = [vars(module).get("signature") for module in modules]
        self._signatures: list[Any] = [
            one for one in signatures if isinstance(one, type) and issubclass(one, dspy.Signature)
        ]
        # Where two signatures share a field name, the outermost one gives its type.
        self.annotations = {n: f.annotation for one in reversed(self._signatures) for n, f in one.fields.items()}

    def settings(self, episode: str = "", scope: str | None = None) -> dict[str, Any]:
        """The LM and the adapter that served an episode. Failing that, the latest that can't be another customer's."""
        return self._served.find(episode, scope) or {}

    def model(self, episode: str, seat: str) -> Model:
        own = self.predictors.get(seat)
        return as_model(lambda: (own and own.lm) or self.settings(episode).get("lm") or dspy.settings.lm)

    def run(self, call: Call) -> Outcome:
        request = call.task.input if isinstance(call.task.input, Request) else None
        program, function = request.target(self) if request else (self.program, self._call)
        args, kwargs = (request.args, request.kwargs) if request else ((), self._inputs(call.task))
        trace: list[Any] = []
        with ExitStack() as stack:
            if call.replay:
                stack.enter_context(untraced(self.settings(call.episode, call.task.scope)))
            elif request is None or not request.alone:
                # A member's trace, stream and history are its own until it has won.
                stack.enter_context(dspy.context(trace=trace, send_stream=None))
                args, kwargs = tuple(map(_own_copy, args)), {name: _own_copy(value) for name, value in kwargs.items()}
            run = self.start(program, call)
            try:
                with run.active():
                    result = function(*args, **kwargs)
            except AdapterParseError as error:
                result = error
        if request:
            request.traces[id(result)] = (trace, [*args, *kwargs.values()])
        return self.conclude(run, result)

    def can_rehearse(self, seat: str) -> bool:
        if (predictor := self.predictors.get(seat)) is None:
            return False
        ready = self._has_served or predictor.lm or dspy.settings.lm
        return _is_plain(predictor) and bool(ready) and not provider_runs_tools(predictor, {})

    def rehearse(self, call: Call, attempt: Attempt) -> TraceStep:
        with untraced(self.settings(call.episode, call.task.scope)) as usage:
            if provider_runs_tools(self.predictors[attempt.agent], {}):
                raise SetupError(f"{attempt.agent} is not rehearsed, because its LM has tools that the provider runs.")
            step = rehearsal.ask_again(self.predictors[attempt.agent], self.reacts.get(attempt.agent), call, attempt)
        return step.model_copy(update={"usage": usage()})

    def start(self, program: Any, call: Call) -> ProgramRun:
        settings = {name: dspy.settings.get(name) for name in ("lm", "adapter", "rm")}
        self._served.remember(call, settings["lm"], settings)
        self._has_served = True
        return ProgramRun(program, call, self.predictors, self.reacts)

    def conclude(self, run: ProgramRun, result: Any) -> Outcome:
        """A reply that can't be parsed is the agent's own failure, and can be learned from."""
        error = result if isinstance(result, AdapterParseError) else None
        answer = None if error else outcomes.answer_of(result, self._answer, self._whole)
        attempts = outcomes.attempts(run, answer, unparsed=error is not None)
        bare = not isinstance(run.call.task.input, Request) and not isinstance(run.call.task.data, dict)
        if error and bare and attempts and attempts[-1].agent != self.seats[-1].name:
            # A bare right answer is for the last step, not for an earlier one that broke.
            attempts[-1] = attempts[-1].model_copy(update={"final": False, "fields": {}})
        if not attempts:
            attempts = [Attempt(agent=self.seats[0].name, final=False, usage=run.log.total)]
            if run.log.total.calls and not self._warned:
                self._warned = True
                warnings.warn(
                    f"{self._name} ran none of the predictors that it had when it was wrapped, so nothing was "
                    "injected. Create predictors in __init__, not in forward.",
                    stacklevel=2,
                )
        return Outcome(answer, attempts, run.log.total, result, error)

    def input_names(self) -> list[str]:
        named = [one.name for one in self._parameters()]
        return named or [name for one in self._signatures[:1] for name in one.input_fields]

    def _inputs(self, task: Task) -> dict[str, Any]:
        if isinstance(given := task.data if task.input is None else task.input, dict):
            return fields.decode(given, self.annotations)
        needed = self._needed() or self.input_names()[:1]
        if len(needed) != 1:
            raise SetupError(
                f"{self._name} takes {', '.join(needed) or 'no named input'}, and this task is only a text. Give it "
                "input={...}. Practice needs seeds that have such inputs, one of which is the task's text."
            )
        return {needed[0]: task.text}

    def _needed(self) -> list[str]:
        """The inputs that have no default. A history may be left out."""
        optional = {one.name for one in self._parameters() if one.default is not one.empty}
        for signature in self._signatures[:1]:
            optional |= {name for name, one in signature.input_fields.items() if not one.is_required()}
        optional |= {name for name, kind in self.annotations.items() if mentions(kind, dspy.History)}
        return [name for name in self.input_names() if name not in optional]

    def _parameters(self) -> list[inspect.Parameter]:
        kind = plain_class(self.program)
        every = list(inspect.signature(getattr(kind, "forward", None) or kind.aforward).parameters.values())[1:]  # type: ignore[attr-defined]
        return [one for one in every if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]

    def _call(self, **kwargs: Any) -> Any:
        return invoke(self.program)(**kwargs)


def invoke(program: Any) -> Callable[..., Any]:
    """Calls a program from sync code, also one that is only async."""
    if hasattr(plain_class(program), "forward"):
        return program  # type: ignore[no-any-return]
    return lambda *args, **kwargs: asyncio.run(program.acall(*args, **kwargs))


def default_name(program: Any) -> str:
    """A custom module's class. For DSPy's own, the signature, which is what tells two of them apart."""
    kind = plain_class(program)
    signatures = [one for _, module in program.named_sub_modules() if (one := vars(module).get("signature"))]
    if not kind.__module__.startswith("dspy.") or not signatures:
        return kind.__name__
    named = getattr(signatures[0], "__name__", "StringSignature")
    return f"{kind.__name__}({shape(signatures[0]) if named == 'StringSignature' else named})"


def _is_plain(predictor: Any) -> bool:
    """A subclass of `Predict` with a `forward` of its own is program code, which must not be run twice."""
    kind: Any = plain_class(predictor)
    return kind.forward is dspy.Predict.forward and kind.aforward is dspy.Predict.aforward


def _model_of(predictor: Any) -> str:
    """What decides a predictor's answers, beside its instructions."""
    own = [describe_fields(predictor.signature), [fields.encode(dict(demo.items())) for demo in predictor.demos]]
    digest = hashlib.sha256(repr(own).encode()).hexdigest()[:12]
    return f"{getattr(predictor.lm or dspy.settings.lm, 'model', '')} {digest}"


def _own_copy(value: Any) -> Any:
    return copy.deepcopy(value) if isinstance(value, dspy.History) else value
