"""`coevo run`."""

import asyncio
import json
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from coevo_plugins.cli.shared import Agent, BaseUrl, Encoding, Json, Models, Named, Part, named_columns, tell
from coevo_plugins.cli.terminal import progress, warn
from coevo_plugins.files.columns import COLUMNS
from coevo_plugins.files.rows import Reading
from coevo_plugins.records.answers import as_text
from coevo_plugins.records.errors import ModelError, SetupError
from coevo_plugins.scorers import code
from coevo_plugins.streams import scoring
from coevo_plugins.streams.agents import Chat, check_models, choose_agents, import_object, with_writer
from coevo_plugins.streams.cluster import run_on_ray
from coevo_plugins.streams.reader import Item, read_stream
from coevo_plugins.streams.runner import FeedbackKind, Player, Result, run_stream

_AGAIN = "Finished tasks are saved: the same command resumes."


ScorerName = StrEnum("ScorerName", list(scoring.SCORERS))  # type: ignore[misc]


def run(
    stream: Annotated[Path, Argument(help="A file of tasks: JSON(L), CSV, TSV, xlsx or Parquet.")],
    store: Annotated[str | None, Option(envvar="COEVO_STORE", help="Where what is learned is kept.")] = None,
    model: Models = None,
    base_url: BaseUrl = None,
    agent: Agent = None,
    writer: Annotated[
        str | None, Option(help="A stronger model, to write rules and worked examples. By default, the agent's own.")
    ] = None,
    writer_url: Annotated[
        str | None, Option(help="The writer's endpoint. By default --base-url, and with '' OpenAI's own.")
    ] = None,
    embedder: Annotated[
        str | None, Option(help="A sentence-transformers model, or openai:NAME for the one at OPENAI_BASE_URL.")
    ] = None,
    policy: Annotated[str, Option(help="A policy that coevo plugins lists, or a TOML file.")] = "adaptive",
    scorer: Annotated[
        ScorerName | None,
        Option(
            help="By default 'calls' if the file has expected_calls, 'yesno' if its answers are Yes and No, "
            "'number' if they are worked sums, 'json' if they are lists of numbers or objects, and otherwise 'exact'. "
            "'code' runs model-written code, with no sandbox."
        ),
    ] = None,
    feedback: Annotated[
        FeedbackKind,
        Option(
            help="What learning is told beside the score: the right answer or calls ('expected'), nothing ('score'), "
            "or on a failure the right answer or calls, and the row's comment as staff's comment on that task "
            "('comment') or as a standing rule ('rule'). With 'none' it is told nothing, not even the score."
        ),
    ] = FeedbackKind.expected,
    verifier: Annotated[
        str | None,
        Option(
            metavar="MODULE:ATTR", help="Your check of each answer: (task, answer) -> bool, score or (score, reason)."
        ),
    ] = None,
    feedback_rate: Annotated[float, Option(min=0, max=1, help="The share of tasks that get feedback.")] = 1.0,
    limit: Annotated[int | None, Option(min=1, help="Only the first N tasks.")] = None,
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    max_tokens: Annotated[
        int | None, Option(min=1, help="The most tokens in an answer. The default depends on the scorer.")
    ] = None,
    repeatable: Annotated[bool, Option("--repeatable", help="--agent is safe to run twice on a task.")] = False,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Spread the stream over this Ray cluster.")] = None,
    workers: Annotated[int | None, Option(min=1, help="How many Ray workers. By default, one per CPU.")] = None,
    column: Named = None,
    encoding: Encoding = None,
    part: Part = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what was read, and stop.")] = False,
    to_json: Json = False,
) -> None:
    """Answer each task in a file, then score it and learn from it. Run it again to resume."""
    reading = Reading(named_columns(column, COLUMNS), encoding, part)
    items = read_stream(stream, reading, numbers=scorer == "number")[:limit]
    unlabelled = not scorer and all(one.expected is None and one.expected_calls is None for one in items)
    if verifier and unlabelled and feedback not in (FeedbackKind.none, FeedbackKind.expected):
        raise SetupError(f"--feedback {feedback} needs right answers, and the file has none. Pass --feedback none.")
    if not (verifier and unlabelled):  # or else the verifier gives the scores
        scorer = scorer or ScorerName(scoring.default_for(items))
        scoring.check(items, scorer)
        for doubt in scoring.doubts(items, scorer):
            warn(doubt)
    check = import_object(verifier, "--verifier") if verifier else None
    if model and not agent:
        check_models(model, items)
    if dry_run:
        read = [item.as_row() for item in items]
        tell(
            to_json, {"tasks": len(read), "read": read}, "\n".join(json.dumps(one, ensure_ascii=False) for one in read)
        )
        return
    if store is None:
        raise SetupError("No store was given. Pass --store to say where to keep what is learned.")
    if scorer == "code":
        warn(code.WARNING)
    if writer_url is not None and not writer:
        raise SetupError("--writer-url needs --writer.")
    if writer and agent and model:
        raise SetupError("With --agent, --model names the writer too. Give only one of --model and --writer.")
    if workers and not ray:
        raise SetupError("--workers needs --ray.")
    if "://" not in store and store != ":memory:":
        store = str(Path(store).expanduser().absolute())  # a worker's folder is not ours
    options: dict[str, Any] = {
        "store": store,
        "policy": Path(policy).absolute() if policy.endswith(".toml") else policy,
        "seed": seed,
        "feedback": feedback,
        "feedback_rate": feedback_rate,
        "repeatable": repeatable or None,
        "verifier": check,
        **({"embedder": embedder} if embedder else {}),
    }
    short = scorer == "exact" and not any(item.tools or len(as_text(item.expected)) > 80 for item in items)
    build: Callable[[], tuple[Any, Chat | None]] = partial(
        choose_agents, agent, model or [], base_url, max_tokens, short
    )
    if writer:
        build = partial(with_writer, build, writer, base_url if writer_url is None else writer_url or None)
    agents: Any = []
    # The user's agent may print, and standard output is for the result.
    with redirect_stdout(sys.stderr):
        try:
            with progress(stream.name, len(items)) as show:
                if ray:
                    result = run_on_ray(partial(_player, build, items, scorer, **options), items, ray, workers, show)
                else:
                    agents, reflecting = build()
                    scores = scoring.SCORERS[scorer] if scorer else None
                    work = run_stream(agents, items, scores, model=reflecting, progress=show, **options)
                    result = asyncio.run(work)
        except KeyboardInterrupt:
            warn(f"Stopped. {_AGAIN}")
            raise typer.Exit(130) from None
        except ModelError as error:
            raise ModelError(f"{error} {_AGAIN}") from error
    if not agent and (cut := sum(one.truncated for one in agents)):
        warn(f"{cut} answers reached the output cap. If they were cut short, raise --max-tokens.")
    if (unscored := result.summary["unscored"]) and not scorer:
        warn(f"The verifier gave {unscored} answers no score. They count as 0, and nothing was learned from them.")
    elif unscored:
        warn(
            f"The {scorer} scorer couldn't read {unscored} answers, such as any with the right one among other words. "
            "They were not taught as wrong, and the score counts only those known to be right. Try another --scorer."
        )
    for reason, count in Counter(result.failures).most_common(3):
        warn(f"Failed {count} times: {reason}")
    tell(to_json, result.summary, _describe(result))


def _player(
    build: Callable[[], tuple[Any, Chat | None]], items: list[Item], scorer: str | None, **options: Any
) -> Player:
    agents, reflecting = build()
    return Player(agents, items, scoring.SCORERS[scorer] if scorer else None, model=reflecting, **options)


def _describe(result: Result) -> str:
    facts = result.summary
    resumed = f" ({facts['resumed']} from an earlier run)" if facts["resumed"] else ""
    return (
        f"{facts['tasks']} tasks under {facts['policy']}{resumed}\n"
        f"score    {facts['score']:.2f}, second half {facts['score_second_half']:.2f}\n"
        f"calls    {facts['calls']} ({facts['serving']['calls']} serving, {facts['learning']['calls']} learning)\n"
        f"learned  {facts['examples']} examples, {facts['lessons']} lessons"
        + (f"\ngain     {result.gain}" if result.gain.controls else "")
        + (f"\nrehearsed gain  {result.rehearsed_gain}" if result.rehearsed_gain else "")
    )
