"""Progress on standard error: bars in a terminal, plain lines in a log."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 10


@dataclass
class _Display:
    bars: Progress  # the first is for the whole run; they are drawn only in a terminal
    spans: dict[str, tuple[float, float]] = field(default_factory=dict)  # by stage, from 0 to 1
    stage_end: float = 0.0
    said: set[str] = field(default_factory=set)

    @property
    def done(self) -> float:
        return self.bars.tasks[0].completed

    def move_to(self, share: float) -> None:
        self.bars.update(self.bars.task_ids[0], completed=share, visible=bool(self.spans))


_display: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def shown(enabled: bool) -> Iterator[None]:
    console = Console(stderr=True, highlight=False)
    bars = Progress(
        *("{task.description:28}", BarColumn(30), TaskProgressColumn(), TimeElapsedColumn()),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    bars.add_task("whole scan", total=1, visible=False)
    token = _display.set(_Display(bars) if enabled else None)
    try:
        with bars if enabled and console.is_interactive else nullcontext():
            yield
    finally:
        _display.reset(token)


def plan(costs: Mapping[str, float]) -> None:
    """The stages to come, in order, each with the time that it usually takes, in any unit."""
    if display := _display.get():
        edges = accumulate((cost / sum(costs.values()) for cost in costs.values()), initial=0.0)
        display.spans = dict(zip(costs, pairwise(edges), strict=True))


def begin(stage: str, remark: str = "") -> None:
    """A stage that runs again has a suffix after a hyphen."""
    if (display := _display.get()) and (span := display.spans.get(stage.partition("-")[0])):
        start, display.stage_end = span
        display.move_to(start)
        if not remark and not display.bars.live.is_started:
            remark = f" {start:.0%} of the scan done"
    say(f"{stage}:{remark}")


def say(line: str) -> None:
    if display := _display.get():
        display.bars.console.print(line, markup=False, soft_wrap=True)


def say_once(line: str) -> None:
    if (display := _display.get()) and line not in display.said:
        display.said.add(line)
        say(line)


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, showing how far the loop over them has come."""
    display = _display.get()
    total = len(items) if isinstance(items, Sized) else total
    if display is None:
        yield from items
    elif display.bars.live.is_started:
        yield from _track_in_bars(items, label, total, display)
    else:
        yield from _track_in_lines(items, label, total)


def _track_in_bars(
    items: Iterable[Item], label: str, total: int | None, display: _Display
) -> Iterator[Item]:
    # A stage does not know how many loops it has to come, so each stands for half of what is left.
    start, length = display.done, (display.stage_end - display.done) / 2
    task = display.bars.add_task(f"  {label}", total=total)
    try:
        for done, item in enumerate(items, 1):
            yield item
            display.bars.advance(task)
            display.move_to(max(display.done, start + length * min(done / (total or 1e9), 1)))
    finally:
        display.bars.remove_task(task)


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
