"""`coevo insights`, and the commands under it."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Argument, Option

from coevo_plugins.cli import trials
from coevo_plugins.cli.shared import Json, Store, opened, table, tell
from coevo_plugins.cli.terminal import plain
from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.writes.trust import TO_ALL
from coevo_plugins.records.answers import text_or_object
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import Insight
from coevo_plugins.report import listing

app = typer.Typer(invoke_without_command=True)

Id = Annotated[str, Argument(help="An insight's id.")]
Type = Annotated[str | None, Option("--type", help="Only this task type.")]
Scope = Annotated[str | None, Option(help="Only this scope (tenant).")]
Off = Annotated[bool, Option("--off", help="Turn it off again.")]


@app.callback()
def insights(
    context: typer.Context,
    store: Annotated[str | None, Option(envvar="COEVO_STORE", help="The store: a path or a database URL.")] = None,
    search: Annotated[str | None, Option(help="Only those that contain all these words.")] = None,
    kind: Annotated[str | None, Option(help="lesson, example or comment.")] = None,
    status: Annotated[str | None, Option(help="pending, active, trial, proven, retired or withdrawn.")] = None,
    type: Type = None,
    scope: Scope = None,
    holder: Annotated[str | None, Option(help="Only those held by this agent or profile.")] = None,
    limit: Annotated[int | None, Option(min=1, help="The latest N. By default 30, and with --json all.")] = None,
    to_json: Json = False,
) -> None:
    """List insights with their origin, holders and evidence, or add, edit, pin, retire, approve and reject them."""
    if context.invoked_subcommand:
        # So that --store and --json may also come before the subcommand.
        given = {"store": store, "to_json": to_json}
        context.default_map = {context.invoked_subcommand: {name: value for name, value in given.items() if value}}
        return
    if store is None:
        raise SetupError("No store was given. Pass --store, or set COEVO_STORE.")
    filters: dict[str, Any] = {"status": status, "type": type, "scope": scope, "holder": holder, "search": search}
    with opened(store) as evolution:
        found = evolution.insights(**filters, **{"kind": kind} if kind else {})  # type: ignore[arg-type]
        found = [one for one in found if one.kind == kind or one.kind != "note"]
        waiting = len(evolution.insights(status="pending"))
        tested = "" if to_json or kind or status or search else trials.latest(evolution, holder, type, scope)
    shown = found[-(limit or (len(found) if to_json else 30)) :]
    table(to_json, shown, ("id", "insight", "for", "origin and evidence"), map(_row, shown))
    if not to_json and len(shown) < len(found):
        print(f"The latest {len(shown)} of {len(found)}. --limit shows more.")
    if not to_json and waiting and status != "pending":
        print(f"{waiting} wait for approval: see --status pending.")
    if tested:
        print(plain(f"\n{tested}"))


@app.command()
def add(
    text: Annotated[str, Argument(help="The lesson.")],
    store: Store,
    type: Type = None,
    scope: Scope = None,
    agent: Annotated[list[str] | None, Option(help="An agent that gets it. By default, all agents.")] = None,
    replaces: Annotated[str | None, Option(help="The id or the text of a rule that it replaces.")] = None,
    to_json: Json = False,
) -> None:
    """Write a lesson of your own."""
    with opened(store) as evolution:
        added = evolution.add_insight(text, type=type, scope=scope, agents=agent or (), replaces=replaces)
        _done(to_json, added, "Added")


@app.command()
def edit(
    id: Id,
    store: Store,
    text: Annotated[str | None, Option(help="The new text of a lesson or a comment.")] = None,
    answer: Annotated[str | None, Option(help="An example's new answer. A JSON object, if it has fields.")] = None,
    to_json: Json = False,
) -> None:
    """Replace an insight with a changed one, which has a new id."""
    with opened(store) as evolution:
        _done(to_json, evolution.edit_insight(id, text, answer=text_or_object(answer)), "It is now")


@app.command()
def pin(id: Id, store: Store, off: Off = False, to_json: Json = False) -> None:
    """Always show an insight, and let no plugin retire it."""
    with opened(store) as evolution:
        _done(to_json, evolution.pin_insight(id, not off), "Unpinned" if off else "Pinned")


@app.command()
def retire(id: Id, store: Store, to_json: Json = False) -> None:
    """Stop showing an insight, and keep the same one from being learned again."""
    with opened(store) as evolution:
        _done(to_json, evolution.retire_insight(id), "Retired")


@app.command()
def approve(
    store: Store,
    ids: Annotated[list[str] | None, Argument(help="The ids of the insights to approve.")] = None,
    every: Annotated[
        bool, Option("--all", help="Approve all that are waiting, except conflicts and possible leaks.")
    ] = False,
    to_json: Json = False,
) -> None:
    """Accept proposals, conflicts and other insights that are waiting, so that agents are shown them.

    A comment that waits becomes a staff comment. Approve a staff comment, by its id, to make it a rule.
    """
    if bool(ids) == every:
        raise SetupError("Give either the ids to approve or --all. coevo insights --status pending shows them.")
    with opened(store) as evolution:
        waiting = _waiting(
            evolution,
            ids,
            "approved",
            [*evolution.insights("comment"), *evolution.status(last=1).recheck] if ids else (),
        )
        yours = [one for one in evolution.insights() if one.protected or one.is_order] if every else []
        left = [one for one in waiting if every and _needs_a_look(one, yours)]
        approved = [evolution.approve_insight(one.id) for one in waiting if one not in left]
    more = f" {len(left)} would overrule a person or spread personal details, and must be approved by id." * bool(left)
    tell(to_json, approved, f"Approved {len(approved)}.{more}")


@app.command()
def reject(
    ids: Annotated[list[str], Argument(help="The ids of the insights to reject.")], store: Store, to_json: Json = False
) -> None:
    """Turn down insights that are waiting. The same ones are not proposed again."""
    with opened(store) as evolution:
        rejected = [evolution.retire_insight(one.id) for one in _waiting(evolution, ids, "rejected")]
    tell(to_json, rejected, f"Rejected {len(rejected)}.")


def _needs_a_look(insight: Insight, yours: Sequence[Insight]) -> bool:
    """Sharing a rule replaces each scope's copy of it, which overrules nobody."""
    against = [one for one in yours if one.id in (*insight.replaces, *insight.rivals)]
    overrules = any(one.protected or one.text != insight.text for one in against)
    return overrules or insight.evidence.verdict.startswith(TO_ALL)


def _waiting(evolution: Evolution, ids: list[str] | None, verb: str, also: Sequence[Insight] = ()) -> list[Insight]:
    waiting = [*evolution.insights(status="pending"), *also]
    if unknown := set(ids or ()) - {one.id for one in waiting}:
        raise SetupError(f"No insight {min(unknown)!r} is waiting for approval, so none was {verb}.")
    return [one for one in waiting if not ids or one.id in ids]


def _done(to_json: bool, insight: Insight, verb: str) -> None:
    tell(to_json, insight, f"{verb} {insight.id}.")


def _row(insight: Insight) -> tuple[str, ...]:
    row = listing.row(insight)
    text = row["text"][:300] + (f"\n-> {row['answer'][:200]}" if row["answer"] else "")
    about = (row["type"] or "any type", row["scope"] and f"scope {row['scope']}", row["holders"])
    return (
        f"{insight.id}\n{insight.kind}, {row['status']}",
        text,
        "\n".join(filter(None, about)),
        f"{row['origin']}\n{row['evidence']}",
    )
