"""`coevo status`, `episodes`, `agents`, `log`, `explain` and `report`."""

from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coevo_plugins.cli import trials
from coevo_plugins.cli.shared import Json, KeyScope, Store, find_episode, opened, table, tell
from coevo_plugins.cli.terminal import warn
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.base import Usage
from coevo_plugins.records.describing import calls_text, outcome_of, reason_of
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.profile import Skill
from coevo_plugins.records.savings import shortcuts_taken
from coevo_plugins.records.shortening import shorten
from coevo_plugins.records.status import Explanation, Health, Tested
from coevo_plugins.report import listing, traces, write_report

_ENTRIES, _ENTRY_CHARS = 100, 2000
_PENDING, _PENDING_CHARS = 10, 200
_DECIDE = (
    "Decide with coevo insights approve ID or coevo insights reject ID. coevo insights --status pending lists all."
)


def status(store: Store, to_json: Json = False) -> None:
    """Show tasks, feedback, gain, cost, queued learning and failures. If nothing was learned, say why."""
    with opened(store) as evolution:
        health = evolution.status()
    tell(to_json, health, _status(health))


def episodes(
    store: Store,
    failed: Annotated[bool, Option("--failed", help="Only those that scored under 0.6.")] = False,
    scope: Annotated[str | None, Option(help="Only this scope (tenant).")] = None,
    type: Annotated[str | None, Option("--type", help="Only this task type.")] = None,
    member: Annotated[str | None, Option(help="Only those that this agent worked on.")] = None,
    search: Annotated[str | None, Option(help="Words of the task, its answer or its key. All must match.")] = None,
    before: Annotated[int | None, Option(min=1, help="Only those with a lower number.")] = None,
    limit: Annotated[int, Option(min=1, help="The latest N.")] = 30,
    to_json: Json = False,
) -> None:
    """List the latest tasks, with their answers and scores. coevo explain shows one in full."""
    with opened(store) as evolution:
        found = evolution.episodes(
            limit + 1, failed=failed, scope=scope, type=type, member=member, search=search, before=before
        )
    shown, rows = found[-limit:], []
    for one in shown:
        said = (" ".join(as_text(text).split())[:_PENDING_CHARS] for text in (one.task.text, one.answer))
        about = (outcome_of(one), ", ".join(one.workers), one.task.type, one.task.scope and f"scope {one.task.scope}")
        name = f"{one.number}, {one.id}\n{one.created:%Y-%m-%d %H:%M} UTC"
        rows.append((name, "\n-> ".join(said), "\n".join(filter(None, about))))
    table(to_json, shown, ("episode", "task and answer", "score, member, type"), rows)
    if found[limit:]:
        warn(f"There are more. For the next, add --before {shown[0].number}.")


def agents(
    store: Store,
    retired: Annotated[bool, Option("--retired", help="Include retired profiles.")] = False,
    to_json: Json = False,
) -> None:
    """List each agent's profiles, with their scores on each task type."""
    with opened(store) as evolution:
        profiles, skills = evolution.profiles(retired=retired), evolution.skills()
        held = Counter(holder for insight in evolution.insights("lesson") for holder in insight.holders)
    facts, rows = [], []
    for profile in profiles:
        own = [skill for skill in skills if skill.profile == profile.id]
        lessons = held[profile.id] + held[profile.agent]
        facts.append({**dict(profile), "skills": {skill.type: _split(skill) for skill in own}, "lessons": lessons})
        record = (f"{one.type}: {_record(one)}{' (specialist)' * (one.type in profile.specialties)}" for one in own)
        ended = "" if profile.active else f"merged into {profile.merged_into}" if profile.merged_into else "retired"
        lineage = ", ".join(filter(None, (profile.parent and f"forked from {profile.parent}", ended)))
        rows.append((profile.id, "\n".join(record), lessons, lineage, profile.persona))
    table(to_json, facts, ("profile", "right", "lessons", "lineage", "persona"), rows)


def log(
    store: Store,
    kind: Annotated[str | None, Option(help="Only events of this kind.")] = None,
    episode: Annotated[str | None, Option(help="Only events about this episode.")] = None,
    limit: Annotated[int, Option(min=1, help="Only the latest N events.")] = 30,
    to_json: Json = False,
) -> None:
    """List the changes to what was learned, with their reasons."""
    with opened(store) as evolution:
        events = evolution.events(kind, episode=episode and find_episode(evolution, episode, None), limit=limit)
    rows = []
    for one in events:
        about = as_text(one.data.get("insight") or one.data.get("profile") or one.data.get("name"))
        when = f"{one.created:%Y-%m-%d %H:%M}"
        rows.append((one.number, when, one.kind, one.episode or "", f"{about} {reason_of(one)}".strip()))
    table(to_json, events, ("event", "time (UTC)", "kind", "episode", "reason"), rows)


def explain(
    name: Annotated[
        str, Argument(metavar="ID", help="An episode's id, number or key, or the id of an insight or a candidate.")
    ],
    store: Store,
    scope: KeyScope = None,
    to_json: Json = False,
) -> None:
    """Show what was added to a task's prompts and what each seat did, or how an insight or a candidate was tested."""
    with opened(store) as evolution:
        if trial := next((one for one in evolution.trials() if one.id == name), None):
            tell(to_json, trial, "\n".join(trials.describe(trial)))
        elif insight := evolution.insight(name):
            tests = [one for one in evolution.trials() if name in one.insights]
            tell(to_json, {"insight": insight, "trials": tests}, _insight(insight, tests))
        else:
            found = evolution.explain(find_episode(evolution, name, scope))
            tell(to_json, found, _explanation(found))


def report(
    store: Store,
    output: Annotated[Path, Option("--output", "-o", help="The report's path.")] = Path("report.html"),
    to_json: Json = False,
) -> None:
    """Write a report on the store, as one self-contained HTML page."""
    with opened(store) as evolution:
        write_report(evolution, output)
    tell(to_json, {"report": str(output)}, f"Wrote {output}.")


def _split(skill: Skill) -> dict[str, float]:
    judged = skill.model_dump(include={"judged_total", "judged_count"}) if skill.judged_count else {}
    return dict(zip(("total", "count"), skill.real, strict=True)) | judged


def _record(skill: Skill) -> str:
    real, judged = "{:.4g} of {}".format(*skill.real), f"judged {skill.judged_total:.4g} of {skill.judged_count}"
    return ", ".join([real] * (skill.real[1] > 0 or not skill.judged_count) + [judged] * (skill.judged_count > 0))


def _status(health: Health) -> str:
    def cost(usage: Usage) -> str:
        return f"{usage.calls} calls, {usage.tokens} tokens"

    lag = f"; the oldest feedback has waited {timedelta(seconds=round(health.lag))}" * (health.lag > 0)
    modes = [name for name, on in (("frozen", health.frozen), ("review", health.review)) if on]
    rows = [
        ("tasks", f"{health.tasks}, {health.rated} with feedback ({health.rated / max(health.tasks, 1):.0%})"),
        *[("judged", f"{health.judged} more have only a score from the verifier or a judge")] * bool(health.judged),
        *[("practice", f"{health.practiced} tasks")] * bool(health.practiced),
        ("gain", str(health.gain)),
        *[("rehearsed gain", str(health.rehearsed_gain))] * bool(health.rehearsed_gain),
        *[("trend", str(health.trend))] * bool(health.trend),
        ("insights", ", ".join(f"{name}: {count}" for name, count in health.insights.items()) or "none"),
        *(("work", f"{one.type}: {one}") for one in health.work),
        *((purpose, cost(usage)) for purpose, usage in health.usage.items()),
        *[("saved", "\n".join([f"{saved}.", *shortcuts_taken(saved)])) for saved in [health.savings] if saved],
        ("queue", f"{health.waiting} waiting, {health.parked} parked{lag}"),
        *(("mode", mode) for mode in modes),
        *(("pending", _pending(one)) for one in health.pending[:_PENDING]),
        *[("pending", _DECIDE)] * bool(health.pending),
        *(("recheck", f"{one.id} {one.task[:_PENDING_CHARS]}") for one in health.recheck[:_PENDING]),
        *[("recheck", "Keep one with coevo insights approve ID, or edit or retire it.")] * bool(health.recheck),
        *(("why none", reason) for reason in health.idle),
        *(("warning", warning) for warning in health.warnings),
        *(("failure", f"{event.created:%Y-%m-%d %H:%M} {event.reason}") for event in health.failures),
    ]
    width = max(9, *(len(label) for label, _ in rows))
    return "\n".join(f"{label:{width}} {' '.join(text.split())}" for label, text in rows)


def _pending(insight: Insight) -> str:
    where = f" in the scope {insight.scope!r}" if insight.scope else ""
    said = as_text([shorten(insight.task, _PENDING_CHARS)])[1:-1]
    return f"{insight.id} {said}{where}: {insight.evidence.verdict or 'review mode was on'}"


def _block(label: str, text: str) -> str:
    """Every line is marked, so that no text can pose as one of ours."""
    return "\n".join((f"  {label}", *(f"    | {line}" for line in text.split("\n"))))


def _remark(text: str) -> str:
    return f"  {' '.join(text.split())}"


def _insight(insight: Insight, tests: list[Tested]) -> str:
    row = listing.row(insight)
    lines = [f"{insight.kind.capitalize()} {insight.id}, {row['status']}"]
    lines += [_block(name, row[name]) for name in ("text", "answer") if row[name]]
    facts = ("type", "scope", "holders", "origin", "evidence")
    lines += [_remark(f"{name}: {row[name]}") for name in facts if row[name]]
    lines += [_remark("A person's rule needs no test.")] * (insight.is_order and not tests)
    return "\n".join([*lines, *(line for one in tests for line in ("", *trials.describe(one)))])


def _explanation(found: Explanation) -> str:
    episode = found.episode
    lines = [
        f"Episode {episode.id}, number {episode.number}, under {episode.policy}",
        _block("task", episode.task.text),
    ]
    lines += [_remark(reason) for reason in found.why]
    for prompt in found.prompts:
        lines += ["", f"Run {prompt.run} ({prompt.step}), {prompt.profile}"]
        added = prompt.briefing.system(task=episode.task)
        lines += [_block("after its own system prompt", added) if added else "  nothing was added to its system prompt"]
        for one in prompt.briefing.examples:
            shown = ("with the tool calls", calls_text(one.tool_calls))
            lines += [_block(f"example {one.id}", one.task)]
            lines += [_block("with the check", one.check)] * bool(one.check)
            lines += [_block(*shown) if one.tool_calls else _block("with the answer", one.answer)]
        lines += [_block("withheld for its A/B test", text) for text in prompt.withheld]
        lines += [f"  {prompt.forgotten} insights have since been forgotten"] * bool(prompt.forgotten)
        lines += [_block(*entry) for entry in traces.entries(prompt.trace, _ENTRIES, _ENTRY_CHARS)]
        lines += [_block("it said", as_text(prompt.answer))]
    score = "none" if episode.score is None else f"{episode.score:.2g}"
    score += f", from {episode.judge} and not from real feedback" * bool(episode.judge and episode.feedback)
    lines += ["", f"Score: {score}", *(_block(*entry) for entry in traces.feedback(episode, _ENTRY_CHARS))]
    lines += [_remark(f"{event.kind}: {reason_of(event)}") for event in found.events]
    return "\n".join([*lines, *(line for one in found.trials for line in ("", *trials.describe(one)))])
