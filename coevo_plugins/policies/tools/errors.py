"""A call that a tool refused, and the changed call that it took, teach the form of an argument."""

import json
from hashlib import sha256

from pydantic import Field

from coevo_plugins import (
    AddInsight,
    Attempt,
    Context,
    DataKey,
    Episode,
    Evidence,
    Insight,
    Plugin,
    Repair,
    ToolCall,
    hookimpl,
)
from coevo_plugins.policies.tools.forms import form_of, kind_of

_SCOPES = 3  # in which a form must have been seen, before it is taught in all
_WAITS = "the changed call has another value, which the error may have supplied, or which may get around a refusal"


class ToolErrors(Plugin):
    """No model reads the error, and the rule holds no value, so no text from a tool can reach a prompt through it.

    The tool itself is the test: it has refused one form, and taken the other, more than once.
    """

    name = "tool_errors"
    repeats: int = Field(default=2, ge=1)
    """On how many tasks the same repair must be seen. Once may be an outage that happened to end."""

    @hookimpl
    def coevo_learn_from_errors(self, ctx: Context, episode: Episode, repairs: list[Repair]) -> list[AddInsight]:
        attempts, found = (
            {one.agent: one for one in episode.runs[episode.chosen].attempts},
            dict[str, AddInsight | None](),
        )
        for repair in repairs:
            old, new, attempt = repair.failed.arguments, repair.worked.arguments, attempts[repair.seat]
            changed = [name for name in (old | new) if old.get(name) != new.get(name)]
            forms = {name: form_of(old.get(name), new.get(name), repair.failed.error or "") for name in changed}
            if repair.seat not in ctx.seats or not all(_is_declared(attempt, repair.worked, name) for name in new):
                continue
            if not all(forms.values()):
                if (key := _key(repair.seat, repair.worked.name, *changed)) not in found:
                    found[key] = _for_approval(ctx, episode, attempt) if _count(ctx, key) == self.repeats else None
                continue
            for name, form in forms.items():
                if form and (key := _key(repair.worked.name, name, kind_of(form))) not in found:
                    found[key] = self._rule(ctx, repair, name, form, key)
        return [one for one in found.values() if one]

    def _rule(self, ctx: Context, repair: Repair, argument: str, form: str, key: str) -> AddInsight | None:
        tool, count = repair.worked.name, _count(ctx, key)
        if count == 1 and ctx.scope is not None:
            ctx.state.add(f"scopes#{key}", shared=True)
        for_all = ctx.state.get(f"scopes#{key}", 0) >= _SCOPES
        if count < self.repeats and not for_all:
            return None
        text = ctx.prompt("argument_form", tool=tool, argument=argument, form=form)
        holders = [name for name, seat in ctx.seats.items() if name == repair.seat or tool in seat.tool_names]
        about = [tool, argument]
        known = [one for one in ctx.insights(plugin=self.name, holders=holders) if one.ids(DataKey.ARGUMENT) == about]
        if any(kind_of(one.text) == kind_of(text) and repair.seat in one.holders for one in known):
            return None
        rule = Insight(
            text=text,
            holders=tuple(holders),
            shared=for_all,
            replaces=tuple(one.id for one in known),
            data={DataKey.ARGUMENT: [*about]},
            evidence=Evidence(vetting="the tool refused another form, and then took this one"),
        )
        return AddInsight(insight=rule, reason=f"{tool} has refused another form of {argument} more than once")


def _for_approval(ctx: Context, episode: Episode, attempt: Attempt) -> AddInsight | None:
    if episode.task.earlier or not episode.task.text.strip():
        return None
    calls = [ToolCall(name=one.name, arguments=one.arguments) for one in attempt.tool_calls if not one.error]
    example = Insight(
        kind="example",
        text=episode.task.topic,
        type=episode.task.type,
        signature=ctx.seats[attempt.agent].signature,
        input=episode.task.text if attempt.input is None else attempt.input,
        tool_calls=tuple(calls),
        holders=(attempt.agent,),
        status="pending",
        former="active",
        evidence=Evidence(verdict=_WAITS),
    )
    return AddInsight(insight=example, reason="a tool refused a call, and took a changed one")


def _is_declared(attempt: Attempt, call: ToolCall, argument: str) -> bool:
    """A model may call anything by any name, and these names go into a prompt."""
    for tool in attempt.tools_offered:
        if tool.name == call.name and isinstance(known := tool.parameters.get("properties"), dict):
            return argument in known
    return call.name.replace("-", "_").isidentifier() and argument.isidentifier()


def _count(ctx: Context, key: str) -> int:
    ctx.state.add(key)
    return int(ctx.state.get(key))


def _key(*parts: str) -> str:
    """It begins with a letter, so that it can't pass for a phone number."""
    return "a" + sha256(json.dumps(parts).encode()).hexdigest()[:15]
