"""The stages in order. `scan` is the public entry."""

import os
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from orbitwin import checks, progress, store
from orbitwin.cameras.problem import Solution
from orbitwin.cameras.solve import lost_frames_note, solve_cameras
from orbitwin.capture.key_frames import (
    KeyFrames,
    extract_key_frames,
    fingerprint,
    open_source,
    read_image,
)
from orbitwin.capture.source import Source
from orbitwin.discovery.discover import Discovery, discover
from orbitwin.errors import InputError, OrbitwinError
from orbitwin.export import gltf, nerfstudio
from orbitwin.export.report import Report
from orbitwin.memory import PeakMemory
from orbitwin.perception.cloud import Cloud, build_cloud
from orbitwin.perception.depth import DepthView
from orbitwin.settings import PRESETS, Device, Preset, Quality, Until
from orbitwin.surface import meshing
from orbitwin.surface.fit import fit_surface
from orbitwin.surface.scene import Scene
from orbitwin.surface.texturing import TexturedMesh, bake
from orbitwin.surface.views import close_views

_RESULTS = ("report.json", "report.html", "object.glb", "transforms.json")


@dataclass(frozen=True)
class ScanResult:
    """Paths are None for what a scan stopped by `until` does not write."""

    out: Path
    model: Path | None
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
        preset, device, stop = (
            PRESETS[Quality(quality)],
            Device(device),
            Until(until) if until else None,
        )
    except ValueError as error:
        raise InputError(f"{error}. `orbitwin scan --help` lists the choices.") from None
    if parts not in ("auto", 1):
        raise InputError("This version scans rigid objects only. Use --parts 1 or --parts auto.")
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed must be from 0 to {2**31 - 1}.")
    source = open_source(path)
    with store.claimed(out, path), progress.shown(show_progress), PeakMemory() as memory:
        stages, report = store.Store(out, partial(_remove_results, out)), Report(path.name)
        try:
            _run(source, fingerprint(path), stages, report, preset, stop, device, seed)
        except OrbitwinError as error:
            _remove_results(out)
            report.facts["error"] = str(error)
            report.write(out, "failed", stages.seconds, memory.megabytes)
            raise
        report.write(
            out, f"stopped after {stop}" if stop else "done", stages.seconds, memory.megabytes
        )
    model, transforms = (
        out / name if (out / name).exists() else None for name in ("object.glb", "transforms.json")
    )
    return ScanResult(out, model, transforms, out / "report.html", report.warnings, stages.seconds)


def _remove_results(out: Path) -> None:
    """Results of an earlier run must not stand beside stages that they no longer come from."""
    for name in _RESULTS:
        (out / name).unlink(missing_ok=True)
    store.remove_numbered(out / "masks", ".png")


def _run(
    source: Source,
    digest: str,
    stages: store.Store,
    report: Report,
    preset: Preset,
    stop: Until | None,
    device: Device,
    seed: int,
) -> None:
    out = stages.out
    keys = stages.stage(
        "frames",
        KeyFrames,
        (digest, preset.frames),
        lambda: extract_key_frames(source, out, preset.frames),
        lambda keys: keys.are_in(out),
    )
    report.warnings += keys.warnings
    report.facts["frames"] = {"source": keys.source_count, "key": len(keys.frames)}
    if stop is Until.FRAMES:
        return

    solution = stages.stage(
        "cameras",
        Solution,
        (preset.cameras, seed),
        lambda: solve_cameras(keys, out, preset.cameras, seed),
    )
    frames = [keys.frames[k] for k in solution.placed]
    report.warnings += filter(None, [lost_frames_note(keys, solution)])
    report.facts["cameras"] = {"placed": len(frames), "error_px": solution.error_px}
    if stop is Until.CAMERAS:
        nerfstudio.write_transforms(frames, solution.cameras, False, out / "transforms.json")
        return

    def read(view: int) -> np.ndarray:
        return read_image(out, frames[view])

    def cloud_with_features() -> Cloud:
        from orbitwin.perception.dino import Dino  # PyTorch takes seconds to import

        return build_cloud(solution.cameras, read, Dino(device).keys, preset.cloud, seed)

    cloud = stages.stage("cloud", Cloud, preset.cloud, cloud_with_features)
    found = stages.stage("discover", Discovery, (), lambda: discover(cloud, solution.cameras, seed))
    cameras = [camera.moved(found.object_from_world) for camera in solution.cameras]
    report.add_discovery(found, frames, cameras, read)
    if stop is Until.DISCOVER:
        nerfstudio.write_transforms(frames, cameras, False, out / "transforms.json")
        return

    checks.check_arc(cameras)
    wide_views = [view.moved(found.object_from_world) for view in cloud.views]
    views = stages.stage(
        "depth",
        list[DepthView],
        preset.views,
        lambda: close_views(cameras, read, found.points, wide_views, preset.views, seed),
    )
    scene = Scene.rigid(views, wide_views, found)
    surface = stages.stage(
        "surface",
        meshing.Surface,
        preset.fit,
        lambda: meshing.extract(
            fit_surface(scene, preset.fit, seed), 0, found.points, found.has_ground
        ),
    )
    mesh = stages.stage(
        "texture",
        TexturedMesh,
        preset.mesh,
        lambda: bake(
            meshing.simplified(surface, preset.mesh.triangles),
            cameras,
            read,
            preset.mesh.texture_side,
        ),
    )

    with stages.timed("export"):
        report.add_model(mesh, cameras, read)
        verdict = checks.check_model(mesh, views, cameras)
        report.facts["checks"] = asdict(verdict)
        report.warnings += verdict.warnings()
        nerfstudio.write_masks(mesh, frames, cameras, out)
        nerfstudio.write_transforms(frames, cameras, True, out / "transforms.json")
        gltf.write_glb(mesh, out / "object.glb")
