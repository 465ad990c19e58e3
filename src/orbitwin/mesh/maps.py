"""The normal map and the occlusion map, which make a light mesh shade like the full surface."""

import numpy as np
import trimesh

from orbitwin.geometry.transforms import unit


def compute_tangents(
    vertices: np.ndarray, normals: np.ndarray, uv: np.ndarray, faces: np.ndarray
) -> np.ndarray:
    """[N, 4], as in glTF: the direction of u, and the sign that makes normal x tangent point up
    the image. They are averaged as in MikkTSpace, so tools that compute their own agree."""
    edges, steps = (values[faces[:, 1:]] - values[faces[:, :1]] for values in (vertices, uv))
    signs = np.sign(np.linalg.det(steps))
    along_u = signs[:, None] * (steps[:, 1, 1:] * edges[:, 0] - steps[:, 0, 1:] * edges[:, 1])
    at_corners = _across(along_u[:, None], normals[faces])
    angles = trimesh.triangles.angles(vertices[faces])
    sums, handedness = np.zeros((len(vertices), 3)), np.zeros(len(vertices))
    np.add.at(sums, faces, at_corners * angles[..., None])
    np.add.at(handedness, faces, signs[:, None] * angles)
    # A vertex of faces with no area takes any direction across its normal.
    any_axis = np.eye(3)[np.abs(normals).argmin(1)]
    tangents = _across(np.where(sums.any(1, keepdims=True), sums, any_axis), normals)
    return np.column_stack([tangents, np.where(handedness > 0, -1, 1)])


def _across(vectors: np.ndarray, normals: np.ndarray) -> np.ndarray:
    return unit(vectors - (vectors * normals).sum(-1, keepdims=True) * normals)
