"""How long each screen of `coevo ui` takes on a small store and a large one, while an application writes to them."""

import random
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from starlette.testclient import TestClient

from coevo_plugins import Event, Evolution
from coevo_plugins.store import history, learned, setups, tables
from coevo_plugins.testing import bag_of_words
from coevo_plugins.ui import create_app

_TOKEN = "only-for-this-benchmark"
_SCREENS = (
    "/",
    "/tasks",
    "/tasks?failed=1",
    "/tasks?scope=customer-7",
    "/tasks?type=type-of-3&member=b",
    "/tasks?search=refund",
    "/tasks?search=order77x",
    "/tasks?search=nowhere",
    "/tasks/task-5000",
    "/rules",
    "/team",
    "/history",
    "/history?by=learning",
)
_WORDS = ("refund", "kettle", "broken", "points", "invoice", "late", "twice", "charged", "parcel", "address", "please")


def measure(folder: Path, sizes: Sequence[int], visits: int) -> dict[str, list[float]]:
    """Median seconds, by screen and size. The application serves and learns from a task before each visit."""
    applications = [_filled(folder / f"{size}.db", size) for size in sizes]
    pages = [Evolution(store=one.store, policy="none", learning="off") for one in applications]
    clients = [TestClient(create_app(one, token=_TOKEN), base_url="http://127.0.0.1") for one in pages]
    times: dict[str, list[list[float]]] = {path: [[] for _ in sizes] for path in _SCREENS}
    first = [_seconds(one, f"/tasks?search=a&token={_TOKEN}") for one in clients]
    for path in _SCREENS * visits:
        for application, client, own in zip(applications, clients, times[path], strict=True):
            application.feedback_sync(application.solve_sync("one more refund", type="type-of-1"), expected="right")
            application.settle_sync()
            own.append(_seconds(client, path))
    for one in (*applications, *pages):
        one.close()
    return {path: [*map(median, own)] for path, own in times.items()} | {"starting, and indexing for search": first}


def _seconds(client: TestClient, path: str) -> float:
    started = time.perf_counter()
    client.get(path).raise_for_status()
    return time.perf_counter() - started


def _filled(store: Path, size: int) -> Evolution:
    """Copies of real records. Every part grows with the size: scopes, ratings, examples, events and the inbox."""
    agents = dict.fromkeys("ab", lambda task, briefing: "right")
    evo, rng = Evolution(agents, store=store, embedder=bag_of_words, learning="manual"), random.Random(0)
    for number in range(20):
        evo.add_insight(f"House rule number {number}.")
        episode = evo.solve_sync(f"a refund {number}", type=f"type-of-{number % 8}")
        evo.feedback_sync(episode, expected="right", comment="A remark that nobody signed.")
    evo.settle_sync()
    models, example, comment = evo.episodes(), evo.insights("example")[0], evo.insights(status="pending")[0]
    with evo._core.database.write() as tx:
        row = tx.execute(tables.episodes.select().limit(1)).one()._asdict()
        for number in range(len(models) + 1, size + 1):
            model, scope, id = rng.choice(models), f"customer-{number // 100}", f"task-{number}"
            text, score = " ".join((*rng.choices(_WORDS, k=20), f"order{number}x")), float(rng.random() < 0.85)
            task = model.task.model_copy(update={"text": text, "scope": scope})
            body = setups.body_of(model.model_copy(update={"id": id, "number": number, "task": task, "score": score}))
            own = {"number": number, "id": id, "scope": scope, "type": task.type, "score": score, "body": body}
            tx.later(_ADD_EPISODE, row | own)
            tx.later(_ADD_FEEDBACK, {"episode": id, "source": "person", "revision": 1, "created": 0.0, "body": "{}"})
            for kind in ("credited", "insight_added"):
                history.add_event(tx, Event(kind=kind, reason="a copy", episode=id), numbered=False)
            if number % 20 == 0:
                tx.later(_ADD_CONTROL, {"episode": number, "evolved": score, "control": 0.0, "chance": 0.05})
            if number % 2 == 0:
                kept = comment if number % 100 == 0 else example
                learned.put(tx, kept.model_copy(update={"id": str(number), "scope": scope, "text": text}))
    return evo


_ADD_EPISODE, _ADD_FEEDBACK, _ADD_CONTROL = tables.episodes.insert(), tables.feedback.insert(), tables.controls.insert()
