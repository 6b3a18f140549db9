"""A learned world model: a language model makes up a tool's result, from what that tool has returned before."""

from coevo_plugins import Context, ToolCall, as_text, words
from coevo_plugins.policies.common.quoting import call_text, quote

SIMULATED = "simulated tool results"
"""Stands as the judge of a lesson whose test rests on them."""

_SHOWN = 4


async def simulate(ctx: Context, call: ToolCall) -> str | None:
    """None if the tool has never been seen to run, since there is then nothing to imitate."""
    past = [
        one for episode in await ctx.episodes(limit=100) for attempt in episode.attempts for one in attempt.tool_calls
    ]
    known = {call_text(one): one for one in past if one.name == call.name and (one.result is not None or one.error)}
    if not known or not ctx.has_model:
        return None
    asked = set(words(as_text(call.arguments)))
    nearest = sorted(known, key=lambda text: len(asked & set(words(text))))[-_SHOWN:]
    recorded = "\n".join(f"{text} returned {quote(known[text].error or known[text].result, 600)}" for text in nearest)
    return await ctx.ask(ctx.prompt("simulate_tool", recorded=recorded, call=call_text(call)), role="world") or None
