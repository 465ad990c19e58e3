"""Convex pieces bulge beyond the parts that they stand for, and a simulator takes any overlap for
a jam. So they are trimmed until a gap parts them from each other, and from the floor, wherever
each joint alone takes them, and in the states that were filmed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
from manifold3d import Manifold

from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint, carried_by, world_from_parts
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.geometry.triangles import Triangles

Limits = Sequence[tuple[float, float]]

_GAP_M = 0.003  # PyBullet pads each piece by 1 mm
_GAP_BOUNDS = 0.002, 0.007  # of the model's diagonal, so that a small thing keeps its thin parts
_STEP_RAD = 0.08  # over which an arc leaves its chord by under half the gap
_LEAST_STEPS = 12
_FILMED_STATES = 24
_BLOCKED = 0.02  # of a part's volume; a larger overlap is no error of the scan's, but an obstacle
_AXES = 40  # a piece's largest faces, whose normals are tried as separating axes


class _Piece:
    def __init__(self, solid: Manifold) -> None:
        self.solid, mesh = solid, solid.to_mesh()
        self.mesh = Triangles(np.array(mesh.vert_properties, float), np.array(mesh.tri_verts, int))
        a, b, c = self.mesh.vertices[self.mesh.faces.T]
        normals = np.cross(b - a, c - a)
        self.normals = unit(normals[np.argsort(-np.linalg.norm(normals, axis=1))[:_AXES]])
        self.bounds = np.reshape(solid.bounding_box(), (2, 3))


def clear_pieces(
    pieces: Sequence[Sequence[Triangles]],
    solids: Sequence[Triangles],
    joints: Sequence[Joint],
    limits: Limits,
    sole: float,
) -> list[list[Triangles]]:
    """Each part's convex pieces. They and the parts' `solids` are given with the joints at 0.
    `sole` is the base's least height, before it was simplified."""
    parts = [[_Piece(Manifold.hull_points(piece.vertices)) for piece in link] for link in pieces]
    bodies = [solid.to_manifold() for solid in solids]
    diagonal = Box.around(np.vstack([solid.vertices for solid in solids])).diagonal
    gap = float(np.clip(_GAP_M, *np.multiply(_GAP_BOUNDS, diagonal)))
    sweeps, floor = list(_sweep_joints(joints, limits)), sole + gap / 4
    parts[0] = _trim(parts[0], np.array([0, 0, 1]), floor)  # else it rocks on its lowest corners
    for part in range(1, len(parts)):
        poses = np.vstack([sweep[part] for moved, sweep in sweeps if moved[part]])
        _lift(parts[part], bodies[part], poses, floor, gap)
    for first, second in combinations(range(len(parts)), 2):
        relative = [
            np.linalg.inv(sweep[first]) @ sweep[second]
            for moved, sweep in sweeps
            if moved[first] != moved[second]
        ]
        is_joined = joints[second - 1].parent == first
        apart = gap if is_joined else 2 * gap  # in PyBullet, doors snag as their edges pass
        if not is_joined:
            # One may have to make way for the other, as a door does for a drawer behind it.
            relative = [_stop_at_obstacle(bodies[first], bodies[second], path) for path in relative]
            filmed = world_from_parts(joints, count := len(joints[0].values))
            states = filmed[:, :: max(count // _FILMED_STATES, 1)]
            relative += [[pose, pose] for pose in np.linalg.inv(states[first]) @ states[second]]
        for path in relative:
            for step in pairwise(path):
                _separate(parts[first], parts[second], np.array(step), apart)
    return [
        [p.mesh.unpinched() for p in link if p.solid.volume() > gap * p.solid.surface_area() / 8]
        for link in parts
    ]


def find_lowest(
    pieces: Sequence[Sequence[Triangles]], joints: Sequence[Joint], limits: Limits
) -> float:
    """The least height that a piece has, or that one joint takes it to."""
    at_rest = np.tile(np.eye(4), (len(pieces), 1, 1, 1))
    poses = np.hstack([at_rest, *(sweep for _, sweep in _sweep_joints(joints, limits))])
    return min(
        float((piece.vertices @ poses[part, :, 2, :3].T + poses[part, :, 2, 3]).min())
        for part, link in enumerate(pieces)
        for piece in link
    )


def _sweep_joints(joints: Sequence[Joint], limits: Limits) -> Iterator[tuple[np.ndarray, ...]]:
    """Each joint from 0 to each of its limits, while the others stay at 0: which parts move [P],
    and all poses [P, K, 4, 4]."""
    for index, joint in enumerate(joints):
        for limit in limits[index]:
            share = abs(limit) / max(np.ptp(limits[index]), 1e-12)
            steps = max(_LEAST_STEPS * share, joint.is_hinge * abs(limit) / _STEP_RAD)
            values = np.linspace(0, limit, int(steps) + 2)
            swept = [replace(other, values=values * (other is joint)) for other in joints]
            yield carried_by(joints, index + 1), world_from_parts(swept, len(values))


def _stop_at_obstacle(first: Manifold, second: Manifold, path: np.ndarray) -> np.ndarray:
    overlaps = ((first ^ second.transform(pose[:3])).volume() for pose in path)
    most = next(overlaps) + _BLOCKED * min(first.volume(), second.volume())
    count = next((k for k, overlap in enumerate(overlaps, 1) if overlap > most), len(path))
    return path[np.maximum(np.arange(-1, count), 0)]


def _lift(
    pieces: list[_Piece], body: Manifold, poses: np.ndarray, floor: float, gap: float
) -> None:
    """Keep a part from scraping the floor; unless it dips so far that there was none."""
    heights = np.vstack([piece.mesh.vertices for piece in pieces]) @ poses[:, 2, :3].T
    low = poses[heights.min(0) + poses[:, 2, 3] < floor + gap]
    planes = [(pose[2, :3], floor - pose[2, 3]) for pose in low]
    if all(_share(body.trim_by_plane(*plane), body) > 1 - _BLOCKED for plane in planes):
        for up, offset in planes:
            pieces[:] = _trim(pieces, up, offset + gap)


def _trim(pieces: list[_Piece], up: np.ndarray, height: float) -> list[_Piece]:
    solids = (piece.solid.trim_by_plane(tuple(up), height) for piece in pieces)
    return [_Piece(solid) for solid in solids if not solid.is_empty()]


def _separate(
    firsts: list[_Piece], seconds: list[_Piece], first_from_second: np.ndarray, gap: float
) -> None:
    """For a step between two poses [2, 4, 4]. Each overlap is cut off the bulkier piece, along the
    axis of least penetration."""

    def place(piece: _Piece) -> np.ndarray:
        return np.vstack([transform_points(p, piece.mesh.vertices) for p in first_from_second])

    rotation, bounds = first_from_second[0, :3, :3], np.array([piece.bounds for piece in firsts])
    for j in range(len(seconds)):
        if not len(placed := place(seconds[j])):
            continue
        is_near = (bounds[:, 0] < placed.max(0) + gap) & (bounds[:, 1] > placed.min(0) - gap)
        for i in np.flatnonzero(is_near.all(1)):
            first, second = firsts[i], seconds[j]
            if first.solid.is_empty() or second.solid.is_empty():
                continue
            normals = np.vstack([first.normals, -second.normals @ rotation.T])
            ends, starts = (first.mesh.vertices @ normals.T).max(0), (placed @ normals.T).min(0)
            k = np.argmin(ends - starts)
            if starts[k] - ends[k] > 0.9 * gap:  # the rest is for rounding
                continue
            less_first, less_second = (
                first.solid.trim_by_plane(-normals[k], gap - starts[k]),
                second.solid,
            )
            for pose in first_from_second:
                less_second = less_second.trim_by_plane(
                    normals[k] @ pose[:3, :3], ends[k] + gap - normals[k] @ pose[:3, 3]
                )
            if _share(less_first, first.solid) > _share(less_second, second.solid):
                firsts[i] = _Piece(less_first)
            else:
                seconds[j] = _Piece(less_second)
                placed = place(seconds[j])


def _share(part: Manifold, whole: Manifold) -> float:
    return part.volume() / max(whole.volume(), 1e-30)
