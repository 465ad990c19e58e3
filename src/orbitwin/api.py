"""`scan`, the public entry: checks the options, holds the output folder, writes the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from orbitwin.capture.key_frames import fingerprint, open_source
from orbitwin.errors import OrbitwinError
from orbitwin.io.report import Report
from orbitwin.io.results import remove_results
from orbitwin.locating import Locator
from orbitwin.options import PathName, checked
from orbitwin.pipeline import Pipeline
from orbitwin.runtime import progress, store
from orbitwin.runtime.memory import PeakMemory
from orbitwin.settings import SEGMENTER, Device, Quality, Until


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
    input: PathName,
    out: PathName,
    *,
    parts: Literal["auto"] | int = "auto",
    quality: Quality | str = Quality.STANDARD,
    until: Until | str | None = None,
    device: Device | str = Device.AUTO,
    seed: int = 0,
    cameras: PathName | None = None,
    up: str | Sequence[float] | None = None,
    points: Sequence[str] = (),
    masks: PathName | None = None,
    size: float | None = None,
    triangles: int | None = None,
    texture_size: int | None = None,
    segmenter: PathName = SEGMENTER,
    show_progress: bool = False,
) -> ScanResult:
    """Scan the object in a video or a folder of photos into the folder `out`.

    Raises InputError for wrong usage or unreadable input, and ScanError if the input is readable
    but gives no model to trust.
    """
    path, out = Path(input), Path(out)
    source = open_source(path)
    options = checked(
        source,
        parts=parts,
        quality=quality,
        until=until,
        device=device,
        seed=seed,
        cameras=cameras,
        up=up,
        points=points,
        masks=masks,
        size=size,
        triangles=triangles,
        texture_size=texture_size,
        segmenter=segmenter,
    )
    inputs = [Path(other) for other in (cameras, masks) if other]
    with store.claimed(out, path, *inputs), progress.shown(show_progress), PeakMemory() as memory:
        remove_results(out)
        stages, report = store.Store(out), Report(path.name)
        try:
            Pipeline(Locator(source, stages, options), report).run(fingerprint(path))
        except OrbitwinError as error:
            remove_results(out)
            report.facts["error"] = str(error)
            report.write(out, "failed", stages.seconds, memory.megabytes)
            raise
        stop = options.stop
        status = f"stopped after {stop}" if stop else "partial" if report.is_partial else "done"
        report.write(out, status, stages.seconds, memory.megabytes)
    paths = (out / name for name in ("object.glb", "object.urdf", "transforms.json"))
    model, urdf, transforms = (path if path.exists() else None for path in paths)
    return ScanResult(
        out, model, urdf, transforms, out / "report.html", report.warnings, stages.seconds
    )
