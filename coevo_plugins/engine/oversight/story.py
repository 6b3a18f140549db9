"""One task's story, in sentences: who was chosen, who disagreed, and what was passed to whom."""

import json
from collections.abc import Iterator

from coevo_plugins.memory.knowledge import Knowledge
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.describing import teacher_of
from coevo_plugins.records.episode import Episode
from coevo_plugins.records.gain import CONTROL
from coevo_plugins.records.keys import DataKey
from coevo_plugins.records.shortening import shorten

_QUOTED_CHARS = 200


def story(knowledge: Knowledge, episode: Episode) -> list[str]:
    if episode.purpose == "practice":
        team = ", ".join(member.profile for member in episode.team)
        return [f"It is a practice task, set by the plugin {episode.judge!r}, and {team} answered it."]
    if imported := episode.data.get(DataKey.IMPORTED):
        return [f"It was imported from {imported[0]['source']}, so nothing was added to its prompts."]
    told = [str(entry[DataKey.WHY]) for own in episode.data.values() for entry in own if entry.get(DataKey.WHY)]
    return [*_choices(episode), *told, *_work(episode), *_lessons(knowledge, episode)]


def _choices(episode: Episode) -> list[str]:
    plan, task = episode.plan, episode.task
    by = {hook.removeprefix("coevo_"): f"the plugin {plugin!r}" for hook, plugin in plan.deciders.items()}
    chosen = [member.profile for member in episode.team]
    team = ", ".join(chosen if episode.structure == "native" else plan.leads or chosen)
    why = [
        f"The type {task.type!r} was "
        + (f"found by {by.get('classify_task', 'default')}." if task.discovered else "given.")
    ]
    if plan.amendment:
        why.append(f"The policy was amended by {by.get('amend_policy', 'the turn before')}: {plan.amendment}.")
    if episode.variant == CONTROL:
        why.append("It was held out as a control, so the agent answered with only people's rules.")
    if "select_team" in by:
        why.append(f"{team}: chosen by {by['select_team']}.")
    else:
        why.append(f"{team}: {'kept from the turn before' if task.earlier else 'the default choice'}.")
    why += [f"{id} then had {total:.4g} of {count} right on the type." for id, (total, count) in plan.standings.items()]
    if episode.recalled:
        why.append(f"The answer was recalled from examples by {by.get('recall', 'a plugin')}, with no model call.")
    if episode.blame:
        why.append(f"The feedback is about {', '.join(episode.blame.seats)}: {episode.blame.reason}.")
    why += [f"{one.agent} gave the task to {one.chose}." for one in episode.runs[episode.chosen].attempts if one.chose]
    chooser = (
        f", chosen by {by['choose_structure']}" if "choose_structure" in by and episode.structure != "native" else ""
    )
    return [*why, f"The structure was {episode.structure}{chooser}."]


def _work(episode: Episode) -> Iterator[str]:
    given = episode.runs[episode.chosen]
    for run in episode.runs:
        if run.verified:
            reason = f": {run.verified.comment}" if run.verified.comment else "."
            yield f"The verifier gave run {run.number}, by {run.profile}, a score of {run.verified.value:.2g}{reason}"
        elif run.answers and run.key not in (None, episode.key):
            yield f"{run.profile} disagreed in run {run.number}, with {_quoted(as_text(run.answer))}."
    if len(episode.runs) > 1:
        yield f"The answer came from run {given.number}, by {given.profile}."
    for entry in episode.data.get(DataKey.STEPS, ()):
        seat, overruled = entry["seat"], entry.get("overruled")
        yield f"A team settled {entry['settled']} of the model steps of {seat}, by {entry['structure']}."
        for one in overruled if isinstance(overruled, list) else ():
            assert isinstance(one, dict)
            own = _quoted(str(one["proposed"])) if one["proposed"] else "something else"
            taken = "its own later one" if one["taken"] == one["profile"] else f"that of {one['taken']}"
            yield f"{seat}, step {one['step']}: {one['profile']} proposed {own}, and the team took {taken}."


def _lessons(knowledge: Knowledge, episode: Episode) -> Iterator[str]:
    for attempt in {one.profile: one for one in episode.attempts}.values():
        for one in attempt.briefing(knowledge.insight).lessons:
            if (teacher := teacher_of(one)) and teacher != attempt.profile:
                yield f"{attempt.profile} was shown a lesson from {teacher}: {_quoted(one.text)}"
    for one in knowledge.insights(kind=["lesson"], scope=[None, episode.task.scope]):
        if (teacher := teacher_of(one)) and episode.id in one.origin.episodes:
            yield f"From this task, {teacher} passed a lesson to {', '.join(one.holders)}: {_quoted(one.text)}"


def _quoted(text: str) -> str:
    return json.dumps(shorten(text, _QUOTED_CHARS), ensure_ascii=False)
