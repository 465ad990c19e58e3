"""`batch`, the public entry."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Literal

import psutil

from orbitwin.apps.batch.captures import find_captures
from orbitwin.apps.batch.cluster import on_ray
from orbitwin.apps.batch.summary import Summary
from orbitwin.apps.batch.task import Outcome, Task
from orbitwin.errors import InputError
from orbitwin.options import PathName, check_parts_and_seed, checked_segmenter
from orbitwin.runtime import progress, publishing
from orbitwin.runtime.threads import WORKERS
from orbitwin.settings import SEGMENTER, Device, Quality, Until, choice

_BYTES_PER_SCAN = 3 * 2**30


def batch(
    folder: PathName,
    out: PathName,
    *,
    parts: Literal["auto"] | int = "auto",
    quality: Quality | str = Quality.STANDARD,
    until: Until | str | None = None,
    device: Device | str = Device.AUTO,
    seed: int = 0,
    segmenter: PathName = SEGMENTER,
    cpus: int = 2,
    timeout: float = 3600,
    ray: str | None = None,
    gpus: float = 0,
    retries: int = 2,
    show_progress: bool = False,
) -> list[Outcome]:
    """Scan every video and photo folder in `folder` into `out`/scans, `cpus` cores to each.

    A capture that fails is reported among the outcomes, and raises nothing.
    """
    folder, out = Path(folder).resolve(), Path(out).resolve()
    check_parts_and_seed(parts, seed)
    if not (cpus >= 1 and timeout > 0 and gpus >= 0 and retries >= 0):
        raise InputError(
            "--cpus and --timeout must be positive, and --gpus and --retries 0 or more."
        )
    options = {
        "parts": parts,
        "quality": choice(Quality, quality).value,
        "until": choice(Until, until).value if until else None,
        "device": choice(Device, device).value,
        "seed": seed,
        "segmenter": checked_segmenter(segmenter),
    }
    cpus = cpus if ray else min(cpus, WORKERS)
    tasks = [
        Task(name, source, out / "scans" / name, options, cpus, timeout)
        for name, source in find_captures(folder).items()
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
        for outcome in (
            on_ray(missing, ray, gpus, retries) if ray and missing else _here(missing, cpus)
        ):
            outcomes[outcome.name] = outcome
            summary.add(outcome)
            summary.write()
            progress.say(
                f"{len(outcomes)}/{len(tasks)} {outcome.name}: {outcome.status} {outcome.message}"
            )
    return [outcomes[task.name] for task in tasks]


def _here(tasks: Sequence[Task], cpus: int) -> Iterator[Outcome]:
    at_once = max(min(WORKERS // cpus, psutil.virtual_memory().available // _BYTES_PER_SCAN), 1)
    pool = ThreadPoolExecutor(at_once)
    try:
        for finished in as_completed([pool.submit(task.run) for task in tasks]):
            yield finished.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
