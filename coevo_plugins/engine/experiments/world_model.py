"""A learned world model: a language model makes up a tool's result, from what that tool has returned before."""

import json

from coevo_plugins.engine.work.context import Context
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.privacy import words
from coevo_plugins.records.shortening import shorten
from coevo_plugins.records.trace import ToolCall

_SHOWN, _RESULT_CHARS = 4, 600


async def simulate(ctx: Context, call: ToolCall) -> str | None:
    """None if the tool has never been seen to run, since there is then nothing to imitate."""
    past = (one for episode in await ctx.episodes(limit=100) for seat in episode.attempts for one in seat.tool_calls)
    known = {str(one): one.error or one.result for one in past if one.name == call.name}
    if not (known := {text: came for text, came in known.items() if came is not None}) or not ctx.has_model:
        return None
    asked = set(words(as_text(call.arguments)))
    nearest = sorted(known, key=lambda text: len(asked & set(words(text))))[-_SHOWN:]
    results = (json.dumps(shorten(as_text(known[text]), _RESULT_CHARS), ensure_ascii=False) for text in nearest)
    recorded = "\n".join(f"{text} returned {result}" for text, result in zip(nearest, results, strict=True))
    return await ctx.ask(ctx.prompt("simulate_tool", recorded=recorded, call=str(call)), role="world") or None
