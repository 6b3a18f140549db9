"""Writing to the terminal. Results go to standard output, and everything else to standard error."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LOG_EVERY, _LOG_SECONDS = 10, 30


def plain(text: str) -> str:
    """Users' and models' text can't be allowed to move the cursor."""
    return _CONTROL.sub(" ", text)


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def warn(text: str) -> None:
    print(plain(text), file=sys.stderr)


@contextmanager
def counter(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar for so many done of so many, or a line now and then where there is no terminal."""
    with _bar() as bar:
        row, said = bar.add_task(label, total=None), monotonic()

        def show(done: int, total: int) -> None:
            nonlocal said
            bar.update(row, completed=done, total=total)
            if bar.disable and monotonic() - said >= _LOG_SECONDS:
                warn(f"{label}: {done}/{total}")
                said = monotonic()

        yield show


def _bar() -> Progress:
    screen = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=screen, disable=not screen.is_terminal, redirect_stdout=False)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[Sequence[float]], None]]:
    """A bar with the running score, or a line now and then where there is no terminal."""
    with _bar() as bar:
        row = bar.add_task(label, total=total)

        def show(scores: Sequence[float]) -> None:
            state = f"score {fmean(scores):.2f}, last 20 {fmean(scores[-20:]):.2f}"
            bar.update(row, completed=len(scores), description=f"{label}: {state}")
            if bar.disable and (len(scores) % _LOG_EVERY == 0 or len(scores) in (1, total)):
                warn(f"{label}: {len(scores)}/{total}, {state}")

        yield show
