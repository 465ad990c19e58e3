"""Point tracks as a term of a rig's fit: REACTO's flow and reprojection losses.

An outline cannot tell a tilt from a swing, nor one depth reversal from the other; a few tracks can.
Each track is triangulated on the part that fits it best, and its point is then eliminated.
All rays are in their cameras' frames.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.points import rank_within
from orbitwin.geometry.transforms import cross_matrices
from orbitwin.motion.bundle import Bundle, Observations, held_lenses, linearise
from orbitwin.motion.tracks import Tracks
from orbitwin.motion.triangulation import triangulate_static

_NOISE = 0.6  # pixels of the tracked pictures, for each of the outlines' noise
_WEIGHT = 2.0  # against a point of an outline, whose error a coarse shape repeats in every view


def thin_out(tracks: Tracks, cells: int) -> Tracks:
    """The longest in each of the `cells` along the object, so that a plain part has some too."""
    if not len(tracks):
        return tracks
    slopes, lengths = tracks.directions[:, :2] / tracks.directions[:, 2:], np.diff(tracks.starts)
    extent = np.median([np.ptp(slopes[tracks.views == v], axis=0).max() for v in {*tracks.views}])
    places = np.column_stack([tracks.views, np.floor(slopes * cells / max(extent, 1e-3))])
    owners = tracks.owners
    ranks = rank_within(np.unique(places, axis=0, return_inverse=True)[1], -lengths[owners])
    return tracks.selected((np.bincount(owners, ranks == 0) > 0.3 * lengths)[owners])


class Reprojection:
    def __init__(
        self, tracks: Tracks, camera_from_root: np.ndarray, joints: Sequence[Joint], noise: float
    ) -> None:
        self._tracks, self._poses, self._joints = tracks, camera_from_root, list(joints)
        poses = camera_from_root @ world_from_parts(joints, len(camera_from_root))
        fits = [triangulate_static(tracks.in_frame_of(own), np.zeros(3)) for own in poses]
        errors, every = np.array([fit.error for fit in fits]), np.arange(len(tracks))
        self.parts, self.errors = errors.argmin(0), errors.min(0)
        self.points = np.array([fit.points for fit in fits])[self.parts, every]
        # Geman-McClure's loss, since on a plain object most tracks slide along edges.
        scale, weight = _NOISE * noise, _WEIGHT * noise
        self.cost = weight * float(np.min([fit.cost(scale) for fit in fits], 0).sum())
        self._weights = weight * (scale / (scale**2 + self.errors**2)) ** 2

    def normal_equations(self) -> tuple[np.ndarray, np.ndarray]:
        """By each view's steps, as `Rig.moved` takes them, and then by each joint's own six."""
        tracks, views = self._tracks, len(self._poses)
        owners, rays = tracks.owners, tracks.directions
        ones, zeros = np.ones(2), np.zeros(2)
        cameras = [Camera(pose, ones, zeros, zeros, ones) for pose in np.linalg.inv(self._poses)]
        bundle = Bundle.of(cameras, self._joints, self.points, self.parts, held_lenses(views))
        seen = Observations(owners, tracks.views, rays[:, :2] / rays[:, 2:])
        normal, gradient, _ = linearise(bundle, seen, tracks.focal).reduced(self._weights[owners])
        change = self._bundle_from_steps()
        return change.T @ (change.T @ normal).T, change.T @ gradient

    def _bundle_from_steps(self) -> sparse.csr_array:
        """A bundle moves the camera in the root's frame, and keeps a joint's values with it."""
        views, count = len(self._poses), len(self._joints)
        back = -self._poses[:, :3, :3].swapaxes(1, 2)
        blocks = np.block([[back, 0 * back], [back @ cross_matrices(self._poses[:, :3, 3]), back]])
        steps = np.arange(views * (6 + count)).reshape(views, -1)
        own = steps.size + np.arange(6 * count).reshape(count, 6)
        order = np.concatenate([steps[:, :6].ravel(), np.hstack([own, steps[:, 6:].T]).ravel()])
        change = sparse.block_diag([*blocks, sparse.eye_array(count * (6 + views))], "csc")
        return sparse.csr_array(change[:, np.argsort(order)])
