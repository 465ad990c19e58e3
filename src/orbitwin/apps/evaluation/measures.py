"""The measures. docs/evaluation.md gives each one's definition, and the papers' conventions."""

from dataclasses import dataclass

import numpy as np
import trimesh
from manifold3d import Manifold
from scipy import ndimage
from scipy.spatial import KDTree

from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import axes_around, compose, transform_points
from orbitwin.runtime.threads import WORKERS

SAMPLES = 100_000
_OF_DIAGONAL, _OF_SIDE = (0.5, 1, 2, 5), (2, 5, 10)  # per cent
_BAND = 0.02  # of the picture's diagonal


def shape_scores(found: trimesh.Trimesh, true: trimesh.Trimesh) -> dict[str, float]:
    ours, theirs = (
        trimesh.sample.sample_surface(m, SAMPLES, seed=k)[0] for k, m in enumerate((found, true))
    )
    to_truth, to_found = (
        KDTree(target, compact_nodes=False).query(source, workers=WORKERS)[0]
        for source, target in ((ours, theirs), (theirs, ours))
    )

    def f_score(limit: float) -> float:
        precision, recall = np.mean(to_truth < limit), np.mean(to_found < limit)
        return float(2 * precision * recall / max(precision + recall, 1e-12))

    accuracy, completeness, box = (
        float(to_truth.mean()),
        float(to_found.mean()),
        Box.around(true.vertices),
    )
    return {
        "accuracy": accuracy,
        "completeness": completeness,
        "chamfer": (accuracy + completeness) / 2,
        "chamfer_sum": accuracy + completeness,
        "chamfer_percent": 50 * (accuracy + completeness) / box.diagonal,
        **{f"f@{share}%diagonal": f_score(share / 100 * box.diagonal) for share in _OF_DIAGONAL},
        **{f"f@{share}%side": f_score(share / 100 * box.size.max()) for share in _OF_SIDE},
    }


def mask_iou(found: np.ndarray, true: np.ndarray) -> float:
    return float((found & true).sum() / union) if (union := (found | true).sum()) else 1.0


def boundary_iou(found: np.ndarray, true: np.ndarray) -> float:
    side = 2 * max(round(_BAND * np.hypot(*true.shape)), 1) + 1
    return mask_iou(
        *(mask & ~ndimage.minimum_filter(mask, side, mode="constant") for mask in (found, true))
    )


@dataclass(frozen=True)
class OrientedBox:
    world_from_box: np.ndarray  # [4, 4], a similarity; the box's origin is its centre
    size: np.ndarray  # [3]

    @staticmethod
    def around(mesh: trimesh.Trimesh, up: np.ndarray) -> "OrientedBox":
        """Upright, and turned to the principal directions of the surface seen from above."""
        axes = axes_around(up)
        flat = mesh.triangles @ axes[:, :2]
        flat -= np.average(flat.mean(1), 0, mesh.area_faces)
        # The second moment of a triangle is that of its corners and their sum, over 12.
        points = np.concatenate([flat, flat.sum(1, keepdims=True)], 1)
        x = (
            axes[:, :2]
            @ np.linalg.eigh(np.einsum("f,fki,fkj->ij", mesh.area_faces, points, points))[1][:, 1]
        )
        rotation = np.column_stack([x, np.cross(up, x), up])
        box = Box.around(mesh.vertices @ rotation)
        return OrientedBox(compose(rotation, rotation @ box.centre), box.size)

    def iou(self, other: "OrientedBox") -> float:
        undo = np.linalg.inv(self.world_from_box)
        a, b = (
            Manifold.hull_points(
                transform_points(
                    undo @ box.world_from_box, Box(-box.size / 2, box.size / 2).corners
                )
            )
            for box in (self, other)
        )
        shared = (a ^ b).volume()
        return shared / (a.volume() + b.volume() - shared)
