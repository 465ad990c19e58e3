"""A joint's limits: the range that was filmed, run on to where its part shuts.

A part shuts where it and its parent are most compact. The search goes from the filmed range
towards the value at which they lie most on each other, and minimises the volume of their convex
hull plus a multiple of their overlap. A lid stops on its box; a door that has no stop, flush.
"""

from dataclasses import replace

import numpy as np
import trimesh
from manifold3d import Manifold

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.transforms import axes_around, transform_points
from orbitwin.geometry.triangles import Triangles

# A closing part takes as much from the hull as it sweeps, so it stops once a tenth of its face is
# in contact. What a scan has too much beside a hinge sweeps less than that.
_OVERLAP_WEIGHT = 10
_STEP = 0.01  # radians, or of the parent's size
_LEAST_GAIN = 0.003  # of the hull's volume; less is a knob or a bump, pressed into a shut door


def find_limits(joint: Joint, parent: Triangles, child: Triangles) -> tuple[float, float]:
    """Both parts are closed meshes in the object frame, with the joints at 0."""
    low, high = float(joint.values.min()), float(joint.values.max())
    nearest = _find_nearest_value(joint, parent, child)
    start = float(np.clip(nearest, low, high))
    step = _STEP * (1 if joint.is_hinge else np.ptp(parent.vertices, axis=0).max())
    values = np.linspace(start, nearest, int(abs(nearest - start) / step) + 1)
    still, moving = parent.to_manifold(), child.to_manifold()
    corners = [np.array(solid.hull().to_mesh().vert_properties) for solid in (still, moving)]
    costs = list[float]()
    for pose in replace(joint, values=values).parent_from_child():
        hull = Manifold.hull_points(np.vstack([corners[0], transform_points(pose, corners[1])]))
        overlap = _OVERLAP_WEIGHT * (still ^ moving.transform(pose[:3])).volume()
        costs.append(hull.volume() + overlap)
        if costs[-1] > 2 * costs[0]:
            break
    shut = float(values[np.argmax(np.array(costs) <= (1 + _LEAST_GAIN) * min(costs))])
    return min(low, shut), max(high, shut)


def _find_nearest_value(joint: Joint, parent: Triangles, child: Triangles) -> float:
    """At which the parts lie most on each other; for a hinge, the one nearest to what was filmed.

    Parts on one side of a hinge do so once a turn. Those that reach out on both sides, as the
    halves of scissors do, do so twice, and their first circular moment is far the weaker.
    """
    meshes = [trimesh.Trimesh(s.vertices, s.faces, process=False) for s in (parent, child)]
    if not joint.is_hinge:
        return float((meshes[0].centroid - meshes[1].centroid) @ joint.axis)
    moments = []
    for mesh in meshes:
        places = (mesh.triangles_center - joint.pivot) @ axes_around(joint.axis) @ (1, 1j, 0)
        powers = places[:, None] ** (1, 2)
        moments.append(mesh.area_faces @ powers / (mesh.area_faces @ np.abs(powers)))
    turns = moments[0] * moments[1].conj()
    order = 2 if abs(turns[1]) > 2 * abs(turns[0]) else 1
    middle = (joint.values.min() + joint.values.max()) / 2
    return float(np.unwrap([order * middle, np.angle(turns[order - 1])])[1] / order)
