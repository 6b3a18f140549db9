"""How long labelled history takes to load, and how soon a correction is in use while reflections are queued."""

import asyncio
import time
from pathlib import Path
from statistics import median

from coevo_plugins import Briefing, Evolution, Task
from coevo_plugins.memory.embedder import DEFAULT_MODEL, resolve_embedder
from coevo_plugins.testing import bag_of_words

_MODEL_SECONDS, _EVERY_SECONDS = 2.0, 0.1


def teaching(folder: Path, texts: list[str]) -> dict[str, float]:
    from sentence_transformers import SentenceTransformer

    bare = SentenceTransformer(DEFAULT_MODEL)
    bare.encode(["loaded"])
    resolve_embedder(None).embed(["loaded"])
    started = time.perf_counter()
    bare.encode(texts, normalize_embeddings=True, show_progress_bar=False)
    embedded = time.perf_counter()
    with Evolution(store=folder / "taught.db") as evolution:
        evolution.add_examples([(text, f"label {at % 60}") for at, text in enumerate(texts)])
    taught = time.perf_counter()
    return {f"loading {len(texts):,} rows / embedding them": (taught - embedded) / (embedded - started)}


async def corrections(folder: Path, tasks: int = 150) -> dict[str, float]:
    """Ten corrections a second, with a rule on one in five, and a model that takes two seconds."""

    async def model(messages: list[dict[str, str]]) -> str:
        await asyncio.sleep(_MODEL_SECONDS)
        return '{"reason": "it is new", "repeats": null, "replaces": [], "is_rule": true}'

    async def clerk(task: Task, briefing: Briefing) -> str:
        return "unknown"

    given: dict[str, float] = {}
    waits: list[float] = []
    async with Evolution(clerk, store=folder / "busy.db", model=model, embedder=bag_of_words) as evolution:

        async def watch() -> None:
            while len(waits) < tasks:
                for one in evolution._core.knowledge.insights(kind=["example"]):  # what serving reads
                    if one.text in given:
                        waits.append(time.perf_counter() - given.pop(one.text))
                await asyncio.sleep(0.02)

        watching = asyncio.create_task(watch())
        for at in range(tasks):
            due = time.perf_counter() + _EVERY_SECONDS
            episode = await evolution.solve(text := f"a question on topic{at}", type="t")
            given[text] = time.perf_counter()
            rule = None if at % 5 else f"Always send a question on topic{at} to desk {at}."
            await evolution.feedback(episode, expected=f"desk {at}", rule=rule)
            await asyncio.sleep(due - time.perf_counter())
        await watching
        lag = evolution.status().lag
    return {
        "seconds until a correction is in use, median": median(waits),
        "the same, at worst": max(waits),
        "seconds that the oldest reflection had waited by the end": lag,
    }
