"""`coevo promote`."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

import typer
from typer import Argument, Option

from coevo_plugins.cli.shared import Json, must_exist, opened, store_flag, tell
from coevo_plugins.cli.terminal import console
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.status import Promotion

_LISTED = 5  # of the examples and of the comments. Every rule is listed.


def promote(
    source: Annotated[str, Argument(help="The store that has learned, such as staging's. It is only read.")],
    target: Annotated[str, Argument(help="The store that gets it, such as the live one.")],
    yes: Annotated[bool, Option("--yes", help="Do it without asking. Otherwise there is a preview.")] = False,
    to_json: Json = False,
) -> None:
    """Bring what one store has learned into another, which keeps its own rules and history. One rollback undoes it."""
    must_exist(source, "Check the source.")
    must_exist(target, "Start your application on it once, or make it with coevo export and coevo import.")
    with opened(source) as theirs, opened(target) as evolution:
        with console(stderr=True).status("Comparing the stores"):
            found = evolution.promote(theirs, preview=not yes)
        if found.changes and not yes and not to_json and sys.stdin.isatty():
            tell(False, None, "\n".join(_described(found)))
            if not typer.confirm("Promote these?"):
                raise typer.Exit(1)
            found, lines = evolution.promote(theirs), []
        else:
            lines = list(_described(found))
    if found.undo:
        lines.append(f"Promoted. To undo it and nothing else: coevo undo {found.event} {store_flag(target)}")
        lines.append(f"To go back to just before it: coevo rollback {found.undo} {store_flag(target)}")
    else:
        lines.append(
            "This is a preview, and nothing was changed. Add --yes to do it."
            if found.changes
            else "There is nothing to promote."
        )
    tell(to_json, found, "\n".join(lines))


def _described(found: Promotion) -> Iterator[str]:
    yield from _listed("+", found.added)
    yield from _listed("-", found.retired)
    if found.moved:
        yield "These take the source's new order:"
        yield from _listed("~", found.moved)
    yield from (f"+ persona for {one.id}: {' '.join(one.persona.split())}" for one in found.profiles)
    if found.skills:
        yield f"+ {len(found.skills)} skills start from the source's scores"
    if found.kept:
        yield "These are the target's own, so they stay, though the source has retired them or has another answer:"
        yield from _listed("=", found.kept)
    if found.strangers and found.changes:
        yield f"The target has never seen these agents, and what is theirs waits for them: {', '.join(found.strangers)}"


def _listed(sign: str, insights: Sequence[Insight]) -> Iterator[str]:
    counts = Counter[str]()
    for one in sorted(insights, key=lambda one: one.kind != "lesson"):
        counts[one.kind] += 1
        said = one.task if one.kind == "lesson" else f"{one.task[:80]} -> {one.answer[:120]}"
        where = f" (only in the scope {one.scope})" if one.scope else ""
        if one.kind == "lesson" or counts[one.kind] <= _LISTED:
            yield " ".join(f"{sign} {'rule' if one.kind == 'lesson' else one.kind}{where}: {said}".split())
    yield from (
        f"{sign} and {count - _LISTED:,} more {kind}s"
        for kind, count in counts.items()
        if kind != "lesson" and count > _LISTED
    )
