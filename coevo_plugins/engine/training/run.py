"""One run of training: plan it, train or resume, test the result on held-out tasks, and save it."""

import json
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from coevo_plugins.engine.runtime.loops import run_sync
from coevo_plugins.engine.runtime.threads import call
from coevo_plugins.engine.services.core import Core
from coevo_plugins.engine.training import material
from coevo_plugins.engine.training.material import Solved
from coevo_plugins.engine.work.checking import as_score
from coevo_plugins.engine.work.scoring import is_comparable
from coevo_plugins.gates import SequentialGate
from coevo_plugins.records.base import explain
from coevo_plugins.records.candidate import Candidate, Pair
from coevo_plugins.records.errors import SetupError
from coevo_plugins.records.insight import Insight
from coevo_plugins.records.training import Trained
from coevo_plugins.scorers.matching import compare

if TYPE_CHECKING:
    from coevo_plugins.engine.training.self_play import SelfPlay
    from coevo_plugins.models.lora import Lora

Progress = Callable[[int, int], object]


class Job(NamedTuple):
    """A run resumes only if all of these are the same."""

    base: str
    steps: int
    policy: str | None
    agent: str | None
    scope: str | None


def train(core: Core, job: Job, folder: Path, self_play: "SelfPlay | None", progress: Progress) -> Trained:
    if not isinstance(job.base, str) or not job.base.startswith("local:"):
        raise SetupError(f'Only a model that runs here can be trained. Name it as "local:NAME", not {job.base!r:.80}.')
    if type(job.steps) is not int or job.steps < 1:
        raise SetupError(f"steps takes a whole number of at least 1, not {job.steps!r}.")
    work = folder / "checkpoints"
    solved = _resumed(job, folder, work, material.gather(core, job.agent, job.scope))
    taught, held_out = material.split(solved, core.seed)
    readable = [one for one in held_out if core.verifier or core.scorer or is_comparable(one.example.output)]
    if not any(_score(core, one, one.example.answer) for one in readable):
        raise SetupError(
            "The result couldn't be tested, since no right answer can be scored. Give a scorer or verifier."
        )
    try:
        from coevo_plugins.models.lora import Lora, Sample
    except ImportError as error:
        raise SetupError(f'Training needs the train extra: pip install "coevo-plugins[train]". {error}') from None

    lora = Lora(os.path.expanduser(job.base.removeprefix("local:")), core.seed)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # weights can give back what they were taught
        work.mkdir(mode=0o700, exist_ok=True)
        (work / "job.json").write_text(json.dumps([job, [one.example.id for one in solved]]))
    except OSError as error:
        raise SetupError(f"Can't write to {folder}: {error.strerror}.") from None
    samples, total = [Sample(one.prompt, one.example.answer) for one in taught], job.steps + 2 * len(held_out)
    play = partial(self_play.step, lora, [one.task for one in taught]) if self_play else None
    log = lora.fit(samples, play, job.steps, work, lambda done: progress(done, total))

    with lora.untrained():
        before = _scores(core, lora, held_out, lambda done: progress(job.steps + done, total))
    after = _scores(core, lora, held_out, lambda done: progress(total - len(held_out) + done, total))
    pairs = [Pair(episode=at, before=old, after=after[at], how="tests") for at, old in enumerate(before)]
    verdict = SequentialGate().decide(Candidate(changes=[Insight(text="weights")], reason="training"), pairs)
    roles = sorted({name for step in log for name in step if name.startswith("reward ")})
    result = Trained(
        model=f"local:{folder}",
        **{name: value for name, value in job._asdict().items() if name != "agent"},
        examples=[one.example.id for one in taught],
        episodes=sorted({id for one in taught for id in one.example.origin.episodes}),
        held_out=len(held_out),
        before=sum(before) / len(before),
        after=sum(after) / len(after),
        recommended=verdict.outcome == "accept",
        verdict=verdict.reason.replace("it is on trial", "the gain may be chance"),
        rewards={name.removeprefix("reward "): [step[name] for step in log if name in step] for name in roles},
    )
    lora.save(folder)
    (folder / "training.json").write_text(result.model_dump_json(indent=2), encoding="utf-8")
    shutil.rmtree(work)
    return result


def _resumed(job: Job, folder: Path, work: Path, solved: list[Solved]) -> list[Solved]:
    """An interrupted run goes on with the examples that it had, unless one has since been retired or forgotten."""
    if not (work / "job.json").is_file():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise SetupError(f"{folder} is in use, and nothing was overwritten. Choose a new or empty folder.")
        return solved
    then, ids = json.loads((work / "job.json").read_text())
    if Job(*then) != job:
        raise SetupError(f"{folder} holds another run that was interrupted, {Job(*then)}. Repeat that, or delete it.")
    now = {one.example.id: one for one in solved}
    if now.keys() >= set(ids):
        return [now[id] for id in ids]
    for checkpoint in work.glob("checkpoint-*"):
        shutil.rmtree(checkpoint)
    return solved


def _scores(core: Core, lora: "Lora", tasks: Sequence[Solved], show: Callable[[int], object]) -> list[float]:
    # A token is at least a byte, so any right answer fits, and a model that rambles is cut short.
    chat, scores = lora.chat(16 + max(len(one.example.answer.encode(errors="replace")) for one in tasks)), []
    for one in tasks:
        scores.append(_score(core, one, chat(one.prompt).text))
        show(len(scores))
    return scores


def _score(core: Core, solved: Solved, answer: str) -> float:
    """An answer that can't be scored counts as wrong."""
    given: tuple[Any, ...] = (solved.task, answer) if core.verifier else (solved.task, answer, solved.example.output)
    if (check := core.verifier or core.scorer) is None:
        return compare(answer, solved.example.output) or 0.0
    try:
        result = run_sync(call(check, *given))
        return 0.0 if result is None else as_score(result).value or 0.0
    except Exception as error:
        raise SetupError(f"The {'verifier' if core.verifier else 'scorer'} failed: {explain(error)}") from error
