"""Finding the model for a role, and calling it within the budget."""

from coevo_plugins.engine.runtime.loops import JobDeferred, OwnerLoop
from coevo_plugins.engine.services.job_requirements import agent_for_scope
from coevo_plugins.engine.services.stages import SHARING
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.adapter import Model, Reply
from coevo_plugins.records.base import explain
from coevo_plugins.records.briefing import Briefing
from coevo_plugins.records.errors import CoevoError, ModelError
from coevo_plugins.records.profile import Profile


async def complete(step: Step, prompt: str, system: str, role: str, by: Profile | None) -> Reply:
    if (found := _model(step, role, by)) is None:
        raise CoevoError("There is no model to ask. Pass model=, or check ctx.has_model.")
    step.provenance.insights |= dict.fromkeys(by.episodes if by else ())
    step.runs.consulted |= {by.id} if by else set()
    await step.meter.check()
    try:
        reply = await step.call_user_code(found[1], found[0], Briefing().messages(prompt, system))
        reply = reply if isinstance(reply, Reply) else Reply(text=reply or "")
    except (JobDeferred, ModelError):
        raise
    except Exception as error:
        raise ModelError(f"The {role} model failed: {explain(error)}") from error
    step.meter.usage += reply.usage
    return reply.model_copy(update={"text": reply.text.encode("utf-8", "replace").decode()})


def has_model(step: Step) -> bool:
    return bool(step.core.models) or any(step.bindings[s].adapter.model(step.episode, s) for s in _seats(step))


def _seats(step: Step) -> list[str]:
    """Several scopes' text must not go to one customer's own client, and no process will ever have another."""
    return [seat for seat in step.seats if step.bindings[seat].usable or step.stage != SHARING]


def _model(step: Step, role: str, by: Profile | None) -> tuple[Model, OwnerLoop] | None:
    for name in (role, "reflection"):
        if name in step.core.models:
            return step.core.models[name], step.core.loop
    for seat in sorted(_seats(step), key=lambda seat: not (by and by.agent == seat)):
        binding = step.bindings[seat]
        if (model := binding.adapter.model(step.episode, seat)) is not None:
            if not binding.usable:
                raise JobDeferred(agent_for_scope(binding.lead, step.scope))
            return model, binding.loop
    return next(((model, step.core.loop) for model in step.core.models.values()), None)
