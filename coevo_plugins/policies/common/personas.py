"""Asks the model to write a persona."""

from pydantic import BaseModel

from coevo_plugins import Context, Profile
from coevo_plugins.policies.common.quoting import quote
from coevo_plugins.policies.common.wording import flaw

_SAMPLES = 3
_MAX_CHARS = 600
_JOB_CHARS = 400


class _Persona(BaseModel):
    persona: str


async def write_persona(ctx: Context, aim: str, z: str | None, profile: Profile | None = None) -> str | None:
    """A persona for task type `z`, or None if no usable one was written.

    `aim` is the name of the prompt that says what it is for. If `profile` is given, its persona is rewritten.
    """
    samples = await ctx.episodes(type=z, limit=_SAMPLES)
    if not samples:
        ctx.note("no persona was written: all scopes share a persona, so it needs an unscoped task, and there is none")
        return None
    # Without its job, a model describes a general assistant, which then chats.
    seat = ctx.seats[(profile or ctx.leads[0]).agent]
    job = "\n".join(filter(None, (seat.description, samples[0].task.instructions)))
    prompt = ctx.prompt(
        "persona",
        aim=ctx.prompt(aim, type=quote(z or samples[0].task.type)),
        job=f"Its job: {quote(job, _JOB_CHARS)}" if job else "",
        persona=quote(profile.persona) if profile and profile.persona else "none",
        tasks="\n".join(f"- {quote(sample.task.text, 300)}" for sample in samples),
    )
    wrote = await ctx.ask_json(prompt, _Persona, by=profile)
    if wrote and (reason := flaw(wrote.persona, _MAX_CHARS)):
        ctx.note(f"the persona was dropped: {reason}")
        return None
    return wrote.persona.strip() if wrote else None
