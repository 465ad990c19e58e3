"""From the stages' products to the files of a scan, in the object frame, and to its report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from orbitwin.discovery.discover import Discovery, frame_around
from orbitwin.discovery.located import locate
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.io.nerfstudio import write_transforms
from orbitwin.io.report import Report
from orbitwin.io.results import write_cloud, write_results
from orbitwin.motion.sfm.solve import lost_frames_note
from orbitwin.options import Options
from orbitwin.sdf import descent
from orbitwin.sdf.backend import descent_on
from orbitwin.settings import Device
from orbitwin.verify import refuse_if_wrong

_CHECKS = "stereo_agreement", "seen_share", "held_out_psnr", "held_out_correlation"


def publish(products: dict[str, Any], options: Options, report: Report, out: Path | None) -> None:
    """Describes as much as there are `products` for. With no `out` it writes nothing, as for a
    scan that a stage refused. Raises ScanError if the model is not to be trusted."""
    if not (keys := products.get("frames")):
        return
    report.warnings += keys.warnings
    report.facts["frames"] = {"source": keys.source_count, "key": len(keys.frames)}
    if not (initial := products.get("cameras")):
        return
    trajectory: Trajectory = initial.trajectory
    frames = [keys.frames[frame] for frame in trajectory.frames]
    error_px = None if initial.sparse.is_given else initial.sparse.error_px
    report.facts["cameras"] = {"placed": len(frames), "error_px": error_px}
    lost = lost_frames_note(keys, replace(initial.sparse, placed=trajectory.frames))
    report.warnings += filter(None, [lost])
    if not trajectory.stands:
        report.facts["object_moves"] = True
    if not (found := products.get("discover")):
        if out:
            write_transforms(frames, trajectory.cameras, None, out / "transforms.json")
        return

    located = locate(
        products["footage"], None, trajectory, products["cloud"], products["segment"], found
    )
    model: Any = products.get("texture")
    measures, read = products.get("verify"), located.read
    trajectory = products["refine"].trajectory if measures else located.trajectory
    left_out = [keys.frames[frame] for frame in located.segmentation.misplaced]
    frames = [keys.frames[frame] for frame in trajectory.frames]
    kept = np.setdiff1d(np.arange(len(frames)), measures.mismatched if measures else []).astype(int)
    report.add_left_out(left_out + [frame for k, frame in enumerate(frames) if k not in kept])
    move = _object_from_support(found, trajectory.cameras[0], None if options.known else options.up)
    box = Box.around(transform_points(move, found.points))
    box.low[2] = 0
    extent = (
        Box.around(transform_points(move, model.in_view(kept[0]).vertices)) if measures else box
    )
    scale = (options.size or 1) / extent.size.max()
    move[:3] *= scale
    trajectory, points = trajectory.moved(move), transform_points(move, found.points)
    box = Box(scale * box.low, scale * box.high)
    report.facts |= {"segmenter": products["saliency"].segmenter, "support_plane": found.has_ground}
    report.add_discovery(points, box, frames, trajectory.cameras, read)
    known_move = move @ found.support_from_world if options.known else None
    report.add_frame(box, known_move, options.size is not None)
    if not out:
        return
    write_cloud(points, out)
    if not measures:
        return write_transforms(frames, trajectory.cameras, None, out / "transforms.json")

    model, arc_deg = model.moved(move), orbit.arc_deg(trajectory.cameras)
    report.add_model(model, trajectory.cameras, read)
    report.facts["checks"] = {
        "arc_deg": arc_deg,
        **{name: getattr(measures, name) for name in _CHECKS},
        "silhouette_missing": float(np.median(measures.missing)),
        "silhouette_excess": float(np.median(measures.excess)),
    }
    refuse_if_wrong(measures, located, products["texture"])
    report.warnings += measures.warnings(arc_deg, trajectory.stands)
    if options.device is Device.CUDA and descent_on(options.device) is descent.descend:
        report.warnings.append(
            "The CUDA kernels cannot run here, so the surface was fitted on the CPU. Install "
            "orbitwin's `cuda` extra."
        )
    model, trajectory = model.in_views(kept.tolist()), trajectory.in_views(kept)
    frames = [frames[view] for view in kept]
    parts = [
        replace(part, joint=joint, pivot_error=scale * part.pivot_error)
        for part, joint in zip(products["joints"].parts, model.joints, strict=True)
    ]
    report.add_motion(parts, trajectory.placed, frames)
    if measures.lacks_a_part:
        report.add_missing_part()
    write_results(model, frames, trajectory.cameras, out)


def _object_from_support(found: Discovery, first: Camera, up: np.ndarray | None) -> np.ndarray:
    """Stands the model up. The user's `up` is in the frame that it would have had without."""
    is_level = np.allclose(found.up, [0, 0, 1])
    move = np.eye(4) if is_level else frame_around(found.points, found.up, first)
    return move if up is None else frame_around(found.points, unit(up @ move[:3, :3]), first)
