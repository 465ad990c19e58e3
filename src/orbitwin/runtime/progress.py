"""Progress and time left, on standard error: a bar in a terminal, plain lines in a log."""

import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 10
_console: ContextVar[Console | None] = ContextVar("console", default=None)


@contextmanager
def shown(enabled: bool) -> Iterator[None]:
    token = _console.set(Console(stderr=True, highlight=False) if enabled else None)
    try:
        yield
    finally:
        _console.reset(token)


def say(line: str) -> None:
    if console := _console.get():
        console.print(line, markup=False, soft_wrap=True)


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, showing how far the loop over them has come."""
    console = _console.get()
    total = len(items) if isinstance(items, Sized) else total
    if console is None:
        yield from items
    elif console.is_terminal:
        columns = (*Progress.get_default_columns(), TimeElapsedColumn())
        with Progress(*columns, console=console, transient=True) as bar:
            yield from bar.track(items, total=total, description=f"  {label}")
    else:
        yield from _track_in_lines(items, label, total)


def _track_in_lines(items: Iterable[Item], label: str, total: int | None) -> Iterator[Item]:
    began = last_line = time.monotonic()
    say(f"  {label}")
    for done, item in enumerate(items, 1):
        yield item
        now = time.monotonic()
        if now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            left = f" of {total}, {(now - began) * (total / done - 1):.0f} s left" if total else ""
            say(f"  {label}: {done}{left}")
