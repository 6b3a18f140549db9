"""A chat agent's side of a team that works on one model step."""

from dataclasses import replace

from coevo_plugins import Adapter, Call, Proposal
from coevo_plugins.kit.chat.requests import ChatRequest, has_media, reply_with, step_of, text_in, with_briefing
from coevo_plugins.records.chat import Message, as_stored
from coevo_plugins.records.checks import CheckFilter


def can_be_shared(request: ChatRequest) -> bool:
    """Whether other members can be asked the very same thing, with no effect at the provider."""
    return request.rehearsable and not request.stored and not has_media(request.messages)


async def propose(request: ChatRequest, lead: Adapter, adapter: Adapter, call: Call) -> Proposal:
    """Another agent of the pool is given the leader's request, and its own prompt as well."""
    ((seat, briefing),) = call.briefings.items()
    own = "" if adapter.seats[0].description == lead.seats[0].description else adapter.seats[0].description
    chat = [{name: part for name, part in as_stored(one).items() if name != "injected"} for one in request.messages]
    briefed = with_briefing(replace(request, messages=chat), briefing, call.task, own)
    reply, usage = await adapter.complete(seat, briefed, as_agent=True)  # type: ignore[attr-defined]
    text = CheckFilter(briefing.has_checks).reply(text_in(reply))
    if text != text_in(reply) or type(adapter) is not type(lead):
        reply = {name: part for name, part in reply.items() if name != "native"} | {"content": text or None}
    return Proposal(step_of(request, reply, usage).model_copy(update={"input": chat}), reply)


def reply_of(request: ChatRequest, winner: Proposal) -> Message:
    """The winner's own reply where it can be used, since a provider may have signed it."""
    if not winner.also:
        return {name: part for name, part in winner.reply.items() if name != "truncated"}
    return reply_with(request, None, [*winner.step.tool_calls, *winner.also])
