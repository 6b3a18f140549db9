"""A chat agent's side of a team that works on one model step."""

from dataclasses import replace

from coevo_plugins import Adapter, Briefing, Call, ModelError, Proposal
from coevo_plugins.kit.chat.requests import (
    ChatRequest,
    has_media,
    reply_with,
    step_of,
    text_in,
    this_turn,
    with_briefing,
)
from coevo_plugins.records.chat import Message, as_stored
from coevo_plugins.records.checks import CheckFilter
from coevo_plugins.records.providers import AS_TEXT


def can_be_shared(request: ChatRequest, briefing: Briefing) -> bool:
    """Whether other members can be asked the very same thing, with no effect at the provider."""
    # A model that is only told in words of the calls that it has made may make them again.
    acted = any(one.get("tool_calls") for one in request.messages[this_turn(request.messages) :])
    faithful = request.rehearsable and not (acted and AS_TEXT in briefing.demands)
    return faithful and not request.stored and not has_media(request.messages)


async def propose(request: ChatRequest, lead: Adapter, adapter: Adapter, call: Call) -> Proposal:
    """Another agent of the pool is given the leader's request, and its own prompt as well."""
    (seat,) = call.briefings
    own = "" if adapter.seats[0].description == lead.seats[0].description else adapter.seats[0].description
    chat = [{name: part for name, part in as_stored(one).items() if name != "injected"} for one in request.messages]
    while True:
        if not can_be_shared(request, call.briefings[seat]):
            raise ModelError("Its provider doesn't take this task's tool calls back from us.")
        briefed = with_briefing(replace(request, messages=chat), call.briefings[seat], call.task, own)
        try:
            reply, usage = await adapter.complete(seat, briefed, as_agent=True)  # type: ignore[attr-defined]
            break
        except Exception as error:
            if not (call.adapt(seat, error) or call.lighten(seat, error)):
                raise
    text, signed = CheckFilter(call.briefings[seat].has_checks).reply(text_in(reply)), bool(reply.pop("signed", None))
    if signed and text != text_in(reply) and reply.get("tool_calls"):
        raise ModelError("Its check can't be taken out of a reply that its provider has signed.")
    if text != text_in(reply) or type(adapter) is not type(lead):
        reply = {name: part for name, part in reply.items() if name != "native"} | {"content": text or None}
    return Proposal(step_of(request, reply, usage).model_copy(update={"input": chat}), reply, signed)


def reply_of(request: ChatRequest, winner: Proposal) -> Message:
    """The winner's own reply where it can be used, since a provider may have signed it."""
    if not winner.also:
        return {name: part for name, part in winner.reply.items() if name != "truncated"}
    return reply_with(request, None, [*winner.step.tool_calls, *winner.also])
