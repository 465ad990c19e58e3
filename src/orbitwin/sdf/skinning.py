"""REACTO's quasi-rigid blend skinning: one Gaussian bone in each part assigns points to parts.

    w = softmax(-(d_M + delta) / gamma)

d_M is the Mahalanobis distance to the posed bone. The correction delta is a small grid round each
bone. It starts at the logarithm of the bone's volume, so that a door is not swallowed by the far
larger bone of its cabinet, and is learned while gamma falls: from the points that stereo gave each
part, and in the second half also by the sparse skinning loss on the geodesic assignment.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from scipy.special import softmax

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.points import evenly, group_means, voxel_groups
from orbitwin.geometry.transforms import compose, transform_each, transform_points
from orbitwin.sdf.field import Part

TEMPERATURE = 1.0, 0.1
_ETA, _ZETA = 0.3, 0.2  # the paper's margins, on Mahalanobis and on geodesic distance
_SIDE, _REACH = 32, 4.0  # the correction's cells across, and its half width in deviations
_STEPS, _RATE = 60, 0.25  # of RMSProp
_SPARSE_WEIGHT = 0.3
_SEAM = 0.015  # of the object's longest side
_SAMPLES, _POSES = 12_000, 24  # for each part


@dataclass(frozen=True)
class Bone:
    bone_from_part: np.ndarray  # [4, 4]: to standard deviations along the bone's axes
    correction: np.ndarray  # [S * S * S]

    @staticmethod
    def inside(points: np.ndarray, least_deviation: float) -> "Bone":
        variances, axes = np.linalg.eigh(np.cov(points.T) + least_deviation**2 * np.eye(3))
        whiten = axes.T / np.sqrt(variances)[:, None]
        return Bone(
            compose(whiten, -whiten @ points.mean(0)), np.full(_SIDE**3, np.log(variances).sum())
        )

    def distance(self, points: np.ndarray) -> np.ndarray:
        """d_M at points in the part's frame."""
        return (transform_points(self.bone_from_part, points) ** 2).sum(1)

    def claim(self, points: np.ndarray) -> np.ndarray:
        """The logit -(d_M + delta) at points in the part's frame."""
        distance, blend = self.terms(points)
        return -distance - blend @ self.correction

    def terms(self, points: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
        """d_M, and the matrix that interpolates the correction."""
        local = transform_points(self.bone_from_part, points)
        place = np.clip((local / _REACH + 1) / 2, 0, 0.9999) * (_SIDE - 1)
        corners = np.indices((2, 2, 2)).reshape(3, 8).T
        shares = np.abs(1 - corners - (place % 1)[:, None]).prod(2)
        cells = (place.astype(int)[:, None] + corners) @ [_SIDE**2, _SIDE, 1]
        blend = sparse.csr_array(
            (shares.ravel(), cells.ravel(), 8 * np.arange(len(points) + 1)), (len(points), _SIDE**3)
        )
        return (local**2).sum(1), blend


def fit_bones(
    parts: Sequence[Part], surfaces: Sequence[np.ndarray], spacing: float, rng: np.random.Generator
) -> list[Bone]:
    """`surfaces` are points all over each part's current shape, in its frame."""
    bones = [Bone.inside(np.vstack([part.points, part.unseen]), spacing) for part in parts]
    paths = np.stack([part.path for part in parts], 1)
    # Parts that touch would give short cuts, so geodesics are taken in the most open pose.
    most_open = paths[_openness(parts, paths).argmax()]
    placed = np.concatenate(
        [transform_points(*pair) for pair in zip(most_open, surfaces, strict=True)]
    )
    placed = group_means(voxel_groups(placed, 2 * spacing), placed)
    rows, owners = [_in_each_frame(placed, most_open)], []
    allowed = geodesic_assignment(placed, bones, most_open, 3.2 * spacing)
    for index, part in enumerate(parts):
        points = rng.permutation(part.points)[:_SAMPLES]
        rows.append(_most_contested(points, index, bones, paths[evenly(len(paths), _POSES)]))
        owners += [index] * len(points)
    terms = [bone.terms(points) for bone, points in zip(bones, np.hstack(rows), strict=True)]
    corrections = np.array([bone.correction for bone in bones])
    mean_squares = np.zeros_like(corrections)
    for step in range(_STEPS):
        done = min(2 * step / _STEPS, 1)
        gamma = TEMPERATURE[0] * (TEMPERATURE[1] / TEMPERATURE[0]) ** done
        claims = [-d - blend @ delta for (d, blend), delta in zip(terms, corrections, strict=True)]
        on_surface, on_points = np.split(softmax(np.transpose(claims) / gamma, 1), [len(placed)])
        by_weights = 2 * on_surface * ~allowed * _SPARSE_WEIGHT * (done == 1)
        by_claims = np.vstack(
            [
                on_surface * (by_weights - (on_surface * by_weights).sum(1, keepdims=True)),
                on_points - np.eye(len(bones))[owners],
            ]
        )
        gradient = np.array(
            [-slope @ blend for (_, blend), slope in zip(terms, by_claims.T, strict=True)]
        )
        mean_squares += 0.2 * (gradient**2 - mean_squares)
        corrections -= _RATE * gradient / (np.sqrt(mean_squares) + 0.05)
    return [replace(bone, correction=delta) for bone, delta in zip(bones, corrections, strict=True)]


def skin_weights(
    vertices: np.ndarray, owners: np.ndarray, bones: Sequence[Bone], joints: Sequence[Joint]
) -> np.ndarray:
    """[N, P] for a mesh with its joints at 0. Parts blend only round a hinge's axis, where the
    two poses agree: further out a blend would bend them, and a slider's would weld it shut."""
    weights = np.eye(len(joints) + 1)[owners]
    for child, joint in enumerate(joints, 1):
        pair = [joint.parent, child]
        nearness = 1 - np.linalg.norm(np.cross(vertices - joint.pivot, joint.axis), axis=1) / _SEAM
        near = np.flatnonzero(joint.is_hinge & (nearness > 0) & np.isin(owners, pair))
        blend = np.zeros((len(near), len(bones)))
        claims = np.transpose([bones[part].claim(vertices[near]) for part in pair])
        blend[:, pair] = softmax(claims / TEMPERATURE[1], 1)
        weights[near] += nearness[near, None] / 2 * (blend - weights[near])
    return weights


def geodesic_assignment(
    points: np.ndarray, bones: Sequence[Bone], world_from_parts: np.ndarray, reach: float
) -> np.ndarray:
    """[N, P]: the bone of each point of a surface, or the two at whose joint it lies."""
    in_parts = _in_each_frame(points, world_from_parts)
    direct = np.array([b.distance(local) for b, local in zip(bones, in_parts, strict=True)])
    tree = KDTree(points)
    graph = tree.sparse_distance_matrix(tree, reach, output_type="coo_matrix").tocsr()
    along = np.minimum(dijkstra(graph, indices=direct.argmin(1)), 1e6)
    nearest = np.argsort(direct, 0)[:2]
    (first, second), (by_first, by_second) = (
        np.take_along_axis(d, nearest, 0) for d in (direct, along)
    )
    clear = first < (1 - _ETA) * second
    at_joint = ~clear & (np.abs(by_first - by_second) < _ZETA * np.minimum(by_first, by_second))
    is_first = clear | (by_first <= by_second)
    allowed = np.zeros(direct.shape, bool)
    np.put_along_axis(allowed, nearest, np.array([is_first, ~is_first]) | at_joint, 0)
    return allowed.T


def _most_contested(
    points: np.ndarray, part: int, bones: Sequence[Bone], paths: np.ndarray
) -> np.ndarray:
    """[P, N, 3]: a part's points in each frame, in the poses that bring another bone nearest."""
    rivals = [other for other in range(len(bones)) if other != part]
    from_part = np.linalg.inv(paths) @ paths[:, part, None]
    nearness = [
        np.min([bones[k].distance(transform_points(poses[k], points)) for k in rivals], 0)
        for poses in from_part
    ]
    return np.array(
        [
            transform_each(poses, points)
            for poses in from_part[np.argmin(nearness, 0)].swapaxes(0, 1)
        ]
    )


def _in_each_frame(points: np.ndarray, world_from_parts: np.ndarray) -> np.ndarray:
    return np.array([transform_points(pose, points) for pose in np.linalg.inv(world_from_parts)])


def _openness(parts: Sequence[Part], paths: np.ndarray) -> np.ndarray:
    """[K]: how far the parts' middles are from the base's."""
    middles = np.einsum("kpij,pj->kpi", paths, [np.append(p.points.mean(0), 1) for p in parts])
    return np.linalg.norm(middles - middles[:, :1], axis=2).sum(1)
