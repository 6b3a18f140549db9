"""`coevo teach`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from coevo_plugins.cli.shared import Json, Named, Store, named_columns, opened, tell
from coevo_plugins.cli.terminal import counter, plain
from coevo_plugins.engine.oversight import warm_start


def teach(
    file: Annotated[Path, Argument(help="Tasks with their right answers: JSONL, JSON, CSV, TSV or xlsx.")],
    store: Store,
    scope: Annotated[str | None, Option(help="The scope of rows that name none. By default, all scopes.")] = None,
    agent: Annotated[
        list[str] | None, Option(help="A seat that gets them. By default, every agent that answers by itself.")
    ] = None,
    column: Named = None,
    embedder: Annotated[str | None, Option(help="The embedder that your application uses, if not the default.")] = None,
    plugin: Annotated[list[str] | None, Option(help="An installed plugin to use, as for redaction.")] = None,
    to_json: Json = False,
) -> None:
    """Load labelled history as examples, with no model call."""
    columns = named_columns(column, warm_start.FIELDS)
    warm_start.read(file, columns, scope, ())  # so that a bad file leaves no empty store behind
    with (
        opened(store, new=not agent, plugins=plugin or (), embedder=embedder) as evolution,
        counter(plain(file.name)) as show,
    ):
        event = evolution.add_examples(file, scope=scope, agents=agent or (), columns=columns, progress=show)
    undo = f" To undo this, run: coevo rollback {event.data['undo']}" if event.data["undo"] else ""
    tell(to_json, event, f"Examples added: {event.data['added']}. Already known: {event.data['known']}.{undo}")
