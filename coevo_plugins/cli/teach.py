"""`coevo teach`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from coevo_plugins.cli.shared import Encoding, Json, Named, Part, Store, named_columns, opened, store_flag, tell
from coevo_plugins.cli.terminal import counter, plain
from coevo_plugins.engine.evolution import Evolution
from coevo_plugins.engine.oversight import imported, warm_start
from coevo_plugins.files import traces
from coevo_plugins.files.rows import Reading
from coevo_plugins.records.changes import Event
from coevo_plugins.records.errors import SetupError

_FILES = (
    "Tasks with their right answers: JSON(L), CSV, TSV, xlsx or Parquet. Or rated traces from LangSmith, Langfuse or "
    "OpenTelemetry, whose scores may be in a second file."
)


def teach(
    file: Annotated[list[Path], Argument(help=_FILES)],
    store: Store,
    scope: Annotated[str | None, Option(help="The scope of rows that name none. By default, all scopes.")] = None,
    agent: Annotated[
        list[str] | None, Option(help="A seat that gets them. By default, every agent that answers by itself.")
    ] = None,
    column: Named = None,
    encoding: Encoding = None,
    part: Part = None,
    by: Annotated[str | None, Option(help="For traces: who gave the scores from the API, staff or customer.")] = None,
    scale: Annotated[
        str | None, Option(metavar="WORST:BEST", help="For traces: the scores' range, such as 1:5.")
    ] = None,
    embedder: Annotated[str | None, Option(help="The embedder that your application uses, if not the default.")] = None,
    plugin: Annotated[list[str] | None, Option(help="An installed plugin to use, as for redaction.")] = None,
    to_json: Json = False,
) -> None:
    """Load labelled history as examples, or rated traces as tasks to learn from. It makes no model call."""
    is_new = "://" not in store and not Path(store).expanduser().exists()
    # A run in a table has columns too, and naming its text or answer says to read it so.
    as_rows = part or any(one.startswith(("text=", "expected")) for one in column or ())
    if is_traces := bool(file[1:]) or (not as_rows and traces.is_export(file[0])):
        if agent and agent[1:]:
            raise SetupError("For traces, --agent names the one agent that answered. Give it once.")
        known: dict[str, Any] = {"columns": named_columns(column, imported.FIELDS), "by": by, "scale": _scale(scale)}

        def load(evolution: Evolution, show: Any) -> Event:
            return evolution.import_traces(
                *file, agent=agent[0] if agent else None, scope=scope, progress=show, **known
            )

    else:
        if by or scale:
            raise SetupError(f"--by and --scale are for traces, and {file[0]} holds none.")
        known = {"columns": named_columns(column, warm_start.FIELDS), "encoding": encoding, "part": part}

        def load(evolution: Evolution, show: Any) -> Event:
            return evolution.add_examples(file[0], scope=scope, agents=agent or (), progress=show, **known)

    if is_new:  # so that a bad file leaves no empty store behind
        with warnings.catch_warnings(action="ignore"), opened(":memory:", new=True) as trial:
            _ = load(trial, None) if is_traces else warm_start.read(file[0], Reading(**known), scope, ())
    with (
        opened(store, new=is_traces or not agent, plugins=plugin or (), embedder=embedder) as evolution,
        counter(plain(file[0].name)) as show,
    ):
        event = load(evolution, show)
    data = event.data
    said = f"{'Traces' if is_traces else 'Examples'} added: {data['added']}. Already known: {data['known']}."
    if is_traces and isinstance(agents := data["agents"], list):
        said += f" Not rated: {data['unrated']}."
        said += f" The score is {data['score']!r}, from {scale or '0:1'}, worst to best." * bool(data["score"])
        said += f" They are learned from when {', '.join(map(str, agents))} next runs, "
        said += "or now with: coevo worker --app MODULE:ATTR --once."
    said = f"Made the store {store}. " * is_new + said
    undo = f" To undo this, run: coevo rollback {data['undo']} {store_flag(store)}" if data["undo"] else ""
    tell(to_json, event, said + undo)


def _scale(given: str | None) -> tuple[float, float] | None:
    try:
        worst, best = map(float, (given or "0:1").split(":"))
    except ValueError:
        raise SetupError(f"--scale takes the worst score and the best, such as 1:5, not {given!r}.") from None
    return (worst, best) if given else None
