"""`batch`, the public entry."""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from typing import Unpack

import psutil

from orbitwin.apps.batch.captures import find_captures
from orbitwin.apps.batch.cluster import on_ray
from orbitwin.apps.batch.summary import Summary
from orbitwin.apps.batch.task import Outcome, Task
from orbitwin.arguments import PathName, SharedArguments, expand_keywords
from orbitwin.errors import InputError
from orbitwin.options import check_shared
from orbitwin.runtime import progress, publishing
from orbitwin.runtime.threads import WORKERS

_BYTES_PER_SCAN = 3 * 2**30


@expand_keywords
def batch(
    folder: PathName,
    out: PathName,
    *,
    by_folder: bool = False,
    cpus: int = 2,
    timeout: float = 3600,
    ray: str | None = None,
    gpus: float = 0,
    retries: int = 2,
    show_progress: bool = False,
    **arguments: Unpack[SharedArguments],
) -> list[Outcome]:
    """Scan every video and photo folder in `folder` into `out`/scans, `cpus` cores to each.

    With `by_folder`, all that one of its subfolders holds is one capture. One that fails is
    reported among the outcomes, and raises nothing.
    """
    folder, out = Path(folder).resolve(), Path(out).resolve()
    options = check_shared(arguments)
    if not (cpus >= 1 and timeout > 0 and gpus >= 0 and retries >= 0):
        raise InputError(
            "--cpus and --timeout must be positive, and --gpus and --retries 0 or more."
        )
    cpus = cpus if ray else min(cpus, WORKERS)
    with progress.shown(show_progress):
        tasks = [
            Task(name, source, out / "scans" / name, options, cpus, timeout)
            for name, source in find_captures(folder, by_folder).items()
        ]
    with publishing.claimed(out, folder, marker="batch.lock"), progress.shown(show_progress):
        summary, outcomes = Summary(out, tasks), {}
        for task in tasks:
            if outcome := task.earlier():
                outcomes[task.name] = outcome
                summary.add(outcome)
        summary.write()
        missing = [task for task in tasks if task.name not in outcomes]
        progress.say(f"{len(missing)} of {len(tasks)} captures to scan")
        running = on_ray(missing, ray, gpus, retries) if ray and missing else _here(missing, cpus)
        with closing(running):  # which ends the scans, however this loop is left
            for outcome in running:
                outcomes[outcome.name] = outcome
                summary.add(outcome)
                summary.write()
                count = f"{len(outcomes)}/{len(tasks)}"
                progress.say(f"{count} {outcome.name}: {outcome.status} {outcome.message}")
    return [outcomes[task.name] for task in tasks]


def _here(tasks: Sequence[Task], cpus: int) -> Generator[Outcome, None, None]:
    at_once = max(min(WORKERS // cpus, psutil.virtual_memory().available // _BYTES_PER_SCAN), 1)
    pool, cancelled = ThreadPoolExecutor(at_once), threading.Event()
    try:
        for finished in as_completed([pool.submit(task.run, cancelled) for task in tasks]):
            yield finished.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        cancelled.set()
        pool.shutdown()
