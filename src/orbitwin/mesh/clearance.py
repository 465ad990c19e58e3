"""Convex pieces bulge beyond the parts that they stand for. They are trimmed where a joint's sweep
would drive them into each other, so that a lid can shut with its contacts switched on."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from manifold3d import Manifold

from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.geometry.triangles import Triangles

_ALLOWED = 0.003  # penetration, of the model's diagonal
_SWEEP_STEPS = 24


class _Piece:
    def __init__(self, solid: Manifold) -> None:
        self.solid, mesh = solid, solid.to_mesh()
        self.mesh = Triangles(np.array(mesh.vert_properties, float), np.array(mesh.tri_verts, int))
        a, b, c = self.mesh.vertices[self.mesh.faces.T]
        normals = np.cross(b - a, c - a)
        self.normals = unit(normals[np.argsort(-np.linalg.norm(normals, axis=1))[:40]])


def cleared(
    pieces: Sequence[Sequence[Triangles]], joints: Sequence[Joint], diagonal: float
) -> list[list[Triangles]]:
    """Each part's convex pieces, with the joints at 0."""
    parts = [[_Piece(Manifold.hull_points(piece.vertices)) for piece in link] for link in pieces]
    poses, allowed = _sweeps(joints), _ALLOWED * diagonal
    for first, second in combinations(range(len(parts)), 2):
        relative = np.linalg.inv(poses[first]) @ poses[second]
        for pose in np.unique(relative.round(9), axis=0):
            _separate(parts[first], parts[second], pose, allowed)
    return [
        [
            piece.mesh.unpinched()
            for piece in link
            if piece.solid.volume() > allowed * piece.solid.surface_area() / 8
        ]
        for link in parts
    ]


def _sweeps(joints: Sequence[Joint]) -> np.ndarray:
    """[P, K, 4, 4]: each joint through its range while the others stay at 0."""
    swept = []
    for index, joint in enumerate(joints):
        values = np.zeros((len(joints), _SWEEP_STEPS))
        values[index] = np.linspace(joint.values.min(), joint.values.max(), _SWEEP_STEPS)
        swept.append(replace(joint, values=values.ravel()))
    return world_from_parts(swept, len(joints) * _SWEEP_STEPS)


def _separate(
    firsts: list[_Piece], seconds: list[_Piece], first_from_second: np.ndarray, allowed: float
) -> None:
    """Cut each overlap off the bulkier piece, along the axis of least penetration."""
    rotation, shift = first_from_second[:3, :3], first_from_second[:3, 3]
    for j in range(len(seconds)):
        placed = transform_points(first_from_second, seconds[j].mesh.vertices)
        for i, first in enumerate(firsts):
            fixed = first.mesh.vertices
            if not (len(fixed) and len(placed)):
                continue
            if (fixed.min(0) > placed.max(0)).any() or (fixed.max(0) < placed.min(0)).any():
                continue
            normals = np.vstack([first.normals, -seconds[j].normals @ rotation.T])
            ends, starts = (fixed @ normals.T).max(0), (placed @ normals.T).min(0)
            k = np.argmin(ends - starts)
            if ends[k] - starts[k] <= allowed:
                continue
            less_first = first.solid.trim_by_plane(-normals[k], -starts[k] - allowed / 2)
            less_second = seconds[j].solid.trim_by_plane(
                normals[k] @ rotation, ends[k] - normals[k] @ shift - allowed / 2
            )
            if _share(less_first, first.solid) > _share(less_second, seconds[j].solid):
                firsts[i] = _Piece(less_first)
            else:
                seconds[j] = _Piece(less_second)
                placed = transform_points(first_from_second, seconds[j].mesh.vertices)


def _share(part: Manifold, whole: Manifold) -> float:
    return part.volume() / max(whole.volume(), 1e-30)
