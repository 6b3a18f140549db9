"""Throughput on Ray with a slow mock model, and the local cluster that it and the tests run on."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from coevo_plugins import Briefing, Task
from coevo_plugins.streams.cluster import run_on_ray
from coevo_plugins.streams.reader import Item
from coevo_plugins.streams.runner import Player
from coevo_plugins.streams.scoring import SCORERS
from coevo_plugins.testing import bag_of_words

LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps it on 127.0.0.1, on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(16),
}

_HEAD = """
import sys, ray
info = ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=80_000_000, _temp_dir=sys.argv[1])
print(info.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""
_REPLY_SECONDS = 0.5


@contextmanager
def local_cluster() -> Iterator[str]:
    """Yields its address. A driver needs `LOOPBACK` in its environment too."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks the clouds' metadata addresses where it is, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        cache = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
        env = {**os.environ, **LOOPBACK, "HOME": home, "HF_HOME": cache}
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", _HEAD, home], env=env, **pipes) as head:
            assert head.stdout is not None
            address = head.stdout.readline().strip()
            if socket.gethostbyname(address.rpartition(":")[0]) != "127.0.0.1":
                raise RuntimeError(f"Ray did not start on loopback, but at {address!r}.")
            yield address


def measure(folder: Path, store: str | None) -> dict[str, float]:
    """Tasks a second once every worker is up, with feedback on each, over the same for one worker."""
    os.environ.update(LOOPBACK)
    rates = {}
    with local_cluster() as address:
        for workers in (1, 2, 4):
            keys = [f"{time.time_ns()}/{n}" for n in range(40 * workers)]
            items = [Item(text=f"task {key}", expected="right", type="t", line=0, key=key) for key in keys]
            make = partial(
                Player, slow, items, SCORERS["exact"], store=store or folder / f"{workers}.db", embedder=bag_of_words
            )
            times: list[float] = []
            run_on_ray(make, items, address, workers, partial(_stamp, times))
            steady = times[len(times) // 2 :]
            rates[workers] = (len(steady) - 1) / (steady[-1] - steady[0])
    return {f"{workers} workers / 1 worker": rates[workers] / rates[1] for workers in (2, 4)}


def slow(task: Task, briefing: Briefing) -> str:
    time.sleep(_REPLY_SECONDS)
    return "right"


def _stamp(times: list[float], scores: Sequence[float]) -> None:
    times.append(time.perf_counter())
