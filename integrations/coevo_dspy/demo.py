"""The program of `coevo demo --framework dspy`: a real `Predict`, on a model that needs no server."""

from collections.abc import Callable
from typing import Any

import dspy
from dspy import lm15

from coevo_plugins import Reply
from coevo_plugins.kit import CheckFilter


class BareAdapter(dspy.Adapter):
    """No markup around the fields, for one text output. A 360M model can't keep to DSPy's usual formats."""

    def format_system_message(self, signature: Any) -> str:
        return str(signature.instructions)

    def format_user_message_content(self, signature: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> str:
        return "\n".join(str(inputs[name]) for name in signature.input_fields if name in inputs)

    def format_assistant_message_content(self, signature: Any, outputs: dict[str, Any], *_: Any, **__: Any) -> str:
        *before, last = signature.output_fields
        return "".join(f"<{name}>{outputs[name]}</{name}>\n" for name in before) + str(outputs[last])

    def parse(self, signature: Any, completion: str) -> dict[str, Any]:
        *before, last = signature.output_fields  # worked examples add a field for their check
        return dict.fromkeys(before, "") | {last: CheckFilter(bool(before)).reply(completion).strip()}


class Clerk(dspy.Module):
    def __init__(self, lm: Any, prompt: str) -> None:
        self.decide = dspy.Predict(dspy.Signature("request -> label", prompt))
        self.decide.set_lm(lm)

    def forward(self, request: str) -> Any:
        with dspy.context(adapter=BareAdapter()):
            return self.decide(request=request)


def build(model: Callable[[list[dict[str, str]]], Reply], prompt: str) -> Clerk:
    return Clerk(as_lm(model), prompt)


def as_lm(model: Callable[[list[dict[str, str]]], Reply]) -> Any:
    return dspy.LM("embedded", engine=_Engine(model), cache=False)


class _Engine:
    def __init__(self, model: Callable[[list[dict[str, str]]], Reply]) -> None:
        self._model = model

    def complete(self, request: Any) -> Any:
        system = [{"role": "system", "content": request.system}] if request.system else []
        reply = self._model([*system, *({"role": turn.role, "content": turn.text or ""} for turn in request.messages)])
        return lm15.Response(
            id=None,
            model=request.model,
            message=lm15.Message.assistant(reply.text),
            finish_reason="stop",
            usage=lm15.Usage(input_tokens=reply.usage.prompt_tokens, output_tokens=reply.usage.completion_tokens),
        )
