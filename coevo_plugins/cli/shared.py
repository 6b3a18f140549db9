"""What the commands that work on an existing store have in common."""

import json
import shlex
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from rich.table import Column, Table
from typer import Option

from coevo_plugins.cli.terminal import console, plain
from coevo_plugins.engine.evolution import Evolution, has_agents
from coevo_plugins.engine.plugins.policy_loading import suggest
from coevo_plugins.records.answers import as_json
from coevo_plugins.records.errors import SetupError, StoreError
from coevo_plugins.records.task import tagged
from coevo_plugins.streams.agents import import_object

Store = Annotated[str, Option(envvar="COEVO_STORE", help="The store: a path or a database URL.")]
APP = Option(metavar="MODULE:ATTR", help="Your Evolution, or what coevolve() returned.")
Models = Annotated[
    list[str] | None,
    Option(help="A model's name, or local:NAME to run it here. Repeat for a pool. With --agent, it writes lessons."),
]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible endpoint. Its key is read from OPENAI_API_KEY.")]
Agent = Annotated[str | None, Option(metavar="MODULE:ATTR", help="Your own agent, or a list of them.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
KeyScope = Annotated[str | None, Option(help="The scope of the key, if several scopes use the same key.")]
Named = Annotated[
    list[str] | None, Option(metavar="FIELD=NAME", help="A field's column, or A+B to join two. Repeatable.")
]
Encoding = Annotated[str | None, Option(help="The file's encoding, such as cp1250. By default it is guessed.")]
Part = Annotated[str | None, Option(metavar="KEY", help="The list to read, in a JSON file that has several.")]


@contextmanager
def opened(
    store: str, *, new: bool = False, plugins: Sequence[str] = (), embedder: str | None = None
) -> Iterator[Evolution]:
    if not new:
        must_exist(store)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the command fails with the same cause
        evolution = Evolution(store=store, policy="none", plugins=plugins, embedder=embedder, learning="off")
    with evolution:
        yield evolution


def must_exist(store: str, advice: str = "Check --store or COEVO_STORE.") -> None:
    if "://" not in store and not Path(store).expanduser().exists():
        raise StoreError(f"There is no store {store}. {advice}")


def load_app(spec: str) -> Evolution:
    found = import_object(spec, "--app")
    evolution = getattr(found, "evolution", found)
    if not isinstance(evolution, Evolution):
        raise SetupError(
            f"--app takes an Evolution or what coevolve() returned, and {spec} is a {type(found).__name__}."
        )
    if not has_agents(evolution):
        raise SetupError(f"{spec} has no agents. Bind them when the module is imported.")
    return evolution


def find_episode(evolution: Evolution, name: str, scope: str | None) -> str:
    """By its id, the application's key, or its number."""
    with tagged(scope=scope):
        found = evolution.episode(name) or evolution.episode(key=name)
    if (found := found or (evolution.episode(int(name)) if name.isdecimal() else None)) is None:
        raise SetupError(f"There is no episode {name!r}, by id, key or number.")
    return found.id


def tell(to_json: bool, facts: Any, text: str) -> None:
    print(json.dumps(as_json(facts)) if to_json else plain(text))


def table(to_json: bool, facts: Any, head: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if to_json:
        print(json.dumps(as_json(facts)))
        return
    # The first column is what other commands take, so it is never cut.
    shown = Table(Column(head[0], no_wrap=True), *(Column(name, overflow="fold") for name in head[1:]), box=None)
    for row in rows:
        shown.add_row(*(plain(str(cell)) for cell in row))
    console().print(shown if shown.rows else "Nothing to show.")


def named_columns(given: Sequence[str] | None, fields: Collection[str]) -> dict[str, str]:
    pairs = [entry.partition("=")[::2] for entry in given or ()]
    for field, name in pairs:
        if field not in fields or not name:
            raise SetupError(
                f"--column takes FIELD=NAME, and {field!r} is not a field or has no NAME. {suggest(field, fields)}"
            )
    return dict(pairs)


def store_flag(store: str) -> str:
    """For a command that is printed. A URL is left for the user to fill in, since it may hold a password."""
    return f"--store {'URL' if '://' in store else shlex.quote(store)}"
