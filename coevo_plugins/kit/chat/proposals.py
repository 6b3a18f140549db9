"""A chat agent's side of a team that works on one model step."""

from dataclasses import replace

from coevo_plugins import Adapter, Call, Proposal
from coevo_plugins.kit.chat.requests import ChatRequest, advice_for, has_media, reply_with, step_of, text_in
from coevo_plugins.records.chat import Message, as_stored
from coevo_plugins.records.checks import CheckFilter


def can_be_shared(request: ChatRequest) -> bool:
    """Whether other members can be asked the very same thing, with no effect at the provider."""
    return request.rehearsable and not request.stored and not has_media(request.messages)


async def propose(request: ChatRequest, lead: Adapter, adapter: Adapter, call: Call) -> Proposal:
    """Another agent of the pool is given the leader's request, and its own prompt as well."""
    seat, briefing = adapter.seats[0], call.briefings[adapter.seats[0].name]
    advice, examples = advice_for(request, briefing.fitting(request.prompt), call.task)
    own = "" if seat.description == lead.seats[0].description else seat.description
    instructions = "\n\n".join(filter(None, (request.instructions, own, advice)))
    chat = [{name: part for name, part in as_stored(one).items() if name != "injected"} for one in request.messages]
    briefed = replace(request, instructions=instructions, messages=[*examples, *chat])
    reply, usage = await adapter.complete(seat.name, briefed, as_agent=True)  # type: ignore[attr-defined]
    text = CheckFilter(briefing.has_checks).reply(text_in(reply))
    if text != text_in(reply) or type(adapter) is not type(lead):
        reply = {name: part for name, part in reply.items() if name != "native"} | {"content": text or None}
    return Proposal(step_of(request, reply, usage), reply)


def reply_of(request: ChatRequest, winner: Proposal) -> Message:
    """The winner's own reply where it can be used, since a provider may have signed it."""
    if not winner.also:
        return {name: part for name, part in winner.reply.items() if name != "truncated"}
    return reply_with(request, None, [*winner.step.tool_calls, *winner.also])
