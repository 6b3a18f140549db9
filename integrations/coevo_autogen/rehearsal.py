"""Asking a seat's model a recorded step again. The agent itself isn't run, so no tool runs and no state changes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any

from autogen_core.models import LLMMessage, SystemMessage
from pydantic import JsonValue

from coevo_autogen import internals
from coevo_autogen.chooser import AnswerChooser, ChatMessage
from coevo_autogen.client import BriefedClient
from coevo_autogen.messages import from_openai
from coevo_autogen.tracing import ModelCall, step_of
from coevo_autogen.transcript import Transcript
from coevo_autogen.working_copy import SeatedAgent
from coevo_plugins import Attempt, Call, TraceStep, as_json, as_text


async def rehearse(call: Call, attempt: Attempt, seated: SeatedAgent, chooser: AnswerChooser) -> TraceStep:
    assert seated.client is not None
    agent, data = seated.agent, dict[str, Any](attempt.trace[-1].data)
    # A rehearsal may go on past the recorded steps, and must end where the agent's own turn would.
    rounds = len(list(takewhile(lambda step: step.input is None, reversed(attempt.trace[1:]))))
    if rounds and (loop := internals.tool_loop(agent)):
        made, (most, reflects) = attempt.trace[-2].tool_calls, loop
        if any(one.name in internals.handoff_names(agent) for one in made):
            return TraceStep(output=attempt.trace[-2].output)
        if rounds >= most and not reflects:
            return TraceStep(output=internals.summary_of(agent, made))
        if rounds >= most:
            data |= {"tools": [], "tool_choice": "none"}
    messages, options = _messages(call, attempt, data, agent.name), _options(attempt, data, agent)
    transcript = Transcript()
    transcript.start(call)
    async with internals.opened(seated.client) as client:
        reply = await BriefedClient(client, transcript, attempt.agent).create(messages, **options)
    step = step_of(ModelCall(attempt.agent, client, messages, options, reply, transcript.log.total))
    return step.model_copy(update={"output": _output(as_text(step.output), attempt.agent, agent, chooser)})


def _messages(call: Call, attempt: Attempt, data: dict[str, Any], speaker: str) -> list[LLMMessage]:
    """Without the briefing, which the client adds just as it does when serving."""
    plain = replace(call, briefings={}, task=call.task.model_copy(update={"instructions": None}))
    recorded = plain.rehearsal_messages(attempt.model_copy(update={"setup": None}))
    chat = from_openai(recorded, speaker)
    own = data.get("instructions", attempt.setup.instructions if attempt.setup else "")
    return [SystemMessage(content=own), *chat] if own else chat


def _options(attempt: Attempt, data: dict[str, Any], agent: Any) -> dict[str, Any]:
    strict: Sequence[str] = data.get("strict", ())
    options = {
        "tools": [
            tool.as_openai()["function"] | {"description": tool.description, "strict": tool.name in strict}
            for tool in attempt.tools_offered
            if tool.name in data.get("tools", [tool.name])
        ],
        "tool_choice": data.get("tool_choice"),
        "json_output": data.get("json_output") or internals.output_class(agent),
        "extra_create_args": data.get("sampling"),
    }
    return {name: value for name, value in options.items() if value}


def _output(text: str, seat: str, agent: Any, chooser: AnswerChooser) -> JsonValue:
    if kind := internals.output_class(agent):
        with suppress(ValueError):  # a reply that doesn't parse is a wrong answer
            return as_json(kind.model_validate_json(text))
    return chooser.content(ChatMessage(seat, agent.name, text, prompt=internals.prompt_of(agent)))[0] or text or None
