"""`coevo worker`."""

import asyncio
import logging
import signal
import sys
from contextlib import redirect_stdout, suppress
from typing import Annotated

from typer import Option

from coevo_plugins.cli.shared import APP, Json, load_app, tell
from coevo_plugins.cli.terminal import warn
from coevo_plugins.engine.evolution import Evolution, start_learning
from coevo_plugins.engine.learning.worker import Settled


def worker(
    app: Annotated[str, APP],
    once: Annotated[bool, Option("--once", help="Work through the queue and exit, as from cron.")] = False,
    to_json: Json = False,
) -> None:
    """Learn from the feedback that other processes record, until Ctrl-C or SIGTERM."""
    with redirect_stdout(sys.stderr):
        evolution = load_app(app)
        logging.basicConfig(format="%(asctime)s %(message)s")  # unless the application has
        left = asyncio.run(_work(evolution, once))
    lacking = f" They need: {', '.join(left.lacking)}." * bool(left.lacking)
    tell(to_json, left, f"{left.done} jobs done, {left.parked} parked, {left.waiting} waiting.{lacking}")


async def _work(evolution: Evolution, once: bool) -> Settled:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        with suppress(NotImplementedError):  # Windows, where a job that is cut short waits out its lease
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with evolution:
        start_learning(evolution)
        warn(f"Learning for {evolution.store}")
        ends = [asyncio.create_task(stop.wait()), *([asyncio.create_task(evolution.settle())] if once else [])]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        settled = ends[-1].result() if ends[-1].done() else None
        return settled if isinstance(settled, Settled) else await evolution.settle(timeout=0)
