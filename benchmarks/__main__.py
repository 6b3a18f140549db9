"""The benchmarks' command line. Every command resumes: replies, results and seeds are kept in the output folder."""

import asyncio
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import typer
from typer import Argument, Option

from benchmarks.overhead import (
    checkouts,
    corpus,
    growth,
    keeping_up,
    learning,
    report,
    scaling,
    screens,
    serving,
    soak,
    versions,
)
from benchmarks.real import arms, comments, pools, queries, recall, routing, tables, trials
from benchmarks.real.replies import CachedModel, RecordedModel
from benchmarks.real.work import Outcome, Work
from benchmarks.simulated import situations
from coevo_plugins import Budget, CoevoError, Policy
from coevo_plugins.cli.run import ScorerName
from coevo_plugins.streams import scoring
from coevo_plugins.streams.agents import ModelAgent
from coevo_plugins.streams.reader import read_stream
from coevo_plugins.streams.runner import FeedbackKind

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, help=__doc__)

Out = Annotated[Path, Option(help="Where replies and results are kept.")]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible endpoint. The key is OPENAI_API_KEY.")]
Checkout = Annotated[str, Argument(help="The path of another checkout of this repository, or a git revision.")]
Again = Annotated[str, Option(help="Run the arms that match this pattern again, from cached replies where they can.")]
_OUT = Path("benchmark-results")
_SUITE = Path(__file__).with_name("suite.toml")
_USUAL = ["adaptive", "frozen", "few-shot", "nearest-neighbour", "example-retrieval"]


@app.command()
def suite(
    data: Annotated[Path, Argument(help="The folder that holds the suite's streams.")],
    base_url: BaseUrl = None,
    only: Annotated[str, Option(help="A pattern for TABLE/ARM.")] = "*",
    file: Annotated[Path, Option(help="The suite.")] = _SUITE,
    seed: int = 0,
    again: Again = "",
    out: Out = _OUT,
) -> None:
    """Every real-model table of docs/benchmarks.md."""
    planned = arms.read_suite(file, data, base_url=base_url, cache=out / "replies.db", seed=seed)
    _report([one for one in planned if fnmatch(f"{one[0]}/{one[1]}", only)], out, again)


@app.command()
def stream(
    path: Annotated[Path, Argument(help="A file of tasks, as for coevo run.")],
    model: Annotated[list[str], Option(help="As for coevo run. Baselines use the first, or the Nth with ARM@N.")],
    arm: Annotated[
        list[str] | None, Option(help=f"Repeat it. ARM:N runs a prefix. Of: {', '.join(arms.ARMS)}.")
    ] = None,
    base_url: BaseUrl = None,
    scorer: Annotated[ScorerName | None, Option(help="As for coevo run.")] = None,
    feedback: FeedbackKind = FeedbackKind.expected,
    feedback_rate: Annotated[float, Option(min=0, max=1)] = 1.0,
    limit: Annotated[int | None, Option(min=1)] = None,
    max_tokens: Annotated[int, Option(min=1, help="The cap on every arm's answers.")] = 512,
    writer: Annotated[str | None, Option(help="The model that writes rules, or recorded:FILE.")] = None,
    second_half: Annotated[
        bool, Option("--second-half", help="Arms that learn nothing from their own answers skip the first half.")
    ] = False,
    seed: int = 0,
    again: Again = "",
    out: Out = _OUT,
) -> None:
    """Any arms, on your own stream and model."""
    work = Work(
        stream=path,
        models=model,
        base_url=base_url,
        cache=out / "replies.db",
        scorer=scorer or scoring.default_for(read_stream(path)[:limit]),
        limit=limit,
        feedback=feedback,
        feedback_rate=feedback_rate,
        max_tokens=max_tokens,
        writer=writer,
        seed=seed,
        second_half=second_half,
    )
    _report([(path.stem, *arms.narrowed(name, work)) for name in arm or _USUAL], out, again)


@app.command()
def simulate(
    seeds: Annotated[int, Option(min=1, help="Runs through the engine.")] = 100,
    bare_seeds: Annotated[int, Option(min=1, help="Runs of the bare decision rule.")] = 1000,
    only: Annotated[str, Option(help="A pattern for the situation's name.")] = "*",
    out: Out = _OUT,
) -> None:
    """The simulated situations. They need no model."""
    rows = []
    for name, situation in situations.SITUATIONS.items():
        for way, count in (("engine", seeds), ("bare", bare_seeds)):
            if fnmatch(name, only) and (play := getattr(situation, way)):
                print(f"{name}, {way}", file=sys.stderr)
                facts = situations.run(play, count, out / "simulated" / f"{name}.{way}.jsonl")
                figures = ", ".join(f"{fact} {value:.3g}" for fact, value in facts.items())
                rows.append((name, f"{count}, {way}", figures, ", ".join(situations.missed(situation, facts))))
    print(tables.markdown(("situation (simulated)", "seeds", "means", "targets missed"), rows))


@app.command("recall")
def recall_alone(
    path: Annotated[Path, Argument(help="A file of labelled tasks.")],
    accuracy: Annotated[float, Option(min=0, max=1, help="How often the simulated agent is right.")] = 0.9,
    rated: Annotated[float, Option(min=0, max=1, help="The share of tasks that get their label.")] = 1.0,
    renamed: Annotated[float, Option(min=0, max=1, help="The share of the labels that are renamed midway.")] = 0.0,
    max_error: float = 0.05,
    seed: Annotated[int, Option(help="Any but 0 also shuffles the tasks.")] = 0,
) -> None:
    """How much the frugal policy recalls, and how often wrongly. It needs the embedder, and no language model."""
    _figures(recall.measure(path, accuracy, rated, renamed, max_error, seed))


@app.command("comments")
def comments_alone(
    handbook: Annotated[Path, Argument(help="Tasks whose comments recur.")],
    remarks: Annotated[Path, Argument(help="Tasks of another kind, each with a comment of its own.")],
) -> None:
    """Which staff comments reach which prompts. It needs the embedder, and no language model."""
    _figures(comments.measure(handbook, remarks))


@app.command()
def pool(
    path: Annotated[Path, Argument(help="Tasks with each model's recorded reply and score, as gzipped JSONL.")],
    policy: str = "adaptive",
    verifier: Annotated[bool, Option(help="The answer key as the verifier, in place of feedback.")] = False,
    extra_calls: Annotated[float | None, Option(help="The budget, if not the policy's own.")] = None,
    seeds: Annotated[int, Option(min=1)] = 3,
    out: Out = _OUT,
) -> None:
    """Choosing and combining among recorded models. It needs the embedder, and no language model."""
    rows = pools.read(path)
    embedder = pools.embedded(rows, out / f"{path.name}.npy")
    runs = [pools.measure(rows, embedder, policy, verifier, extra_calls, seed) for seed in range(seeds)]
    _figures({name: fmean(run[name] for run in runs) for name in runs[0]})


@app.command("routing")
def selector(
    path: Annotated[Path, Argument(help="Tasks with the team's speakers, and the expected one.")],
    model: Annotated[str, Option(help="The selector's model, as for coevo run.")],
    told: routing.Told = routing.Told.speaker,
    base_url: BaseUrl = None,
    limit: Annotated[int | None, Option(min=2)] = None,
    out: Out = _OUT,
) -> None:
    """A real SelectorGroupChat's selector."""
    out.mkdir(parents=True, exist_ok=True)
    choosing, writing = (CachedModel(model, base_url, cap, out / "replies.db") for cap in (8, 256))
    _figures(routing.measure(path, choosing, told, limit, model=writing))


@app.command()
def sql(
    path: Annotated[Path, Argument(help="Questions, each with the rows that the right query returns.")],
    database: Annotated[Path, Argument(help="The SQLite file that they are about. It is only read.")],
    model: Annotated[str, Option(help="As for coevo run.")],
    policy: Annotated[str, Option(help="A policy, or resampled:N for one agent that gets N tries.")] = "adaptive",
    without: Annotated[list[str] | None, Option(help="A plugin to leave out.")] = None,
    writer: Annotated[Path | None, Option(help="A large model's recorded replies, for writing lessons.")] = None,
    extra_calls: Annotated[float | None, Option(min=0, help="In place of the policy's own budget.")] = None,
    base_url: BaseUrl = None,
    first: Annotated[int, Option(min=1, help="The number of the first task.")] = 1,
    last: Annotated[int, Option(min=1)] = 80,
    warm_up: Annotated[int, Option(min=0, help="How many of those tasks aren't scored.")] = 40,
    store: str = ":memory:",
    out: Out = _OUT,
) -> None:
    """Learning from a verifier alone."""
    out.mkdir(parents=True, exist_ok=True)
    name, _, tries = policy.partition(":")
    own = queries.baseline(int(tries)) if tries else Policy(name=name, extends=name, without=tuple(without or ()))
    budget = {} if extra_calls is None else {"budget": Budget(extra_calls=extra_calls)}
    options: dict[str, Any] = {"policy": own.model_copy(update={"model_seconds": 3600, **budget}), "store": store}
    options |= {"model": RecordedModel(writer, out)} if writer else {}
    answering = CachedModel(model, base_url, 160, out / "replies.db")
    _figures(queries.measure(path, database, answering, slice(first - 1, last), warm_up, **options))


@app.command()
def trial(
    path: Annotated[Path, Argument(help="A file of labelled tasks.")],
    model: Annotated[str, Option(help="The agent, as for coevo run.")],
    helper: Annotated[str, Option(help="The model that judges, proposes tasks and writes rules.")],
    policy: str = "adaptive",
    meta: Annotated[Path | None, Option(help="A large model's recorded replies, for rqgm's guidance.")] = None,
    base_url: BaseUrl = None,
    helper_url: Annotated[str | None, Option(help="The helper's endpoint, if it has its own.")] = None,
    labelled: Annotated[int, Option(min=0, help="How many tasks come first, and get their right answer.")] = 30,
    unrated: Annotated[int, Option(min=0, help="How many follow with no feedback.")] = 60,
    tested: Annotated[int, Option(min=1, help="How many of the last are scored, with learning frozen.")] = 120,
    extra_calls: Annotated[float, Option(min=0, help="Every policy's budget.")] = 1.5,
    calls: Annotated[int | None, Option(min=1, help="For practice, in place of what the budget has left.")] = None,
    store: str = ":memory:",
    out: Out = _OUT,
) -> None:
    """A policy that learns from few labels, to be compared with the default on the same budget."""
    out.mkdir(parents=True, exist_ok=True)
    parts = trials.cut(read_stream(path), labelled, unrated, tested)
    answering, helping = (
        CachedModel(*one, out / "replies.db") for one in ((model, base_url, 16), (helper, helper_url or base_url, 160))
    )
    roles = {"reflection": helping, "proposer": helping.sampling(1), "challenger": helping.sampling(1)}
    models = roles | ({"meta": RecordedModel(meta, out)} if meta else {})
    agent = ModelAgent(model, answering, helping, sampling=answering.sampling)
    own = trials.policy_for(policy, parts.spare, extra_calls)
    _figures(trials.measure(agent, parts, calls, policy=own, model=models, store=store))


@app.command()
def report_size() -> None:
    """The HTML report of 100,000 episodes against that of 1,000."""
    report.report_seconds(10)  # imports
    (small, small_bytes), (large, large_bytes) = map(report.report_seconds, (1_000, 100_000))
    print(f"{large / small:.1f} times the time ({large:.2f} s), and {large_bytes / small_bytes:.1f} times the bytes")


@app.command()
def ui_size(small: int = 10_000, large: int = 100_000, visits: int = 9) -> None:
    """Each screen of the review page, on a small store and a large one."""
    with tempfile.TemporaryDirectory() as folder:
        found = screens.measure(Path(folder), (small, large), visits)
    print("| screen | large, as a multiple of small | large, in ms |\n| --- | --- | --- |")
    for path, (few, many) in found.items():
        print(f"| {path} | {many / few:.2f} | {1000 * many:.0f} |")


@app.command()
def overhead(
    small: int = 10_000, large: int = 100_000, tasks: Annotated[int, Option(max=1000)] = 300, out: Out = _OUT
) -> None:
    """The serving path, with the real embedder, in a small store and a large one."""
    os.environ["ANONYMIZED_TELEMETRY"] = "False"
    texts, vectors = corpus.embedded(large + 1000, out / f"corpus-{large}.npz")
    with tempfile.TemporaryDirectory(dir=out) as folder:
        _figures(asyncio.run(serving.measure(Path(folder), texts, vectors, (small, large), tasks)))


@app.command()
def overhead_against(
    checkout: Checkout, size: int = 10_000, tasks: Annotated[int, Option(max=500)] = 300, out: Out = _OUT
) -> None:
    """Serving time against another checkout of this repository, such as the last release's."""
    corpus.embedded(size + 1000, cache := out / f"corpus-{size}.npz")
    with tempfile.TemporaryDirectory(dir=out) as folder:
        _figures(versions.measure(checkouts.find(checkout, Path(folder)), cache, Path(folder), size, tasks))


@app.command()
def learning_against(
    checkout: Checkout,
    tasks: int = 300,
    store: Annotated[str | None, Option(help="A PostgreSQL URL. By default, a SQLite file.")] = None,
) -> None:
    """The time to serve tasks and to learn from their backlog, against another checkout of this repository."""
    with tempfile.TemporaryDirectory() as folder:
        _figures(learning.measure(checkouts.find(checkout, Path(folder)), Path(folder), tasks, store))


@app.command("growth")
def as_it_grows(episodes: int = 1_000, comments: int = 500) -> None:
    """How the time of `forget` grows with the store, and a task's time with the comments on its seat."""
    with tempfile.TemporaryDirectory() as folder:
        _figures(asyncio.run(growth.forgetting(Path(folder), episodes)))
        _figures(asyncio.run(growth.commenting(Path(folder), comments)))


@app.command("keeping-up")
def keep_up(rows: int = 10_000, out: Out = _OUT) -> None:
    """Loading labelled history, and a correction's wait behind slow reflections."""
    texts, _ = corpus.embedded(rows + 1000, out / f"corpus-{rows}.npz")
    with tempfile.TemporaryDirectory(dir=out) as folder:
        _figures(asyncio.run(keeping_up.corrections(Path(folder))) | keeping_up.teaching(Path(folder), texts[:rows]))


@app.command("limits")
def large_inputs() -> None:
    """Large and oversized inputs, under a cap on memory and time. It needs Linux."""
    from benchmarks.overhead import limits

    with tempfile.TemporaryDirectory() as folder:
        print(tables.markdown(("input", "seconds", "more memory, MB", "outcome"), limits.measure(Path(folder))))


@app.command("soak")
def long_run(tasks: int = 50_000, retention: int = 2_000) -> None:
    """Memory and the store's size over many tasks in one process. It needs Linux."""
    with tempfile.TemporaryDirectory() as folder:
        _figures(asyncio.run(soak.measure(Path(folder), tasks, retention)))


@app.command()
def ray(store: Annotated[str | None, Option(help="A PostgreSQL URL. By default, a SQLite file.")] = None) -> None:
    """Throughput with 1, 2 and 4 workers on a local Ray cluster."""
    with tempfile.TemporaryDirectory() as folder:
        _figures(scaling.measure(Path(folder), store))


def _figures(figures: dict[str, float]) -> None:
    print(tables.markdown(("measure", "value"), [(name, f"{value:.3g}") for name, value in figures.items()]))


def _report(planned: Iterable[tuple[str, str, Work]], out: Path, again: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results: dict[str, dict[str, Outcome]] = defaultdict(dict)
    for table, arm, work in planned:
        print(f"{table}/{arm}", file=sys.stderr)
        results[table][arm] = arms.run(table, arm, work, out, again)
    for table, outcomes in results.items():
        print(f"### {table}\n\n{tables.table(outcomes)}\n")
    if fullest := sorted(results, key=lambda table: -len(results[table]))[:2]:
        tables.plot({table: results[table] for table in fullest}, out / "learning-curves.png")


if __name__ == "__main__":
    try:
        app()
    except CoevoError as error:
        sys.exit(f"Error: {error}")
