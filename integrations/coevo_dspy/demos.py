"""Showing examples to a predictor: answers as demos, and tool calls as earlier turns."""

from collections.abc import Collection, Sequence
from typing import Any

import dspy
from dspy import lm15
from dspy.adapters.base import user_message
from pydantic import JsonValue, PrivateAttr

from coevo_dspy import fields
from coevo_dspy.conversations import NOTE, Turn
from coevo_dspy.signatures import CHECK, SUBMIT, check_field, is_text, layout_of, plain_inputs
from coevo_plugins import Briefing, Insight, ToolCall, as_text
from coevo_plugins.kit import never_failing

UNRATED = "unrated_fields"
"""A key of an example's `data`: the predictor's own typed outputs, for the fields that a correction leaves out."""
INSTRUCTED = "own_instructions"
"""Likewise: the program wrote instructions for this very call, on which its answer may depend."""

# DSPy's own words for a missing field. It moves a demo that lacks one to the front, away from the task.
_NOT_SUPPLIED = "Not supplied for this particular example. "
_NO_RESULT = "(result omitted)"


def demos(briefing: Briefing, signature: Any) -> list[Any]:
    if layout_of(signature).calls:
        return []  # with native function calling, DSPy would show the demo without its tool calls
    shown = [
        (example, _outputs(example, signature)) for example in (_as_fields(one, signature) for one in briefing.examples)
    ]
    return [dspy.Example({**_inputs(example, signature), **outputs}) for example, outputs in shown if outputs]


def fitting(briefing: Briefing, instructions: str) -> Briefing:
    """Without the examples that depended on other instructions. The rest outlive an edit of the signature."""
    fit = briefing.fitting(instructions).examples
    return briefing.model_copy(
        update={"examples": [one for one in briefing.examples if INSTRUCTED not in one.data or one in fit]}
    )


def _as_fields(example: Insight, signature: Any) -> Insight:
    """Labelled history and chats have bare values: a text for the one input, and an answer for the last output."""
    given, answer = example.input, example.output
    if not isinstance(given, dict) and len(names := plain_inputs(signature)) == 1:
        given = {names[0]: given}
    if answer is not None and not isinstance(answer, dict):
        answer = {list(signature.output_fields)[-1]: answer}
    bare = example.signature in ("*", "chat")
    return example.model_copy(update={"input": given, "output": answer}) if bare else example


def actions(briefing: Briefing, signature: Any, tools: Collection[str]) -> list[Insight]:
    """The examples that a predictor with these tools can follow."""
    examples = (_as_fields(one, signature) for one in briefing.examples)
    usable = (one for one in examples if isinstance(one.input, dict) and (one.tool_calls or one.output))
    return [one for one in usable if all(call.name in tools for call in one.tool_calls)]


class BriefedHistory(dspy.History):
    """A history with notes, after examples of actions. It is made for one request, and never reaches the program."""

    _examples: Sequence[Insight] = PrivateAttr(())
    _submits: bool = PrivateAttr(False)

    @classmethod
    def of(cls, examples: Sequence[Insight], turns: Sequence[Turn], *, submits: bool) -> "BriefedHistory":
        made: BriefedHistory = cls.model_construct(messages=turns)
        made._examples, made._submits = examples, submits
        return made

    def format(self, adapter: Any, signature: Any) -> list[Any]:
        messages: list[Any] = []
        for example in self._examples:
            with never_failing("Showing an example"):
                asked = adapter.format_user_message_content(signature, _inputs(example, signature))
                if asked and (replies := self._replies(example, adapter, signature, len(messages))):
                    messages += [user_message(asked), *replies]
        for turn in self.messages:
            if NOTE in turn:
                messages.append(user_message(turn[NOTE]))
            if turn.keys() != {NOTE}:
                messages += dspy.History.model_construct(messages=[turn]).format(adapter, signature)
        return messages

    def _replies(self, example: Insight, adapter: Any, signature: Any, first: int) -> list[Any]:
        calls, answer = list(example.tool_calls), example.output
        if self._submits and isinstance(answer, dict):
            calls.append(ToolCall(name=SUBMIT, arguments=answer))
        # With native function calling, the adapter has taken the field for tool calls out of the signature.
        if field := layout_of(signature).calls:
            made = dspy.ToolCalls.from_dict_list([{"name": one.name, "args": one.arguments} for one in calls])
            outputs = _outputs(example, signature, {field: made} if calls else {})
            return (
                [lm15.Message.assistant(adapter.format_assistant_message_content(signature, outputs))]
                if outputs
                else []
            )
        messages, check = [], _check(example, signature)
        thought = [lm15.TextPart(adapter.format_assistant_message_content(signature, check))] if check else []
        for at, call in enumerate(calls):
            id = f"demo{first + at:05}"  # Mistral takes only nine letters and digits
            made_call = lm15.ToolCallPart(id=id, name=call.name, input=call.arguments)
            messages.append(lm15.Message.assistant([*([] if at else thought), made_call]))
            result = lm15.ToolResultPart(id=id, name=call.name, content=(lm15.TextPart(_NO_RESULT),))
            messages.append(lm15.Message.tool([result]))
        if outputs := _outputs(example, signature):
            return [*messages, lm15.Message.assistant(adapter.format_assistant_message_content(signature, outputs))]
        return [*messages, lm15.Message.assistant(as_text(answer))] if calls and answer else messages


def _inputs(example: Insight, signature: Any) -> dict[str, Any]:
    return fields.decode(example.input if isinstance(example.input, dict) else {}, layout_of(signature).annotations)


def _outputs(example: Insight, signature: Any, known: dict[str, Any] | None = None) -> dict[str, Any]:
    """A value for every output field, such that a model that copies them can be parsed. Empty if there is none."""
    given = example.output if isinstance(example.output, dict) else {}
    unrated = own if isinstance(own := example.data.get(UNRATED), dict) else {}
    outputs = dict(known or {})
    if not isinstance(example.input, dict) or not (outputs or given.keys() & signature.output_fields.keys()):
        return {}
    try:
        outputs |= _check(example, signature)
        for name, field in signature.output_fields.items():
            if name in outputs:
                continue
            if given.get(name) is None and is_text(field.annotation):
                outputs[name] = _NOT_SUPPLIED
            elif name in given or name in unrated or field.is_required():
                outputs[name] = _fitted(given.get(name, unrated.get(name)), field.annotation)
            else:
                outputs[name] = field.get_default(call_default_factory=True)
    except (ValueError, TypeError):
        return {}
    return outputs


def _check(example: Insight, signature: Any) -> dict[str, Any]:
    """With native function calling, the adapter has turned a `Reasoning` field into text, or taken it out."""
    first = next(iter(signature.output_fields), "")
    fits = first in (CHECK, "reasoning", "next_thought", check_field(signature))
    return {first: example.check} if example.check and fits else {}


def _fitted(value: JsonValue, annotation: Any) -> Any:
    """A metric's label may be in another form than its field, such as a list of right answers."""
    try:
        return fields.typed(value, annotation)
    except ValueError:
        if isinstance(value, list) and value:
            return _fitted(value[0], annotation)
        if annotation is str:
            return as_text(value)
        raise
