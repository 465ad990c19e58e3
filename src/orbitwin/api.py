"""`scan`, the public entry: checks the options, holds the output folder, writes the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from orbitwin.capture.key_frames import fingerprint, open_source
from orbitwin.capture.source import Source
from orbitwin.errors import OrbitwinError
from orbitwin.io.report import Report
from orbitwin.locating import Locator, Store
from orbitwin.options import Options, PathName, checked
from orbitwin.pipeline import Pipeline
from orbitwin.runtime import progress, publishing
from orbitwin.runtime.cache import Cache
from orbitwin.runtime.memory import PeakMemory
from orbitwin.settings import SEGMENTER, SEGMENTERS, Device, Quality, Until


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
    recorded = {
        "parts": parts,
        "quality": Quality(quality),
        "until": options.stop,
        "device": options.device,
        "seed": int(seed),
        "cameras": bool(cameras),
        "up": None if options.up is None else options.up.tolist(),
        "points": [f"{p.source_index}:{p.x:g},{p.y:g}" for p in options.hints.points],
        "masks": bool(masks),
        "size": size,
        "triangles": triangles,
        "texture_size": texture_size,
        "segmenter": segmenter if segmenter in SEGMENTERS else "weights",
    }
    report = Report(path.name, {"version": version("orbitwin"), "options": recorded})
    cache = Cache(out / publishing.STAGES)
    with (
        progress.shown(show_progress),
        publishing.claimed(out, path, *inputs),
        PeakMemory() as memory,
    ):
        try:
            _run_stages(path, source, options, publishing.prepare_staging(out), cache, report)
        except OrbitwinError as error:
            report.facts["error"] = str(error)
            with publishing.publishing(out, failed=True) as staging:
                report.write(staging, "failed", cache.seconds, memory.megabytes)
            raise
        stop = options.stop
        status = f"stopped after {stop}" if stop else "partial" if report.is_partial else "done"
        with publishing.publishing(out) as staging:
            report.write(staging, status, cache.seconds, memory.megabytes)
    paths = (out / name for name in ("object.glb", "object.urdf", "transforms.json"))
    model, urdf, transforms = (path if path.exists() else None for path in paths)
    return ScanResult(
        out, model, urdf, transforms, out / "report.html", report.warnings, cache.seconds
    )


def _run_stages(
    path: Path, source: Source, options: Options, staging: Path, cache: Cache, report: Report
) -> None:
    """Key frames go to `staging`/images, and every other result beside them."""
    Pipeline(Locator(source, Store(staging, cache), options), report).run(fingerprint(path))
