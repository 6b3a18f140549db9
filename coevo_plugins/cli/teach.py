"""`coevo teach`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from coevo_plugins.cli.shared import Encoding, Json, Named, Part, Store, named_columns, opened, store_flag, tell
from coevo_plugins.cli.terminal import counter, plain
from coevo_plugins.engine.oversight import warm_start
from coevo_plugins.files.rows import Reading


def teach(
    file: Annotated[Path, Argument(help="Tasks with their right answers: JSON(L), CSV, TSV, xlsx or Parquet.")],
    store: Store,
    scope: Annotated[str | None, Option(help="The scope of rows that name none. By default, all scopes.")] = None,
    agent: Annotated[
        list[str] | None, Option(help="A seat that gets them. By default, every agent that answers by itself.")
    ] = None,
    column: Named = None,
    encoding: Encoding = None,
    part: Part = None,
    embedder: Annotated[str | None, Option(help="The embedder that your application uses, if not the default.")] = None,
    plugin: Annotated[list[str] | None, Option(help="An installed plugin to use, as for redaction.")] = None,
    to_json: Json = False,
) -> None:
    """Load labelled history as examples, with no model call."""
    columns = named_columns(column, warm_start.FIELDS)
    known: dict[str, Any] = {"columns": columns, "encoding": encoding, "part": part}
    if "://" not in store and not Path(store).expanduser().exists():  # so that a bad file leaves no empty store behind
        with warnings.catch_warnings(action="ignore"):
            warm_start.read(file, Reading(**known), scope, ())
    with (
        opened(store, new=not agent, plugins=plugin or (), embedder=embedder) as evolution,
        counter(plain(file.name)) as show,
    ):
        event = evolution.add_examples(file, scope=scope, agents=agent or (), progress=show, **known)
    command = f"coevo rollback {event.data['undo']} {store_flag(store)}"
    undo = f" To undo this, run: {command}" if event.data["undo"] else ""
    tell(to_json, event, f"Examples added: {event.data['added']}. Already known: {event.data['known']}.{undo}")
