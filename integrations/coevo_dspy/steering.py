"""Briefing predictors: a cloned `Predict` reads its briefing from DSPy's context, and passes it as arguments."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError
from pydantic import JsonValue

from coevo_dspy import conversations, demos, fields
from coevo_dspy.cloning import mixed, plain_class
from coevo_dspy.conversations import NOTE
from coevo_dspy.models import provider_runs_tools, untraced
from coevo_dspy.recording import PredictorCall, ProgramRun, rules_for_any_run
from coevo_dspy.signatures import CHECK, check_field, layout_of, plain_inputs, setup_of
from coevo_dspy.traces import input_of, reply_of
from coevo_plugins import Briefing, Call, Proposal, SetupError
from coevo_plugins.kit import RunLog, never_failing

_EXAMPLES = "solved_examples"
_NO_REASONING = "Recalled from similar tasks."


class BriefedPredictor:
    """Mixed into each cloned predictor."""

    _coevo_seat: str
    signature: Any

    def forward(self, **kwargs: Any) -> Any:
        if (recalled := self._coevo_recall(kwargs)) is not None:
            return recalled
        if (team := self._coevo_team(kwargs)) and (won := team.settle_sync(partial(_propose, kwargs, _settings()))):
            return self._coevo_take(won, kwargs)
        while True:
            with self._coevo_brief(briefed := dict(kwargs)) as answered:
                return answered(super().forward(**briefed))  # type: ignore[misc]

    async def aforward(self, **kwargs: Any) -> Any:
        if (recalled := self._coevo_recall(kwargs)) is not None:
            return recalled
        if (team := self._coevo_team(kwargs)) and (won := await team.settle(partial(_propose, kwargs, _settings()))):
            return self._coevo_take(won, kwargs)
        while True:
            with self._coevo_brief(briefed := dict(kwargs)) as answered:
                return answered(await super().aforward(**briefed))  # type: ignore[misc]

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Our subclass has no importable name, so say how to make it again. Pickles name this module and `_revive`.
        return _revive, (plain_class(self),), self.__getstate__()

    def _coevo_recall(self, kwargs: Mapping[str, Any]) -> Any:
        """The prediction for a recalled answer, or None if the model must be called."""
        run: ProgramRun | None = dspy.settings.get("coevo_run")
        if run is None or not run.call.recalled or run.predictor_calls or fields.has_media(dict(kwargs)):
            return None
        signature = dspy.ensure_signature(kwargs.get("signature", self.signature))
        if (prediction := run.call.take_recalled(self._coevo_seat, partial(_prediction, signature))) is not None:
            run.begin(self._coevo_seat, self, signature, kwargs).answered(prediction)
        return prediction

    def _coevo_team(self, kwargs: Mapping[str, Any]) -> Any:
        """The team that is to settle this call of the predictor, if any."""
        run: ProgramRun | None = dspy.settings.get("coevo_run")
        if run is None or self._coevo_seat not in run.call.teams:
            return None
        if kwargs.get("signature", self.signature) is not self.signature:
            return None
        if own := _own_fields(self.signature):
            history = kwargs.get(layout_of(self.signature).history or "")
            conversations.remember((kwargs.get(name) for name in own), run.call.task.scope)
            conversations.check_scope(history, own, run.call.task.scope)
        return None if provider_runs_tools(self, kwargs) else run.call.teams[self._coevo_seat]

    def _coevo_take(self, winner: Proposal, kwargs: Mapping[str, Any]) -> Any:
        run: ProgramRun = dspy.settings.coevo_run
        one = run.begin(self._coevo_seat, self, self.signature, kwargs)
        one.answered(winner.reply)
        one.usage = winner.step.usage
        run.log.record_model_call(one.seat, one.usage)
        conversations.remember((winner.reply.get(name) for name in _own_fields(self.signature)), run.call.task.scope)
        return winner.reply

    @contextmanager
    def _coevo_brief(self, kwargs: dict[str, Any]) -> Iterator[Callable[[Any], Any]]:
        """Adds the briefing to `kwargs`, and yields a function that records the prediction and returns it."""
        run: ProgramRun | None = dspy.settings.get("coevo_run")
        seat = self._coevo_seat
        signature = dspy.ensure_signature(kwargs.get("signature", self.signature))
        if run is None or run.log.briefing(seat) is None:
            with never_failing("Briefing a predictor"):
                if advice := Briefing(lessons=rules_for_any_run(self, seat)).system():
                    kwargs["signature"] = _advised(signature, signature.instructions, advice)
            yield lambda prediction: prediction
            return
        if run.call.replay and provider_runs_tools(self, kwargs):
            raise SetupError(f"{seat} is not run for learning, because its LM has tools that the provider runs.")
        given, own = dict(kwargs), _own_fields(signature)
        if own and not run.call.replay:
            conversations.remember((given.get(name) for name in own), run.call.task.scope)
            conversations.check_scope(given.get(layout_of(signature).history or ""), own, run.call.task.scope)
        one = run.begin(seat, self, signature, kwargs)
        with never_failing("Briefing a predictor"):
            kwargs.update(briefing_arguments(self, one, kwargs, run.log, checks=seat not in run.unchecked))

        def answered(prediction: Any) -> Any:
            with never_failing("Recording a prediction"):
                one.answered(without_check(prediction, one))
                conversations.remember((prediction.get(name) for name in own), run.call.task.scope)
                _restore_trace(prediction, given, kwargs)
            return prediction

        with run.log.retry_on_overflow(seat, unless=lambda error: isinstance(error, AdapterParseError)):
            try:
                with dspy.context(coevo_call=one):
                    yield answered
                return
            except Exception as error:
                one.failed(error)
                if isinstance(error, AdapterParseError):
                    error.signature = one.signature
                # It may have been cut off in its check. A test of worked examples must see that.
                if not (isinstance(error, AdapterParseError) and one.checked) or run.call.replay:
                    raise
                run.unchecked.add(seat)
        run.predictor_calls.remove(one)  # the briefing was the cause, and the caller's loop tries again


def _settings() -> dict[str, Any]:
    """Without the run's own callback, since the engine counts a team's calls."""
    callbacks = [one for one in dspy.settings.callbacks if not isinstance(one, ProgramRun)]
    return {"lm": dspy.settings.lm, "adapter": dspy.settings.adapter, "callbacks": callbacks}


def _propose(kwargs: Mapping[str, Any], settings: Mapping[str, Any], adapter: Any, call: Call) -> Proposal:
    """One member's reply to the step that a predictor is about to ask. No tool runs."""
    predictor = adapter.predictors[seat := next(iter(call.briefings))]
    one = PredictorCall(seat, predictor.signature, adapter.reacts.get(seat))
    one.asked(kwargs)
    with untraced(settings) as usage:
        briefed = {**kwargs, **briefing_arguments(predictor, one, kwargs, RunLog(call))}
        prediction = without_check(dspy.Predict.forward(predictor, **briefed), one)
    one.answered(prediction)
    return Proposal(reply_of(one).model_copy(update={"usage": usage(), "input": input_of(one)}), prediction)


def _own_fields(signature: Any) -> list[str]:
    """For a predictor with a history, the fields whose values are a task's own: text that it wrote, or else inputs."""
    if not layout_of(signature).history:
        return []
    return [name for name, one in signature.output_fields.items() if one.annotation is str] or plain_inputs(signature)


def _prediction(signature: Any, answer: JsonValue) -> Any:
    outputs = signature.output_fields
    given = {"reasoning": _NO_REASONING} | (answer if isinstance(answer, dict) else {list(outputs)[-1]: answer})
    if not outputs.keys() <= given.keys():
        raise ValueError("The answer lacks a field.")
    values = {name: fields.typed(given[name], field.annotation) for name, field in outputs.items()}
    return dspy.Prediction.from_completions([values], signature=signature)


def briefing_arguments(
    predictor: Any, one: PredictorCall, kwargs: Mapping[str, Any], log: RunLog, checks: bool = True
) -> dict[str, Any]:
    """The arguments of `Predict.forward` that carry a seat's briefing."""
    assert log.call is not None
    call, own, layout = log.call, one.signature, layout_of(one.signature)
    told = setup_of(own.instructions, one.task_signature, ()).instructions
    call.briefings[one.seat] = demos.fitting(call.briefings[one.seat], told or "")
    briefing, turns, tools = call.briefings[one.seat], one.turns, [tool.name for tool in one.offered]
    added: dict[str, Any] = {}
    if layout.history:
        asked = {name: kwargs[name] for name in plain_inputs(own) if name in kwargs}
        briefing, (*turns, now) = log.continued(one.seat, [*turns, asked], conversations.form_of(own), tools)
        added = {name: now[name] for name in asked if now[name] is not asked[name]}
        turns += [{NOTE: now[NOTE]}] if NOTE in now else []
    # Without a listener, `streamify` hands the caller every field.
    exposed = dspy.settings.send_stream is not None and not dspy.settings.stream_listeners
    if not checks or (exposed and check_field(own) == CHECK):
        bare = [example.model_copy(update={"check": ""}) for example in briefing.examples]
        briefing = briefing.model_copy(update={"examples": bare})
    one.checked = briefing.has_checks
    if advice := briefing.system(task=call.task):
        added["signature"] = _advised(own, own.instructions, advice)
    if briefing.has_checks and check_field(own) == CHECK:
        base = added.get("signature", own)
        added["signature"] = _with_check(base, base.instructions)
    briefing = briefing.model_copy(update={"examples": briefing.example_turns})
    if extra := demos.demos(briefing, added.get("signature", own)):
        added["demos"] = [*kwargs.get("demos", predictor.demos), *extra]
    actions = demos.actions(briefing, own, tools) if layout.calls else []
    if actions or list(map(id, turns)) != list(map(id, one.turns)):
        # A history is the only input that DSPy turns into native tool calls and results.
        if not layout.history:
            base = added.get("signature", own)
            added["signature"] = _with_history(base, base.instructions)
        added[layout.history or _EXAMPLES] = demos.BriefedHistory.of(actions, turns, submits=one.react is not None)
    config, lm = kwargs.get("config", {}), kwargs.get("lm", predictor.lm) or dspy.settings.lm
    settings = {**getattr(lm, "kwargs", {}), **predictor.config, **config}
    varied: dict[str, Any] = call.briefings[one.seat].sampling(settings.get("temperature"))
    if sample := call.samples.get(one.seat):  # without this, DSPy's cache would make identical profiles one profile
        varied["rollout_id"] = sample if (outer := settings.get("rollout_id")) is None else f"{outer}/{sample}"
    return added | ({"config": {**config, **varied}} if varied else {})


def without_check(prediction: Any, one: PredictorCall) -> Any:
    """In place, since DSPy's trace holds the same object."""
    if CHECK not in one.signature.fields and isinstance(prediction, dspy.Prediction) and CHECK in prediction:
        del prediction[CHECK]
        if (completions := prediction.completions) is not None:
            kept = {name: values for name, values in completions.items() if name != CHECK}
            prediction._completions = type(completions)(kept, signature=one.signature)
    return prediction


def _restore_trace(prediction: Any, given: Mapping[str, Any], sent: Mapping[str, Any]) -> None:
    """DSPy's trace, from which optimisers make demos, gets back the inputs that the program gave."""
    traced = (inputs for _, inputs, made in (dspy.settings.trace or [])[::-1] if made is prediction)
    inputs: dict[str, Any] = next(traced, {})
    for name in inputs.keys() & sent.keys():
        if name in given:
            inputs[name] = given[name]
        else:
            del inputs[name]


@lru_cache(maxsize=256)
def _advised(signature: Any, instructions: str, advice: str) -> Any:
    """`instructions` is part of the key because it can be set in place."""
    return signature.append_instructions(advice)


@lru_cache(maxsize=256)
def _with_check(signature: Any, instructions: str) -> Any:
    """It has a default, so that a reply without it still parses."""
    return signature.prepend(CHECK, dspy.OutputField(desc="One line that applies the rules.", default=""), str)


@lru_cache(maxsize=256)
def _with_history(signature: Any, instructions: str) -> Any:
    return signature.append(_EXAMPLES, dspy.InputField(desc="Earlier tasks, and their right tool calls."), dspy.History)


def _revive(plain: type) -> Any:
    return object.__new__(mixed(BriefedPredictor, plain))
