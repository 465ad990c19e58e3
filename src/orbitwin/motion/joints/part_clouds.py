"""Each part's cloud: what its own stereo finds, and no view, in any pose, sees through."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.points import clusters, farthest_points, group_means, voxel_groups
from orbitwin.geometry.transforms import transform_points
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.crops import Crops
from orbitwin.sdf.scene import Scene
from orbitwin.vision.features import FeatureMap
from orbitwin.vision.stereo import DepthView

_LEAST_HITS = 3
_HAND_SHARE = 0.75  # of the views; a part's rim shares its patches with the background in some


def part_clouds(
    scene: Scene,
    close: Crops,
    joints: Sequence[Joint],
    tracked: Sequence[bool],
    sure: np.ndarray,
    looks: Sequence[FeatureMap],
) -> list[np.ndarray]:
    """Grown from the scene's clouds. Only the frames where a part is `sure` [P, V] count for it."""
    poses, spacing = world_from_parts(joints, len(looks)), scene.spacing

    def moving(part: int) -> np.ndarray:
        if not tracked[part - 1]:
            return scene.parts[part].points
        used = np.flatnonzero(sure[part, close.chosen]).tolist()
        views, own = [close.views[k] for k in used], poses[part, close.chosen[used]]
        won = [
            transform_points(undo, close.views[k].points()[close.owners[k] == part])
            for undo, k in zip(np.linalg.inv(own), used, strict=True)
        ]
        points = np.concatenate([*won, scene.parts[part].points])
        groups = voxel_groups(points, spacing)
        points = group_means(groups, points)[np.bincount(groups) >= 2 * _LEAST_HITS]
        points = _confirmed(points, views, own, spacing, scene.parts[part].points)
        return _without_hands(
            points,
            [(looks[k], poses[part, k]) for k in np.flatnonzero(sure[part]).tolist()],
            spacing,
        )

    clouds = list(in_parallel(moving, range(1, len(poses))))
    # The base's cloud still holds the other parts wherever they rested.
    still = scene.parts[0].points
    for cloud, own, known in zip(clouds, poses[1:], sure[1:], strict=True):
        still = still[~_swept(cloud, own[known], still, spacing)]
    return [
        _confirmed(still, close.views, poses[0, close.chosen], spacing, scene.parts[0].points),
        *clouds,
    ]


def _confirmed(
    points: np.ndarray,
    views: list[DepthView],
    poses: np.ndarray,
    spacing: float,
    otherwise: np.ndarray,
) -> np.ndarray:
    pairs = zip(views, poses, strict=True)
    beyond = np.array([view.beyond(transform_points(pose, points)) for view, pose in pairs])
    hits, through = (np.abs(beyond) < spacing).sum(0), (beyond > 3 * spacing).sum(0)
    points = points[(hits >= max(_LEAST_HITS, 0.08 * len(views))) & (through < 1.5 + 0.3 * hits)]
    return _largest_pieces(points, spacing) if len(points) > 20 else otherwise


def _without_hands(
    points: np.ndarray, observations: Sequence[tuple[FeatureMap, np.ndarray]], spacing: float
) -> np.ndarray:
    """A moving part's points, less those of what pushes it. Each sighting has the part's pose."""
    own = (
        np.mean([look.cover(transform_points(pose, points)) for look, pose in observations], 0)
        < _HAND_SHARE
    )
    # A part that overfills the frames also reaches in from their edges.
    return _largest_pieces(points[own], spacing) if own.mean() > 0.25 else points


def _swept(cloud: np.ndarray, poses: np.ndarray, points: np.ndarray, reach: float) -> np.ndarray:
    """Which world points a part's cloud passes through."""
    swept, tree = np.zeros(len(points), bool), KDTree(cloud)
    for undo in np.linalg.inv(
        poses[farthest_points(poses[:, :3] @ np.append(cloud.mean(0), 1), 30)]
    ):
        local = transform_points(undo, points[~swept])
        swept[~swept] = tree.query(local, distance_upper_bound=reach)[0] < reach
    return swept


def _largest_pieces(points: np.ndarray, spacing: float) -> np.ndarray:
    label = clusters(points, 2.5 * spacing)
    sizes = np.bincount(label)
    return points[sizes[label] > 0.15 * sizes.max()]
