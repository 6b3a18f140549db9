"""The agents of a run: bare models, or the user's own objects."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

from coevo_plugins.engine.agents.functions import attempt_of, recalled, rehearsed
from coevo_plugins.models.endpoint import OpenAIModel
from coevo_plugins.models.local import LocalModel
from coevo_plugins.records.adapter import Call, Outcome, Reply, Seat
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import Usage, explain
from coevo_plugins.records.checks import CheckFilter
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.run import Attempt
from coevo_plugins.records.trace import Tool, TraceStep
from coevo_plugins.streams.reader import Item
from coevo_plugins.streams.scoring import as_answer

Chat = Callable[..., Reply]
"""Takes chat messages, and `tools=` if the task has any."""

_SHORT_ANSWER, _LONG_ANSWER, _CHECK, _REFLECTION, _HOSTED = 32, 512, 256, 256, 8192


def load_model(name: str, base_url: str | None, max_tokens: int, temperature: float = 0) -> Chat:
    if name.startswith("local:"):
        return LocalModel(name.removeprefix("local:"), max_tokens=max_tokens, temperature=temperature)
    # OpenAI's reasoning models refuse a temperature.
    own = temperature if _is_own_server(base_url) else None
    return OpenAIModel(name, base_url=base_url, max_tokens=max_tokens, temperature=own)


class ModelAgent:
    """A model that answers in one call. It is offered the task's tools, and none of them is run."""

    native = False
    repeatable = True

    def __init__(
        self,
        name: str,
        answering: Chat,
        reflecting: Chat,
        checking: Chat | None = None,
        sampling: Callable[[float], Chat] | None = None,
    ) -> None:
        self.seats = [Seat(name=name.replace("#", "-"), hides_checks=True, recalls=True)]
        self.truncated = 0
        self._answering = answering
        self._reflecting = reflecting
        self._checking = checking or answering  # with room for a check before the answer
        self._sampling = sampling  # the same model, at a temperature

    def run(self, call: Call) -> Outcome:
        name = self.seats[0].name
        if (text := call.take_recalled(name, as_text)) is not None:
            return recalled(name, text, Reply(text=text, usage=Usage()))
        reply = self._ask(call, lambda: call.briefings[name].messages(call.task), call.task.tools)
        self.truncated += reply.truncated and not call.replay
        attempt = attempt_of(name, reply, call)
        if reply.tool_calls:  # they are its answer, whatever it says beside them
            attempt = attempt.model_copy(update={"answer": as_answer(reply.tool_calls)})
        return Outcome(attempt.answer, [attempt], reply.usage, reply)

    def can_rehearse(self, seat: str) -> bool:
        return True

    def rehearse(self, call: Call, attempt: Attempt) -> TraceStep:
        return rehearsed(self._ask(call, lambda: call.rehearsal_messages(attempt), attempt.tools_offered))

    def model(self, episode: str, seat: str) -> Chat:
        return self._reflecting

    def _ask(self, call: Call, messages: Callable[[], list[dict[str, Any]]], tools: Sequence[Tool] | None) -> Reply:
        name, usage = self.seats[0].name, Usage()
        while True:
            try:
                checks, varied = call.briefings[name].has_checks, call.briefings[name].temperature
                usual = self._checking if checks else self._answering
                model = self._sampling(varied) if varied and self._sampling else usual
                reply = model(messages(), **({"tools": tools} if tools else {}))
                usage += reply.usage
                text = CheckFilter(checks).reply(reply.text, required=not call.replay and not reply.tool_calls)
                return reply.model_copy(update={"text": text, "usage": usage})
            except Exception as error:
                if not call.lighten(name, error):
                    raise


def check_models(models: Sequence[str], items: Sequence[Item]) -> None:
    """Refuse a stream that bare models can't answer."""
    local = next((name for name in models if name.startswith("local:")), None)
    for item in items:
        if item.tools and local:
            raise SetupError(
                f"Line {item.line} offers tools, and {local} can't be given any. "
                "Serve the model from an OpenAI-compatible endpoint that supports tool calls, and pass --base-url."
            )
        if item.expected_calls and not item.tools:
            raise SetupError(
                f'Line {item.line} expects tool calls, but has no "tools" to offer the model. '
                "Add them, or use --agent with an agent that has its own."
            )


def import_object(spec: str, flag: str = "--agent") -> Any:
    """`module:attr`, with the current folder on the path."""
    module, _, attribute = spec.partition(":")
    if not module or not attribute:
        raise SetupError(f"{flag} takes module:attr, such as myapp:team, not {spec!r}.")
    sys.path.insert(0, os.getcwd())
    try:
        found = importlib.import_module(module.removesuffix(".py").replace("/", "."))
    except Exception as error:
        raise SetupError(f"Can't import {module!r} for {flag}: {explain(error)}") from error
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        raise SetupError(f"The module {module!r} has no {attribute!r}.") from None


def choose_agents(
    agent: str | None,
    models: list[str],
    base_url: str | None,
    max_tokens: int | None,
    short: bool,
    temperature: float = 0,
) -> tuple[Any, Chat | None]:
    """The agents, and the model that writes lessons if it isn't their own."""
    if agent and len(models) > 1:
        raise SetupError("With --agent, --model names the one model that writes lessons. Give it once.")
    if agent:
        reflecting = [load_model(name, base_url, _writing_cap(name, base_url, max_tokens)) for name in models]
        return import_object(agent), next(iter(reflecting), None)
    if not models:
        raise SetupError("No agent was given. Pass --model NAME, or --agent module:attr.")
    return _pool(models, base_url, max_tokens, _SHORT_ANSWER if short else _LONG_ANSWER, temperature), None


def with_writer(build: Callable[[], tuple[Any, Chat | None]], name: str, base_url: str | None) -> tuple[Any, Chat]:
    """The agents that `build` gives, and a strong model, which may need room to think."""
    return build()[0], load_model(name, base_url, _HOSTED if not name.startswith("local:") else _REFLECTION)


def writer(name: str, base_url: str | None, temperature: float = 0) -> Chat:
    return load_model(name, base_url, _cap(name, base_url, _REFLECTION), temperature)


def _pool(
    names: list[str], base_url: str | None, max_tokens: int | None, usual: int, temperature: float
) -> list[ModelAgent]:
    def agent(at: int, name: str) -> ModelAgent:
        cap = max_tokens or _cap(name, base_url, usual)
        return ModelAgent(
            f"{name}-{names[: at + 1].count(name)}" if name in names[:at] else name,
            load_model(name, base_url, cap, temperature),
            load_model(name, base_url, _writing_cap(name, base_url, max_tokens)),
            load_model(name, base_url, cap + _CHECK, temperature) if cap < _LONG_ANSWER else None,
            cache(partial(load_model, name, base_url, cap + _CHECK * (cap < _LONG_ANSWER))),
        )

    return [agent(at, name) for at, name in enumerate(names)]


def _writing_cap(name: str, base_url: str | None, max_tokens: int | None) -> int:
    return max(max_tokens or 0, _cap(name, base_url, _REFLECTION))


def _cap(name: str, base_url: str | None, usual: int) -> int:
    """Small models ramble, slowly. A hosted one may need room to think."""
    return usual if _is_own_server(base_url) or name.startswith("local:") else _HOSTED


def _is_own_server(base_url: str | None) -> bool:
    return bool(base_url or os.environ.get("OPENAI_BASE_URL"))
