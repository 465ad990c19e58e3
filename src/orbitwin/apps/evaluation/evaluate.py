"""`evaluate`, the public entry."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np
import trimesh
from skimage.transform import SimilarityTransform

from orbitwin.apps.evaluation import measures, robots
from orbitwin.arguments import PathName
from orbitwin.capture.files import photo_paths
from orbitwin.capture.hints import read_mask
from orbitwin.capture.names import PhotoNames
from orbitwin.errors import InputError
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.io.folder import ScanFolder
from orbitwin.io.gltf import GLTF_FROM_OBJECT
from orbitwin.mesh.model import joint_name
from orbitwin.motion.sfm.records import Record, read_records
from orbitwin.options import direction
from orbitwin.runtime import publishing

Scores = dict[str, Any]
_AP_LIMITS = 0.5, 0.7


def evaluate(
    outs: PathName | Iterable[PathName],
    *,
    mesh: PathName | None = None,
    masks: PathName | None = None,
    box: PathName | None = None,
    urdf: PathName | None = None,
    cameras: PathName | None = None,
    up: str | Sequence[float] = "z",
) -> Scores:
    """Score scans against their truth. In its paths, {name} stands for each scan's folder name."""
    if not (mesh or masks or box or urdf):
        raise InputError(
            "There is no truth to compare with. Give --mesh, --masks, --box or --urdf."
        )
    given = {"mesh": mesh, "masks": masks, "box": box, "urdf": urdf, "cameras": cameras}
    folders = [Path(out) for out in ([outs] if isinstance(outs, str | os.PathLike) else outs)]
    upward = direction(up)
    rows = [
        _row(out, {kind: path for kind, path in given.items() if path}, upward) for out in folders
    ]
    if all("error" in row for row in rows):
        raise InputError(rows[0]["error"] if rows else "There is no scan to score.")
    keys = dict.fromkeys(
        key for row in rows for key, value in row.items() if isinstance(value, float)
    )
    summary = {key: float(np.mean([row[key] for row in rows if key in row])) for key in keys}
    if mesh or box:  # a scan that found no box counts against it
        tried = [row for row in rows if "error" not in row or row["status"] == "unfinished"]
        summary |= {
            f"ap@{t}": float(np.mean([row.get("box_iou", 0) >= t for row in tried]))
            for t in _AP_LIMITS
        }
    return {"scans": rows, "summary": summary}


def _row(out: Path, patterns: dict[str, PathName], up: np.ndarray) -> Scores:
    """A scan that cannot be scored has an `error`, and does not stop the others."""
    row: Scores = {"name": out.resolve().name, "status": "no scan"}
    truth = {
        kind: Path(str(path).replace("{name}", row["name"])) for kind, path in patterns.items()
    }
    try:
        if publishing.is_scan(out):
            row["status"] = "unfinished"
        scan = ScanFolder.opened(out)
        row["status"] = scan.report["status"]
        for path in truth.values():
            if not path.exists():
                raise InputError(f"{path} does not exist. Check the truth's path.")
        return row | _scores(scan, truth, up)
    except (InputError, OSError) as error:
        return row | {"error": str(error)}


def _scores(scan: ScanFolder, truth: dict[str, Path], up: np.ndarray) -> Scores:
    if not scan.has("transforms.json") or "box" not in scan.report:
        return {}
    has_model, scores = scan.has("object.glb"), dict[str, Any]()
    records = _matched(scan, read_records(truth["cameras"])) if "cameras" in truth else {}
    truth_from_object = _alignment(scan, records, truth.get("cameras"))
    true_mesh = _read_mesh(truth["mesh"]) if "mesh" in truth else None
    found_box = _box(scan.report["box"])
    found_box = replace(found_box, world_from_box=truth_from_object @ found_box.world_from_box)
    if "box" in truth:
        scores["box_iou"] = _read_box(truth["box"]).iou(found_box)
    elif true_mesh:
        scores["box_iou"] = measures.OrientedBox.around(true_mesh, up).iou(found_box)
    if true_mesh and has_model:
        found = trimesh.Trimesh(
            transform_points(truth_from_object, scan.mesh.vertices), scan.mesh.faces
        )
        scores |= measures.shape_scores(found, true_mesh)
    if "masks" in truth and has_model:
        scores |= _mask_scores(scan, truth["masks"])
    if "urdf" in truth and has_model:
        scale, lines = float(np.linalg.norm(truth_from_object[:3, 0])), []
        for index, joint in enumerate(scan.joints):
            axis, pivot = (
                unit(truth_from_object[:3, :3] @ joint.axis),
                transform_points(truth_from_object, joint.pivot),
            )
            values = joint.values * (1 if joint.is_hinge else scale)
            lines.append(
                robots.Line(
                    joint_name(index), replace(joint, axis=axis, pivot=pivot, values=values)
                )
            )
        known = [records[k].joints if k in records else {} for k in range(len(scan.frames))]
        scores |= robots.joint_scores(
            lines,
            robots.read_urdf(truth["urdf"], known),
            scale * float(np.linalg.norm(found_box.size)),
        )
    return scores


def _frame_finder(scan: ScanFolder) -> PhotoNames:
    """A frame goes by its photo's name, or in a video by its own file's."""
    return PhotoNames(
        [PurePosixPath(frame.get("source_name", frame["file_path"])) for frame in scan.frames]
    )


def _matched(scan: ScanFolder, records: list[Record]) -> dict[int, Record]:
    names, views = (
        _frame_finder(scan),
        {frame["source_index"]: k for k, frame in enumerate(scan.frames)},
    )
    found = (
        views.get(r.source_index)
        if r.source_index >= 0
        else names.index_of(PurePosixPath(r.name), "the true cameras")
        for r in records
    )
    return {view: record for view, record in zip(found, records, strict=True) if view is not None}


def _alignment(scan: ScanFolder, records: dict[int, Record], path: Path | None) -> np.ndarray:
    if path is None:
        return np.linalg.inv(scan.report.get("object_from_input", np.eye(4)))
    if len(records) < 3:
        raise InputError(
            f"Only {len(records)} cameras in {path} match a frame of {scan.out}. "
            "Name them as its frames are."
        )
    ours = np.array([scan.cameras[view].position for view in records])
    theirs = np.array([record.world_from_camera[:3, 3] for record in records.values()])
    return SimilarityTransform.from_estimate(ours, theirs).params


def _mask_scores(scan: ScanFolder, folder: Path) -> Scores:
    names, views, pairs = (
        _frame_finder(scan),
        {f["source_index"]: k for k, f in enumerate(scan.frames)},
        [],
    )
    paths = photo_paths(folder)
    found = [names.index_of(path, str(folder)) for path in paths]
    if all(view is None for view in found):
        found = [views.get(int(path.stem)) if path.stem.isdecimal() else None for path in paths]
    for path, view in zip(paths, found, strict=True):
        if view is not None:
            size = tuple(scan.cameras[view].size.tolist())
            true, ours = (
                read_mask(own, size)
                for own in (folder / path, scan.out / scan.frames[view]["object_mask_path"])
            )
            ours = cv2.resize(ours * np.uint8(255), true.shape[::-1]) > 127
            pairs.append((measures.mask_iou(ours, true), measures.boundary_iou(ours, true)))
    if not pairs:
        raise InputError(
            f"No mask in {folder} matches a frame of {scan.out}. "
            "Name each after its photo, or by its frame's number."
        )
    mask, boundary = np.mean(pairs, 0).tolist()
    return {"masks": len(pairs), "mask_iou": mask, "boundary_iou": boundary}


def _read_mesh(path: Path) -> trimesh.Trimesh:
    try:
        mesh = trimesh.load_mesh(path, skip_materials=True)
    except (ValueError, IndexError, KeyError, NotImplementedError) as error:
        raise InputError(
            f"{path} is not a mesh that can be read ({error}). Give PLY, OBJ, STL or GLB."
        ) from None
    if not (len(mesh.faces) and mesh.area > 0):
        raise InputError(f"{path} has no triangles. Give a mesh, not a cloud.")
    if path.suffix.lower() in (".glb", ".gltf"):
        return trimesh.Trimesh(mesh.vertices @ GLTF_FROM_OBJECT, mesh.faces)
    return mesh


def _box(fields: dict[str, Any]) -> measures.OrientedBox:
    pose, size = (
        np.array(fields["object_from_box"], float).reshape(4, 4),
        np.array(fields["size"], float).reshape(3),
    )
    if not abs(np.linalg.det(pose)) * size.min() > 0:
        raise ValueError("the box has no volume")
    return measures.OrientedBox(pose, size)


def _read_box(path: Path) -> measures.OrientedBox:
    try:
        document = json.loads(path.read_bytes())
        return _box(document.get("box", document))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f'{path} is no box ({error}). Write {{"object_from_box": 4x4, "size": [x, y, z]}}.'
        ) from None
