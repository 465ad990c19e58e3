"""4x4 transforms, named `a_from_b`, and directions."""

import numpy as np

OPENGL_FROM_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])  # its own inverse
_GENERATORS = np.cross(np.eye(3)[:, None], np.eye(3)).swapaxes(1, 2).reshape(3, 9)


def transform_points(a_from_b: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def transform_each(a_from_b: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each of the points [N, 3] by its own transform [N, 4, 4]."""
    return np.einsum("nij,nj->ni", a_from_b[:, :3, :3], points) + a_from_b[:, :3, 3]


def unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("...c,...c", vectors, vectors))  # a few times as quick as `norm`
    return vectors / np.maximum(lengths, 1e-12)[..., None]


def cross_matrices(vectors: np.ndarray) -> np.ndarray:
    """[..., 3, 3]: the matrices of cross products with `vectors`."""
    return (vectors @ _GENERATORS).reshape(*vectors.shape, 3)


def compose(linear: np.ndarray, translation: np.ndarray) -> np.ndarray:
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = linear, translation
    return transform


def axes_around(up: np.ndarray) -> np.ndarray:
    """A rotation whose third column is `up`."""
    x = unit(np.cross(np.eye(3)[np.argmin(np.abs(up))], up))
    return np.column_stack([x, np.cross(up, x), up])


def look_at(eye: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`world_from_camera` of a level camera in a Z-up world."""
    forward = unit(target - eye)
    right = unit(np.cross(forward, [0.0, 0.0, 1.0]))
    return compose(np.column_stack([right, np.cross(forward, right), forward]), eye)


def transform_grouped(poses: np.ndarray, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each of the `points` by the pose of its group. Suits few groups."""
    placed = transform_points(poses[0].astype(points.dtype), points)
    for group, pose in enumerate(poses[1:], 1):
        members = np.flatnonzero(groups == group)
        placed[members] = transform_points(pose, points[members])
    return placed


def scale_of(similarity: np.ndarray) -> float:
    return float(np.cbrt(np.linalg.det(similarity[:3, :3])))
