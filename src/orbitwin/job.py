"""`scan`, the public entry: checks the options, holds the output folder, writes the report."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orbitwin import progress, store
from orbitwin.capture.key_frames import fingerprint, open_source
from orbitwin.capture.video import Video
from orbitwin.errors import InputError, OrbitwinError
from orbitwin.export.report import Report
from orbitwin.export.results import remove_results
from orbitwin.memory import PeakMemory
from orbitwin.pipeline import Pipeline
from orbitwin.settings import MAX_PARTS, PRESETS, Device, Quality, Until


@dataclass(frozen=True)
class ScanResult:
    """A path is None where the scan did not write that file."""

    out: Path
    model: Path | None
    urdf: Path | None
    transforms: Path | None
    report: Path
    warnings: list[str]
    seconds: dict[str, float]  # by stage


def scan(
    input: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    parts: Literal["auto"] | int = "auto",
    quality: Quality | str = Quality.STANDARD,
    until: Until | str | None = None,
    device: Device | str = Device.AUTO,
    seed: int = 0,
    show_progress: bool = False,
) -> ScanResult:
    """Scan the object in a video or a folder of photos into the folder `out`.

    Raises InputError for wrong usage or unreadable input, and ScanError if the input is readable
    but gives no model to trust.
    """
    path, out = Path(input), Path(out)
    try:
        preset, device = PRESETS[Quality(quality)], Device(device)
        stop = Until(until) if until else None
    except ValueError as error:
        raise InputError(f"{error}. `orbitwin scan --help` lists the choices.") from None
    if parts not in ("auto", *range(1, MAX_PARTS + 1)):
        raise InputError(f"The number of parts must be auto, or from 1 to {MAX_PARTS}.")
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed must be from 0 to {2**31 - 1}.")
    if device is Device.CUDA:
        from orbitwin.perception.dino import torch_device

        torch_device(device)  # to refuse now, not after the cameras
    source, joints = open_source(path), None if parts == "auto" else parts - 1
    if joints and not isinstance(source, Video):
        raise InputError(
            "Moving parts can be followed only in a video. Film one, or use --parts 1."
        )

    with store.claimed(out, path), progress.shown(show_progress), PeakMemory() as memory:
        remove_results(out)
        stages, report = store.Store(out), Report(path.name)
        try:
            Pipeline(source, stages, report, preset, joints, device, seed).run(
                fingerprint(path), stop
            )
        except OrbitwinError as error:
            remove_results(out)
            report.facts["error"] = str(error)
            report.write(out, "failed", stages.seconds, memory.megabytes)
            raise
        status = f"stopped after {stop}" if stop else "partial" if report.is_partial else "done"
        report.write(out, status, stages.seconds, memory.megabytes)
    paths = (out / name for name in ("object.glb", "object.urdf", "transforms.json"))
    model, urdf, transforms = (path if path.exists() else None for path in paths)
    return ScanResult(
        out, model, urdf, transforms, out / "report.html", report.warnings, stages.seconds
    )
