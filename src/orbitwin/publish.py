"""From the stages' products to the files of a scan, in the object frame, and to its report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from orbitwin.corrections import by_source_index, note_unheeded
from orbitwin.discovery.located import locate
from orbitwin.every_frame import add_every_frame
from orbitwin.geometry import orbit
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import scale_of, transform_points
from orbitwin.io.nerfstudio import write_transforms
from orbitwin.io.report import Report
from orbitwin.io.results import write_cloud, write_results
from orbitwin.motion.marker_scale import measure_scale
from orbitwin.motion.sfm.solve import lost_frames_note
from orbitwin.options import Options
from orbitwin.placement import place
from orbitwin.sdf import descent
from orbitwin.sdf.backend import descent_on
from orbitwin.settings import Device
from orbitwin.verify import refuse_if_wrong

_CHECKS = "stereo_agreement", "seen_share", "held_out_psnr", "held_out_correlation"
# Of the key frames; with fewer placed, a side that was filmed is likely to be missing.
_WHOLE = 2 / 3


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
    if lost and initial.up is not None:
        lost += (
            " The object was moved or swapped: the lost frames may show another, or a side that "
            "shares too little pattern with the rest. The model is of the placed frames alone."
        )
    report.warnings += filter(None, [lost])
    report.is_partial |= len(frames) < _WHOLE * len(keys.frames)
    if not trajectory.stands:
        report.facts["object_moves"] = True
    if not (found := products.get("discover")):
        if out:
            write_transforms(frames, trajectory.cameras, None, out / "transforms.json")
        return

    located = locate(products["footage"], trajectory, products["cloud"], products["exclude"], found)
    model: Any = products.get("crop")
    measures, read = products.get("verify"), located.read
    trajectory = products["refine"].trajectory if measures else located.trajectory
    left_out = [keys.frames[frame] for frame in located.segmentation.misplaced]
    frames = [keys.frames[frame] for frame in trajectory.frames]
    kept = np.setdiff1d(np.arange(len(frames)), measures.mismatched if measures else []).astype(int)
    report.add_left_out(left_out + [frame for k, frame in enumerate(frames) if k not in kept])
    shown = trajectory.in_views(kept)
    markers = measure_scale(products["markers"], shown, options.marker_size) if out else None
    mesh = model.in_view(kept[0]) if measures else None
    placed = place(found, mesh, by_source_index(located.footage, shown), markers, options)
    move, points, box = placed.object_from_support, placed.points, placed.box
    trajectory, scale = trajectory.moved(move), scale_of(move)
    report.facts |= {"segmenter": products["saliency"].segmenter, "support_plane": found.has_ground}
    report.add_discovery(points, box, frames, trajectory.cameras, read)
    known_move = move @ found.support_from_world if options.known else None
    report.add_frame(box, known_move, placed.size)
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
    refuse_if_wrong(measures)
    report.warnings += measures.warnings(arc_deg, trajectory.stands)
    if options.device is Device.CUDA and descent_on(options.device) is descent.descend:
        report.warnings.append(
            "The CUDA kernels cannot run here, so the surface was fitted on the CPU. Install "
            "orbitwin's `cuda` extra."
        )
    model, trajectory = model.in_views(kept.tolist()), trajectory.in_views(kept)
    frames = [frames[view] for view in kept]
    cameras = by_source_index(located.footage, trajectory)
    report.warnings += note_unheeded(options.choices.clicks, model, cameras)
    parts = [
        replace(part, joint=joint, pivot_error=scale * part.pivot_error)
        for part, joint in zip(products["joints"].parts, model.joints, strict=True)
    ]
    report.add_motion(parts, trajectory.placed, frames)
    if not all(part.is_certain for part in products["joints"].parts):
        report.add_uncertain_joint()
    if measures.lacks_a_part:
        report.add_missing_part()
    if measures.lacks_depth:
        report.add_guessed_depth(measures.span_deg)
    limits = write_results(model, frames, trajectory.cameras, out)
    for described, pair in zip(report.facts["joints"], limits, strict=True):
        described["limits"] = list(pair)
    if options.every_frame:
        still = transform_points(move, found.scene_points[: None if trajectory.stands else 0])
        source = located.footage.source
        add_every_frame(source, model, frames, trajectory.cameras, still, report, out)
