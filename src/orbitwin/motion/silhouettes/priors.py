"""What is assumed of shape and joints, for the little that outlines leave open.

Costs are for a squared length in one view. A primitive's first half axis is the one that goes along
its joint, or through a flat object.
"""

from collections.abc import Sequence

import numpy as np

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.transforms import axes_around
from orbitwin.motion.silhouettes.primitives import SHAPE, Primitives

_SHRINKING = 100.0  # a primitive reaches no further than outlines draw it
# A hinge touches both its parts, and a child is square to its joint. Else many hinges would do
# for the swing of a door's far edge.
_TETHER, _SQUARENESS = 2e4, 2e3
_SLACK, _TOUCHING = 0.015, 200  # lengths beside a part; its points that are tried
# A carried object is flat and evenly thick.
_FLATNESS = 1500 * np.array([0, 0, 1, 1, 1, 0.1, 0, 0, 1, 0, 0, 1])


def prior_rows(shape: Primitives, joints: Sequence[Joint], flat: float) -> np.ndarray:
    """[R, 6 J + SHAPE N + 1]: derivatives by the joints and the primitives, then the residual.
    `flat` is the weight of flatness, from 0 to 1; as it yields, so does shrinking."""
    first, vectors, rows = 6 * len(joints), shape.vectors.reshape(-1, 12), []
    places = first + SHAPE * np.arange(len(shape))[:, None] + np.arange(12)

    def add(cost: float | np.ndarray, residual: np.ndarray, *blocks: tuple) -> None:
        rows.append(np.zeros((residual.size, first + SHAPE * len(shape) + 1)))
        for columns, derivatives in (*blocks, ([-1], residual.reshape(-1, 1))):
            rows[-1][:, columns] = np.sqrt(np.reshape(cost, (-1, 1))) * derivatives

    shrinking, flatness = _SHRINKING * (flat or 1) * (np.arange(12) >= 3), _FLATNESS * flat
    flatness[5] = _FLATNESS[5] * (flat > 0)
    rest = np.eye(12)[5] * np.median(vectors[:, 5]) * flatness[5] / (flatness[5] + shrinking[5])
    add(
        np.tile(shrinking + flatness, len(shape)),
        vectors - rest,
        (places.ravel(), np.eye(places.size)),
    )
    points = shape.points(_TOUCHING, np.random.default_rng(0))
    for k, joint in enumerate(joints):
        turn, axis, across = 6 * k + np.arange(3), joint.axis, axes_around(joint.axis).T[:2]
        if flat and not joint.is_hinge:  # it slides within the plane
            add(_SQUARENESS, axis[2:], (turn, np.cross(axis, np.eye(3)[2:])))
            continue
        add(flatness[2], axis[:2], (turn, np.cross(axis, np.eye(3)[:2])))
        for part in {joint.parent, k + 1} & {*shape.parts} if joint.is_hinge else ():
            offsets = (joint.pivot - points[shape.parts == part].reshape(-1, 3)) @ across.T
            nearest = offsets[np.linalg.norm(offsets, axis=1).argmin()]
            if (gap := np.hypot(nearest[:1], nearest[1:])) > _SLACK:
                add(_TETHER, gap - _SLACK, (turn + 3, nearest @ across / gap))
        for n in np.flatnonzero(shape.parts == k + 1):
            along, *others = shape.vectors[n, 1:]
            add(
                _SQUARENESS,
                across @ along,
                (turn, np.cross(across, along)),
                (places[n, 3:6], across),
            )
            by_others = places[n, 6:], np.kron(np.eye(2), axis)
            add(_SQUARENESS, others @ axis, (turn, np.cross(axis, others)), by_others)
    return np.vstack(rows)
