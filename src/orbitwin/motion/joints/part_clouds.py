"""Each part's point cloud: what stereo finds in its frame, and few views see through."""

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

_LEAST_HITS = 3  # views whose stereo agrees with a point
_HAND_SHARE = 0.75  # of the views; a part's rim shares its patches with the background in some


def part_clouds(
    scene: Scene,
    crops: Crops,
    joints: Sequence[Joint],
    sure: np.ndarray,
    feature_maps: Sequence[FeatureMap],
) -> list[np.ndarray]:
    """Grown from the scene's clouds. Only the frames where a part is `sure` [P, V] count for it."""
    poses, spacing = world_from_parts(joints, sure.shape[1]), scene.spacing

    def moving_cloud(part: int) -> np.ndarray:
        used = np.flatnonzero(sure[part, crops.chosen]).tolist()
        views, path = [crops.views[k] for k in used], poses[part, crops.chosen[used]]
        found = [
            transform_points(part_from_world, crops.views[k].points()[crops.owners[k] == part])
            for part_from_world, k in zip(np.linalg.inv(path), used, strict=True)
        ]
        points = np.concatenate([*found, scene.parts[part].points])
        groups = voxel_groups(points, spacing)
        points = group_means(groups, points)[np.bincount(groups) >= 2 * _LEAST_HITS]
        points = _keep_confirmed(points, views, path, spacing, scene.parts[part].points)
        if not feature_maps:  # the masks have kept the hands from stereo
            return points
        return _without_hands(
            points,
            [(feature_maps[k], poses[part, k]) for k in np.flatnonzero(sure[part]).tolist()],
            spacing,
        )

    clouds = list(in_parallel(moving_cloud, range(1, len(poses))))
    # The base's cloud still holds the other parts wherever they rested.
    still = scene.parts[0].points
    for cloud, path, known in zip(clouds, poses[1:], sure[1:], strict=True):
        still = still[~_swept(cloud, path[known], still, spacing)]
    base = _keep_confirmed(
        still, crops.views, poses[0, crops.chosen], spacing, scene.parts[0].points
    )
    return [base, *clouds]


def _keep_confirmed(
    points: np.ndarray,
    views: list[DepthView],
    poses: np.ndarray,
    spacing: float,
    fallback: np.ndarray,
) -> np.ndarray:
    pairs = zip(views, poses, strict=True)
    beyond = np.array([view.beyond(transform_points(pose, points)) for view, pose in pairs])
    hits, through = (np.abs(beyond) < spacing).sum(0), (beyond > 3 * spacing).sum(0)
    points = points[(hits >= max(_LEAST_HITS, 0.08 * len(views))) & (through < 1.5 + 0.3 * hits)]
    return _largest_pieces(points, spacing) if len(points) > 20 else fallback


def _without_hands(
    points: np.ndarray, observations: Sequence[tuple[FeatureMap, np.ndarray]], spacing: float
) -> np.ndarray:
    """A moving_cloud part's points, less those of what pushes it. Each view has the part's pose."""
    covers = [features.cover(transform_points(pose, points)) for features, pose in observations]
    on_part = np.mean(covers, 0) < _HAND_SHARE
    # A part that overfills the frames also reaches in from their edges.
    return _largest_pieces(points[on_part], spacing) if on_part.mean() > 0.25 else points


def _swept(cloud: np.ndarray, poses: np.ndarray, points: np.ndarray, reach: float) -> np.ndarray:
    """Which world points a part's cloud passes through."""
    swept, tree = np.zeros(len(points), bool), KDTree(cloud)
    spread = farthest_points(poses[:, :3] @ np.append(cloud.mean(0), 1), 30)
    for part_from_world in np.linalg.inv(poses[spread]):
        local = transform_points(part_from_world, points[~swept])
        swept[~swept] = tree.query(local, distance_upper_bound=reach)[0] < reach
    return swept


def _largest_pieces(points: np.ndarray, spacing: float) -> np.ndarray:
    label = clusters(points, 2.5 * spacing)
    sizes = np.bincount(label)
    return points[sizes[label] > 0.15 * sizes.max()]
