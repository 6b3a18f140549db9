"""`coevo feedback`, `freeze`, `review`, `undo`, `checkpoint`, `rollback`, `forget`, `export` and `import`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from coevo_plugins.cli.insights import Off
from coevo_plugins.cli.shared import Encoding, Json, KeyScope, Named, Store, named_columns, opened, table, tell
from coevo_plugins.cli.terminal import warn
from coevo_plugins.files.rows import Reading
from coevo_plugins.records.answers import text_or_object
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.task import tagged
from coevo_plugins.report import write_insights
from coevo_plugins.streams import outcomes

_LEARNED_BY = "A process that has the agents will learn from it."
_UNSIGNED = " A comment without --by staff waits for approval. For a standing order, give it as --rule."


def feedback(
    store: Store,
    episode: Annotated[str | None, Argument(help="An episode's id.")] = None,
    key: Annotated[str | None, Option(help="Your own key, in place of the id.")] = None,
    scope: KeyScope = None,
    score: Annotated[str | None, Option(help="From 0 to 1, a percentage, or yes or no.")] = None,
    expected: Annotated[str | None, Option(help="The right answer. A JSON object, if it has fields.")] = None,
    comment: Annotated[str | None, Option(help="A remark on this answer. Add --by staff to have it used.")] = None,
    rule: Annotated[str | None, Option(help="A standing order, shown word for word from now on.")] = None,
    replaces: Annotated[str | None, Option(help="The id or the text of the rule that --rule replaces.")] = None,
    withdraw: Annotated[
        bool, Option("--withdraw", help="Take back the episode's feedback, with what it taught.")
    ] = False,
    seat: Annotated[str | None, Option(help="The team member or predictor that the feedback is about.")] = None,
    expected_calls: Annotated[
        str | None,
        Option(metavar="JSON", help="The tool calls that it should have made, each with a name and arguments."),
    ] = None,
    speaker: Annotated[str | None, Option(help="The member who should have taken the task.")] = None,
    by: Annotated[
        str | None,
        Option(
            help="staff or customer. Without it, a comment waits for approval. With --file: for rows that don't say."
        ),
    ] = None,
    share: Annotated[
        bool, Option("--share", help="Staff only: teach every scope, and not just the task's own.")
    ] = False,
    file: Annotated[Path | None, Option(help="A file of feedback: JSON(L), CSV, TSV, xlsx or Parquet.")] = None,
    column: Named = None,
    encoding: Encoding = None,
    dry_run: Annotated[bool, Option("--dry-run", help="With --file: print what was read, and record nothing.")] = False,
    plugin: Annotated[list[str] | None, Option(help="An installed plugin to use, as for redaction.")] = None,
    to_json: Json = False,
) -> None:
    """Record feedback on one answer, or on many from a file."""
    said = any(one is not None for one in (score, expected, comment, rule, replaces, seat, expected_calls, speaker))
    single = said or episode is not None or key is not None
    if (file is not None) == single or (dry_run and not file) or (withdraw and (said or share or not single)):
        raise SetupError(
            "Give an episode with --score, --expected, --expected-calls, --speaker, --comment or --rule, or with only "
            "--withdraw; or else --file, perhaps with --dry-run."
        )
    teacher: dict[str, Any] = {"by": by, "share": share}
    with opened(store, plugins=plugin or ()) as evolution, tagged(scope=scope):
        if withdraw:
            evolution.withdraw_feedback_sync(episode, key=key, by=teacher["by"])
            tell(to_json, {"withdrawn": 1}, "Withdrawn, with what it taught.")
            return
        if file is None:
            value = None if score is None else outcomes.parse_score(score)
            calls = None
            if expected_calls is not None:
                calls = outcomes.parse_calls(expected_calls, evolution.episode(episode, key=key))
            evolution.feedback_sync(
                episode,
                key=key,
                score=value,
                expected=text_or_object(expected),
                comment=comment,
                rule=rule,
                replaces=replaces,
                seat=seat,
                speaker=speaker,
                expected_calls=calls,
                **teacher,
            )
            tell(to_json, {"recorded": 1}, f"Recorded. {_LEARNED_BY}{_UNSIGNED * bool(comment and not by)}")
            return
        reading = Reading(named_columns(column, outcomes.COLUMNS), encoding)
        read = outcomes.give_file(evolution, file, reading, dry_run=dry_run, **teacher)
    if dry_run:
        tell(to_json, read, "\n".join(json.dumps(one, ensure_ascii=False) for one in read))
    else:
        customers = sum(one.get("by") == "customer" for one in read)
        whose = f"{len(read) - customers} count as staff's, and {customers} as customers'."
        unsigned = _UNSIGNED * any("comment" in one and "by" not in one for one in read)
        tell(to_json, {"recorded": len(read)}, f"Outcomes recorded: {len(read)}. {whose} {_LEARNED_BY}{unsigned}")


def freeze(store: Store, off: Off = False, to_json: Json = False) -> None:
    """Keep serving what was learned, and stop learning."""
    with opened(store) as evolution:
        tell(to_json, evolution.freeze(not off), "Learning is on." if off else "Learning is frozen. --off resumes it.")


def review(store: Store, off: Off = False, to_json: Json = False) -> None:
    """Show no new insight to an agent until it is approved."""
    with opened(store) as evolution:
        tell(
            to_json,
            evolution.review(not off),
            "Review is off." if off else "New insights now wait for coevo insights approve.",
        )


def undo(
    event: Annotated[int, Argument(help="An event's number, from coevo log.")], store: Store, to_json: Json = False
) -> None:
    """Take back one change by a person, and leave everything since as it is."""
    with opened(store) as evolution:
        done = evolution.undo(event)
    tell(to_json, done, f"Undone. To do it again, undo event {done.number}.")


def checkpoint(
    store: Store,
    name: Annotated[str | None, Argument(help="A name. Omit it to list all.")] = None,
    to_json: Json = False,
) -> None:
    """Name the current state of what was learned, to roll back to later."""
    with opened(store) as evolution:
        if name is None:
            made = evolution.checkpoints()
            table(
                to_json, made, ("checkpoint", "time (UTC)"), ((one, f"{at:%Y-%m-%d %H:%M}") for one, at in made.items())
            )
        else:
            tell(to_json, evolution.checkpoint(name), f"Saved the checkpoint {name}.")


def rollback(
    to: Annotated[str, Argument(help="A checkpoint's name, or an event's number.")], store: Store, to_json: Json = False
) -> None:
    """Restore what was learned to a checkpoint, or to just after an event."""
    with opened(store) as evolution:
        before, event = evolution.insights("lesson"), evolution.rollback(to)
        left = {one.id for one in evolution.insights("lesson")}
    gone = [f"\n- rule: {' '.join(one.text.split())}" for one in before if one.id not in left]
    tell(to_json, event, f"Rolled back to {to}. To undo this, roll back to {event.data['undo']}.{''.join(gone)}")


def forget(
    store: Store,
    episode: Annotated[str | None, Argument(help="An episode's id.")] = None,
    scope: Annotated[str | None, Option(help="Erase this whole scope instead.")] = None,
    to_json: Json = False,
) -> None:
    """Erase an episode or a scope, and all that was derived from it. This can't be undone."""
    with opened(store) as evolution:
        event = evolution.forget(episode, scope=scope)
    counts = event.data
    shared = f" {counts['shared']} of those were in use in every scope." if "shared" in counts else ""
    tell(to_json, event, f"Erased. Episodes: {counts['episodes']}, insights: {counts['insights']}.{shared}")


def export(
    store: Store,
    output: Annotated[Path, Option("--output", "-o", help=".json for the whole store, .md or .csv for its insights.")],
    trajectories: Annotated[bool, Option("--trajectories", help="Practice's rewarded replies, as JSONL.")] = False,
    to_json: Json = False,
) -> None:
    """Write the whole store as JSON, or its insights as Markdown or CSV."""
    with opened(store) as evolution:
        if trajectories:
            if not evolution.export_trajectories(output):
                warn("The store has no trajectories. They come from coevo practice.")
        elif output.suffix.lower() == ".json":
            evolution.export_store(output)
        else:
            write_insights(evolution, output)
    tell(to_json, {"export": str(output)}, f"Wrote {output}.")


def import_(
    file: Annotated[Path, Argument(help="What coevo export wrote as JSON.")], store: Store, to_json: Json = False
) -> None:
    """Make a new store from an export."""
    with opened(":memory:", new=True) as trial:
        trial.import_store(file)  # so that a bad file leaves no empty store behind
    with opened(store, new=True) as evolution:
        evolution.import_store(file)
        health = evolution.status()
    tell(to_json, health, f"Imported {health.tasks} episodes and {sum(health.insights.values())} insights.")
