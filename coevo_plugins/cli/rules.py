"""`coevo rules`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coevo_plugins.cli import trials
from coevo_plugins.cli.shared import Json, Store, opened, store_flag, tell
from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.oversight import rules_file
from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.files.writing import write_file
from coevo_plugins.records.describing import evidence_of, source_of
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.rulebook import Rulebook
from coevo_plugins.report import write_skill


def rules(
    store: Store,
    agent: Annotated[str | None, Argument(help="Only this agent's rules.")] = None,
    type: Annotated[str | None, Option("--type", help="The rules that a task of this type gets.")] = None,
    scope: Annotated[str | None, Option(help="The rules that a task in this scope (tenant) gets.")] = None,
    save: Annotated[Path | None, Option(help="Write them to this Markdown file, to be edited.")] = None,
    load: Annotated[Path | None, Option(help="Apply the edits in this Markdown file. It can be undone.")] = None,
    skill: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write what was learned to DIR/SKILL.md, for agents that aren't wrapped."),
    ] = None,
    to_json: Json = False,
) -> None:
    """Print each agent's rulebook as its model sees it, with every rule's source and evidence."""
    if load and (save or agent or type or scope):
        raise SetupError("--load applies a whole file, so it takes no agent, --type, --scope or --save.")
    if skill and (save or load):
        raise SetupError("--skill can't go with --save or --load.")
    with opened(store) as evolution:
        if load:
            _load(evolution, load, store, to_json)
            return
        books = _chosen(evolution, agent, type, scope)
        if skill:
            paths = [*map(str, write_skill(evolution, skill, agent=agent, type=type, scope=scope))]
            tell(to_json, {"skills": paths}, f"Wrote {', '.join(paths)}.")
            return
        if save:
            write_file(save, rules_file.render(books), evolution.store)
            command = f"coevo rules {store_flag(store)} --load {shlex.quote(str(save))}"
            tell(to_json, {"saved": str(save)}, f"Wrote {save}. Edit it, and then run: {command}")
            return
        tested = trials.latest(evolution, agent, type, scope)
    facts = [{**dict(book), "text": book.text} for book in books]
    text = describe(books) or "No agent has a rule yet. Give one with rule= in feedback."
    tell(to_json, facts, f"{text}\n\n{tested}".rstrip())


def _load(evolution: Evolution, path: Path, store: str, to_json: bool) -> None:
    def listed() -> dict[str, None]:
        books = evolution.rulebooks()
        return dict.fromkeys(f"{book.agent}: {' '.join(rule.task.split())}" for book in books for rule in book.rules)

    before = listed()
    done = evolution.load_rules(path).data
    after = listed()
    lines = [*(f"- {one}" for one in before if one not in after), *(f"+ {one}" for one in after if one not in before)]
    counts = ", ".join(f"{count} {edit}" for edit, count in done.items() if edit != "undo")
    lines.append(f"Loaded: {counts}. To undo it: coevo rollback {done['undo']} {store_flag(store)}")
    tell(to_json, done, "\n".join(lines))


def _chosen(evolution: Evolution, agent: str | None, type: str | None, scope: str | None) -> list[Rulebook]:
    agents = [profile.agent for profile in evolution.profiles()]
    if agent is not None and agent not in agents:
        raise SetupError(f"There is no agent {agent!r}. {suggest(agent, agents)}")
    return [book for book in evolution.rulebooks(type=type, scope=scope) if agent in (None, book.agent)]


def describe(books: Sequence[Rulebook]) -> str:
    lines = []
    for book in books:
        about = (book.agent, book.type and f"on the type {book.type}", book.scope and f"in the scope {book.scope}")
        heading = book.text.partition("\n")[0]
        lines += [" ".join(", ".join(filter(None, about)).split()), f"  {heading}"]
        for at, rule in enumerate(book.rules, 1):
            state = ", ".join(filter(None, (rule.id, "on trial" * (rule.status == "trial"), "pinned" * rule.pinned)))
            said = filter(None, (state, source_of(rule), evidence_of(rule, book.repeats.get(rule.id, 0))))
            lines += [f"  {at}. {' '.join(rule.task.split())}", f"     ({' '.join('; '.join(said).split())})"]
        if book.worked_examples:
            lines.append(f"  Worked examples ({evidence_of(book.worked_examples[0])}):")
        for one in book.worked_examples:
            parts = (("- ", one.task), ("  Check: ", one.check), ("  Answer: ", one.answer))
            lines += [f"  {label}{' '.join(text.split())[:400]}" for label, text in parts]
        lines.append("")
    return "\n".join(lines).rstrip()
