"""Choosing a profile for each seat in one task, building their briefings, and running them."""

from collections.abc import Collection, Sequence
from functools import partial

from pydantic import JsonValue

from coevo_plugins.engine.agents.binding import Binding
from coevo_plugins.engine.runtime.loops import JobDeferred
from coevo_plugins.engine.work import checking, demands
from coevo_plugins.engine.work.step import Step
from coevo_plugins.records.adapter import Call, Outcome
from coevo_plugins.records.base import explain
from coevo_plugins.records.briefing import Briefing, unchecked
from coevo_plugins.records.checks import uses_tag
from coevo_plugins.records.episode import Plan
from coevo_plugins.records.errors import CoevoError, ModelError
from coevo_plugins.records.faults import is_bad_request
from coevo_plugins.records.gain import CONTROL
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.limits import BRIEFING_CHARS
from coevo_plugins.records.profile import Profile, agent_of, is_first
from coevo_plugins.records.providers import after_refusal
from coevo_plugins.records.run import Attempt, Run, Score
from coevo_plugins.records.task import Task
from coevo_plugins.records.thinking import said

_RUNNERS_UP_KEPT = 4


class Seating:
    def __init__(self, step: Step, task: Task, hidden: str | None = None) -> None:
        self.task = task
        self._step = step
        self._hidden = hidden  # a replay never sees what its own episode taught
        self._seated: dict[str, Profile] = {}
        self._benched: set[str] = set()
        self._briefings: dict[str, Briefing] = {}
        self._standings: dict[str, tuple[float, int]] = {}

    def follow(self, plan: Plan) -> None:
        """Keep an earlier episode's profiles, as far as they are still active. Their briefings are composed afresh."""
        self._benched = set(plan.benched)
        for id in plan.briefed:
            if (profile := self._step.knowledge.survivor(id)) and profile.active:
                self._seated.setdefault(profile.agent, profile)  # the rest were its team

    def as_written(self) -> None:
        """Set up a control run: every seat takes part, with an empty briefing."""
        for profile in reversed(self._step.profiles()):
            self._seated[profile.agent], self._briefings[profile.id] = profile, Briefing()

    def plan(self, leads: Sequence[Profile]) -> Plan:
        # Best first, as they were ranked.
        briefed = {id: tuple(i.id for i in (*b.lessons, *b.examples[::-1])) for id, b in self._briefings.items()}
        return Plan(
            leads=tuple(lead.id for lead in leads),
            briefed=briefed,
            benched=tuple(sorted(self._benched)),
            selectors=tuple(name for name, seat in self._step.seats.items() if seat.selects),
            deciders=self._step.caller.deciders,
            standings=self._standings,
            fingerprints={binding.lead: binding.fingerprint for binding in self._step.bindings.values()},
        )

    async def select(self, candidates: list[Profile], size: int | None) -> list[Profile]:
        known = {profile.id: profile for profile in candidates}

        def check(team: list[Profile]) -> str | None:
            unknown = [profile.id for profile in team if profile.id not in known]
            return f"it chose {unknown[0]}, which is not among the candidates." if unknown else None

        team = await self._step.caller.first(
            "coevo_select_team", check, task=self.task, candidates=candidates, size=size
        )
        chosen = list({profile.id: known[profile.id] for profile in team or candidates[:1]}.values())[:size]
        if len(candidates) > 1:
            skills = [self._step.knowledge.skill(profile.id, self.task.type) for profile in (*chosen, *candidates)]
            rest = sorted(skills[len(chosen) :], key=lambda skill: -(skill.mean or 0))[:_RUNNERS_UP_KEPT]
            self._standings |= {skill.profile: skill.real for skill in (*skills[: len(chosen)], *rest)}
        return chosen

    async def seat(self, binding: Binding) -> None:
        """Put one profile in each seat, and bench the interchangeable seats that aren't needed."""
        group = [seat for seat in binding.adapter.seats if seat.places]
        if group and not any(seat.name in self._seated for seat in group):
            waiting, places = [seat.name for seat in group], group[0].places or 1
            while (free := places - len(group) + len(waiting)) > 0 and waiting:
                for profile in await self.select(self._step.profiles(*waiting), free):
                    if profile.agent in waiting:
                        waiting.remove(profile.agent)
                        self._seated[profile.agent] = profile
            self._benched |= set(waiting)
        for seat in binding.adapter.seats:
            if seat.name not in self._seated:
                (self._seated[seat.name],) = await self.select(self._step.profiles(seat.name), 1)

    def seated(self, seat: str) -> Profile:
        return self._seated[seat]

    async def team_of(self, seat: str) -> list[Profile]:
        """The profile in one seat of a native team, and any others of that seat that are to work with it."""
        own = self._step.profiles(seat)
        team = await self.select(own, None) if len(own) > 1 else own
        return [self._seated[seat], *(one for one in team if one.id != self._seated[seat].id)][: len(team)]

    async def brief(self, profile: Profile) -> Briefing:
        if profile.id not in self._briefings:
            try:
                self._briefings[profile.id] = await self._compose(profile)
            except Exception as error:
                if not self._step.serving:
                    raise
                # The plugin that failed may be the one that filters, so show nothing that is a plugin's to choose.
                self._step.staged.failed(error)
                self._briefings[profile.id] = self.with_rules(profile, Briefing())
        return self._briefings[profile.id]

    def with_rules(self, profile: Profile, briefing: Briefing) -> Briefing:
        """The briefing with all of people's rules at its head, whatever plugins have done with them."""
        rules = [one for one in self._step.rules(profile, self.task) if self._hidden not in one.origin.episodes]
        # The task that a shared rule was said of had no scope, and so is shown in none.
        rules = [one.model_copy(update={"input": None}) if one.scope != self.task.scope else one for one in rules]
        said, overruled = {one.text for one in rules}, {id for one in rules for id in one.rivals}
        rest = [one for one in briefing.lessons if not (one.is_order and one.origin.plugin)]
        rest = [one for one in rest if one.text not in said and one.id not in overruled]
        return self._with_prompts(briefing).model_copy(update={"lessons": [*rules, *rest]})

    async def prepare(
        self,
        lead: Profile,
        briefing: Briefing | None = None,
        notes: Sequence[str] = (),
        recalled: JsonValue = None,
        temperature: float | None = None,
    ) -> "PreparedRun":
        step = self._step
        binding = step.bindings[lead.agent]
        if step.proposing and not step.can_team_up(step.proposing.lead, lead):
            raise CoevoError(f"{lead.agent} has other tools than the agent that runs, so it can't propose its steps.")
        if step.runs.started and step.serving and not (binding.repeatable or step.proposing) and self._has_run(binding):
            raise CoevoError(f"{lead.agent} has already run on this task, and is not repeatable.")
        again = step.runs.started.count(lead.id)
        step.runs.started.append(lead.id)
        seats = [lead.agent] if step.proposing else [seat.name for seat in binding.adapter.seats]
        if len(seats) > 1:
            await self.seat(binding)
        profiles = {seat: lead if seat == lead.agent else self._seated[seat] for seat in seats}
        briefings, samples = {}, {}
        for seat, profile in profiles.items():
            own = briefing if briefing is not None and profile is lead else await self.brief(profile)
            if own is briefing and step.serving:
                own = self._checked(profile, self.with_rules(profile, own))
            this_run = {"notes": [*own.notes, *notes], "temperature": temperature or own.temperature}
            briefings[seat] = self._with_prompts(own).model_copy(update=this_run).meeting(demands.known(step, seat))
            if again or not step.serving or not (is_first(profile.id) and is_first(lead.id)):
                samples[seat] = f"{lead.id}/{profile.id}/{step.stage}/{again}"
        benched = frozenset(self._benched & set(profiles))
        call = Call(
            self._hidden or step.episode,
            self.task,
            briefings,
            benched,
            samples,
            not step.serving,
            repeatable=binding.repeatable,
        )
        call.recalled.update({} if recalled is None else {lead.agent: recalled})
        return PreparedRun(step, binding, lead, profiles, call)

    def _has_run(self, binding: Binding) -> bool:
        return any(self._step.bindings[agent_of(id)] is binding for id in self._step.runs.started)

    async def _compose(self, profile: Profile) -> Briefing:
        step, about = self._step, {"task": self.task, "profile": profile}
        ranked = await step.caller.chain("coevo_rank_insights", "insights", [], **about)
        briefing = Briefing(
            persona=profile.persona,
            lessons=[insight for insight in ranked if insight.kind == "lesson"],
            comments=[insight for insight in ranked if insight.kind == "comment"],
            examples=[insight for insight in reversed(ranked) if insight.kind == "example"],
        )
        briefing = step.trials.without(self.with_rules(profile, briefing))
        briefing = await step.caller.chain("coevo_brief", "briefing", briefing, **about)
        briefing = step.trials.without(self.with_rules(profile, briefing))
        if step.core.policy.shows_rules and step.variant != CONTROL:
            briefing = step.trials.drawn(briefing, profile, self.task)
        final = self._checked(profile, briefing)
        if (size := len(final.system()) + sum(len(i.task) + len(i.answer) for i in final.examples)) > BRIEFING_CHARS:
            raise CoevoError(f"{profile.id}'s briefing has {size:,} characters, and the limit is {BRIEFING_CHARS:,}.")
        step.provenance.insights |= dict.fromkeys((*profile.episodes, *(insight.id for insight in final.insights)))
        return final

    def _with_prompts(self, briefing: Briefing) -> Briefing:
        return briefing.model_copy(update={"prompts": self._step.core.policy.prompts | briefing.prompts})

    def _checked(self, profile: Profile, briefing: Briefing) -> Briefing:
        """With nothing from another scope, and with no other person's details."""
        task = self.task
        own = (self._step.seats[profile.agent].description, task.instructions or "", task.query)
        known = "\n".join((*own, *(one.text for one in briefing.rules)))

        def allowed(insights: Collection[Insight]) -> list[Insight]:
            found = [one for one in insights if one.is_open_to(task.scope) and self._hidden not in one.origin.episodes]
            return [one.masked(known) if one.scope is None and one.origin.plugin else one for one in found]

        parts = {name: allowed(getattr(briefing, name)) for name in ("lessons", "comments", "routes", "examples")}
        if briefing.has_checks and uses_tag(known + "".join(one.task + one.answer for one in briefing.insights)):
            parts["examples"] = [unchecked(one) for one in parts["examples"]]
        return briefing.model_copy(update=parts)


class PreparedRun:
    """One run that is ready to start."""

    def __init__(self, step: Step, binding: Binding, lead: Profile, profiles: dict[str, Profile], call: Call) -> None:
        self.binding = binding
        self.call = call
        self._step = step
        self._lead = lead
        self._profiles = profiles
        self._planned = dict(call.briefings)
        self._offered = set(call.recalled)

    async def perform(self, label: str, answers: bool = True) -> Run:
        step = self._step
        await step.meter.check()
        try:
            run = partial(step.proposing.run, self.binding.adapter) if step.proposing else self.binding.adapter.run
            outcome = await step.call_user_code(self.binding.loop, run, self.call, limited=not step.serving)
        except JobDeferred:
            raise
        except Exception as error:
            if not step.serving:
                raise ModelError(f"{self._lead.agent} failed in a replay: {explain(error)}") from error
            self.failed(error)
            step.runs.errors.append((self._lead.id, error))
            raise
        return await self.conclude(outcome, label, answers)

    def failed(self, error: BaseException) -> None:
        """An agent that can't be asked again is at least spared the same refusal on its next task."""
        for seat in self.call.briefings if len(self.call.briefings) == 1 and is_bad_request(error) else ():
            self.call.briefings[seat] = self._planned[seat].meeting(after_refusal(self._planned[seat].demands, error))
        demands.remember(self._step, self.call)

    async def conclude(self, outcome: Outcome, label: str, answers: bool = True) -> Run:
        step, lead, answer = self._step, self._lead, said(outcome.answer)
        step.meter.usage += outcome.usage
        if step.serving and not step.proposing and not step.runs.finished:
            step.meter.granted = step.meter.base = outcome.usage.calls
        # A step is the task's answer if a lone agent ends on it. No pass may cut short a leader that wants to act.
        proposals = (outcome.result, *(one.result for one in step.runs.finished[:1])) if step.proposing else ()
        whole = not (step.proposing and self.binding.adapter.native) and not any(p.step.tool_calls for p in proposals)
        last = max((one for seat in outcome.attempts for one in seat.trace), key=lambda one: one.order, default=None)
        outage = bool(last and last.error and last.output is None and not outcome.error)
        verified = None
        wanted = step.practising or (step.serving and step.meter.recorded)
        if step.core.verifier and wanted and answers and whole and not outage:
            if outcome.error:
                verified = Score(value=0, comment=explain(outcome.error))
            elif checking.is_answer(self.call.task, outcome):
                verified = await checking.verify(step, self.call.task, answer)
        demands.remember(step, self.call)
        demands.report(step, self.call, self._planned)
        attempts = [attempt for attempt in outcome.attempts if attempt.agent in self._profiles]
        if not answers:
            attempts = [attempt.model_copy(update={"final": False}) for attempt in attempts]
        if len(set(step.bindings.values())) > 1 and all(attempt.agent != lead.agent for attempt in attempts):
            attempts.append(Attempt(agent=lead.agent, final=False))  # it represents its team in the pool
        run = Run(
            number=len(step.runs.finished),
            profile=lead.id,
            step=label,
            answers=answers,
            answer=answer,
            attempts=tuple(map(self._with_briefing, attempts)),
            usage=outcome.usage,
            error=explain(outcome.error) if outcome.error else None,
            extracted=checking.extracted(step, answer) if answers and whole else None,
            verified=verified,
            outage=outage,
            result=outcome.error or outcome.result,
        )
        step.runs.finished.append(run)
        return run

    def _with_briefing(self, attempt: Attempt) -> Attempt:
        recalled = attempt.agent in self._offered - self.call.recalled.keys()
        briefing = Briefing() if recalled else self.call.briefings[attempt.agent]
        tried = [id for id in briefing.trials if id in self._step.trials.shown]
        given: dict[str, object] = {
            "answer": said(attempt.answer),
            "trace": tuple(step.model_copy(update={"output": said(step.output)}) for step in attempt.trace),
            "recalled": recalled,
            "insights": tuple(dict.fromkeys((*(one.id for one in briefing.insights), *tried))),
            "similarities": {
                one.id: round(one.similarity, 4) for one in briefing.insights if one.similarity is not None
            },
            "trials": briefing.trials,
            "persona": briefing.persona,
            "notes": tuple(briefing.all_notes),
            "unstored": tuple(one for one in briefing.insights if not one.origin.plugin),
        }
        seat, offered = self._step.seats[attempt.agent], {tool.name for tool in attempt.tools_offered}
        given["hidden_tools"] = (
            None if seat.hides_tools else tuple(one for one in seat.tool_names if one not in offered)
        )
        return attempt.model_copy(update={"profile": self._profiles[attempt.agent].id, **given})
