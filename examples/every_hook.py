"""A small example of each hook. A bare function is a plugin, so any of these can go in `plugins=[...]`."""

import re

from coevo_plugins import (
    AddProfile,
    Attempt,
    Blame,
    Insight,
    Origin,
    Outcome,
    Pair,
    Policy,
    RecordPractice,
    Seat,
    Task,
    UpdateInsight,
    Usage,
    hookimpl,
)
from coevo_plugins.gates import SequentialGate


@hookimpl
def coevo_register_policies():
    return [Policy(name="examples-only", extends="adaptive", without=["codream", "rulebook"])]


@hookimpl
def coevo_register_structures():
    async def twice(ctx, task, team):
        draft = await ctx.run(team[0], task, step="draft")
        return await ctx.run(team[0], task, notes=[f"Check your draft: {draft.answer!r}"])

    return {"twice": twice}


@hookimpl
def coevo_register_commands(app):
    app.command("hello")(lambda: print("Hello"))


@hookimpl
def coevo_check_policy(policy):
    return [Policy(settings={"retrieval": {"examples": 1}})]  # fails now if the policy has no retrieval


@hookimpl
def coevo_adapt(agent, name):
    class Lookup:  # makes a table of answers an agent
        seats, native, repeatable = [Seat(name=name or "table")], False, True

        def run(self, call):
            answer = agent.get(call.task.text)
            return Outcome(answer, [Attempt(agent=self.seats[0].name, answer=answer)], Usage())

        def model(self, episode, seat):
            return None

    return Lookup() if isinstance(agent, dict) else None


@hookimpl
def coevo_choose_variant(ctx):
    return ctx.rng.choice(["terse", "chatty"])


@hookimpl
def coevo_amend_policy(ctx):
    return Policy(settings={"retrieval": {"examples": 1}}) if ctx.variant == "terse" else None


@hookimpl
def coevo_classify_task(task):
    return "refunds" if "refund" in task.text.lower() else None


@hookimpl
def coevo_select_team(ctx, task, candidates, size):
    return sorted(candidates, key=lambda profile: ctx.skill(profile, task.type).count)[: size or 1]


@hookimpl
def coevo_recall(task):
    return "greeting" if task.text.casefold() == "good morning" else None


@hookimpl
def coevo_choose_structure(ctx, task):
    return "twice" if "urgent" in task.text and "twice" in ctx.structures else None


@hookimpl
def coevo_rank_insights(insights):
    return [insight for insight in insights if (insight.similarity or 0) >= 0.5]


@hookimpl
def coevo_brief(ctx, briefing):
    return briefing.model_copy(update={"persona": "Be brief."}) if ctx.variant == "terse" else None


@hookimpl
def coevo_redact(text):
    return re.sub(r"\S+@\S+", "[email]", text)


@hookimpl
def coevo_judge(episode):
    return None if episode.answer else 0.0


@hookimpl
def coevo_score(episode, answer):
    return None if episode.expected is None else float(str(episode.expected) in str(answer))


@hookimpl
def coevo_assign_blame(episode):
    failed = [attempt.agent for attempt in episode.attempts if any(call.error for call in attempt.tool_calls)]
    return Blame(seats=failed[:1], reason="its tool call failed") if failed and episode.score == 0 else None


@hookimpl
def coevo_assign_credit(episode):
    return None if episode.score is None else {episode.team[0].profile: episode.score}


@hookimpl
def coevo_propose_insights(episode):
    return [Insight(text=episode.staff_comment, type=episode.task.type)] if episode.staff_comment else []


@hookimpl
def coevo_learn_from_errors(ctx, repairs):
    for repair in repairs:
        ctx.note(f"{repair.seat} had to call {repair.worked.name} again")


@hookimpl
def coevo_vet_insight(insight):
    return "it mentions a price" if "$" in insight.text else None


@hookimpl
def coevo_choose_gate(candidate):
    return SequentialGate(proof=100) if candidate.type == "refunds" else None


@hookimpl
def coevo_register_experiments():
    class Brevity:  # scores a candidate without a model, but only one for refunds
        async def cost(self, ctx, candidate):
            return 0 if candidate.type == "refunds" else None

        async def observe(self, ctx, candidate):
            for insight in candidate.insights:
                yield Pair(episode=0, before=1, after=float(len(insight.text) < 200), how="length checks")

    return [Brevity()]


@hookimpl
def coevo_route_insight(ctx, insight):
    return list(ctx.seats) if insight.kind == "lesson" else None


@hookimpl
async def coevo_share_insights(ctx, scopes):
    failed = await scopes.episodes(failed=True, each=1)
    if len(failed) >= 2 and not ctx.state.get("proposed"):
        ctx.state.set("proposed", True)
        origin = Origin(episodes=[one.id for one in failed])
        return [Insight(text="Offer a human colleague when unsure.", origin=origin, status="pending")]
    return None


@hookimpl
def coevo_evolve_population(ctx):
    if len(ctx.profiles) < 3:
        yield AddProfile(agent=ctx.profiles[0].agent, persona="You doubt round numbers.", reason="for variety")


@hookimpl
def coevo_periodic(ctx):
    for insight in ctx.insights():
        if insight.evidence.shown >= 20 and insight.evidence.total == 0:
            yield UpdateInsight(insight=insight.id, status="retired", reason="it has never helped")


@hookimpl
def coevo_choose_seed(seeds):
    return max(seeds, key=lambda seed: len(seed.text))


@hookimpl
async def coevo_practice(ctx, seed):
    task = Task(text=f"Repeat this: {seed.text}", type="repeating")
    run = await ctx.run(ctx.leads[0], task)
    return [RecordPractice(task=task, run=run, expected=seed.text, reason="a drill")]


@hookimpl
def coevo_on_event(event):
    print(event.kind, event.reason)
