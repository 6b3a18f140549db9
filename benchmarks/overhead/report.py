"""How the report's cost grows with the store."""

import tempfile
import time
from pathlib import Path

from coevo_plugins import Evolution, write_report
from coevo_plugins.store import history, learned, tables
from coevo_plugins.testing import bag_of_words

_EXAMPLE_EVERY = 10


def report_seconds(episodes: int) -> tuple[float, int]:
    """The time to open a store and write its report, and the page's bytes. One real episode is copied to fill it."""
    with tempfile.TemporaryDirectory() as folder:
        store, page = Path(folder, "s.db"), Path(folder, "report.html")
        with Evolution({"a": lambda task, briefing: "right"}, store=store, embedder=bag_of_words) as evo:
            evo.feedback_sync(evo.solve_sync("a task of a usual length, about a refund"), expected="right")
            evo.settle_sync()
            (example,) = evo.insights()
            with evo._core.database.write() as tx:
                row = tx.execute(tables.episodes.select()).one()._asdict()
                numbers = range(history.last_number(tx) + 1, episodes + 1)
                tx.execute(
                    tables.episodes.insert(), [row | {"number": n, "id": str(n), "score": n % 2} for n in numbers]
                )
                for number in numbers[::_EXAMPLE_EVERY]:
                    learned.put(tx, example.model_copy(update={"id": str(number)}))
        started = time.perf_counter()
        with Evolution(store=store) as evo:
            write_report(evo, page)
        return time.perf_counter() - started, page.stat().st_size
