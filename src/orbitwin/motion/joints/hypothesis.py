"""A joint hypothesis with its inlier tracks: refitting, merging and re-parenting it.

Its methods take the tracks in the parent's frame, and the object's centre.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from orbitwin.geometry.kinematics import Joint, MovingPart
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.joints.growth import NOISE, WINDOW, Grower
from orbitwin.motion.tracks import Tracks
from orbitwin.motion.triangulation import Triangulated, adjust, triangulate

_LEAST_LINKS = 3  # inliers from one view to the next, for the change of value to be known
_ON_PART = 0.08  # of the object's longest side


@dataclass(frozen=True)
class Hypothesis:
    joint: Joint
    inliers: np.ndarray  # indices of tracks
    gain: float  # observations that it explains and no known part does
    held_out_gain: float  # the same among tracks that it was not fitted to
    is_root_motion: bool = False  # no joint at all: the whole object moves so, against the cameras

    def explained(self, tracks: Tracks, centre: np.ndarray, noise: float = 0) -> Triangulated:
        """The inliers, triangulated over the whole clip."""
        span = 0, len(tracks.centres)
        return triangulate(tracks, self.inliers, self.joint, span, centre, noise)

    def refit(self, tracks: Tracks, centre: np.ndarray, noise: float = NOISE) -> "Hypothesis":
        fit = adjust(tracks, self.inliers, self.joint, (0, len(tracks.centres)), centre, noise, 25)
        return replace(self, joint=fit.joint)

    def merge(self, other: "Hypothesis", tracks: Tracks, centre: np.ndarray) -> "Hypothesis":
        """With another segment of the same part's motion. Each step is the better tracked one's."""
        sign = np.sign(self.joint.axis @ other.joint.axis)
        is_better = tracks.links(self.inliers) >= tracks.links(other.inliers)
        steps = np.where(is_better, np.diff(self.joint.values), sign * np.diff(other.joint.values))
        joint = replace(self.joint, values=np.cumsum([0, *steps]))
        inliers = np.union1d(self.inliers, other.inliers)
        return replace(self, joint=joint, inliers=inliers).refit(tracks, centre, 2 * NOISE)

    def reacquire(self, tracks: Tracks, centre: np.ndarray, outliers: np.ndarray) -> "Hypothesis":
        """Pick the part up again where its tracks were lost, such as on a door's other side."""
        whole, span = self, (0, len(tracks.centres))
        grower = Grower(tracks, np.setdiff1d(outliers, self.inliers), centre, hold_axis=True)
        known = KDTree(_invariants(self.joint, self.explained(tracks, centre).points))
        for first in range(span[1] - WINDOW + 1):
            is_lost = tracks.links(whole.inliers)[first : first + WINDOW - 1].max() < _LEAST_LINKS
            if is_lost and (seed := grower.seed_on_axis(whole.joint, first)):
                joint, inliers = grower.grow(*seed, first)
                points = triangulate(tracks, inliers, joint, span, centre).points
                on_part = known.query(_invariants(joint, points))[0] < _ON_PART
                if on_part.sum() >= max(12, 0.6 * len(inliers)):
                    segment = replace(whole, joint=joint, inliers=inliers[on_part])
                    whole = whole.merge(segment, tracks, centre)
        return whole

    def unchain(self, parent: Joint, tracks: Tracks, centre: np.ndarray) -> "Hypothesis":
        """The most similar joint on the grandparent, in whose frame `tracks` are here.

        One drawer also fits as sliding on another, and a door as turning on one in line with it.
        """
        poses = parent.parent_from_child() @ self.joint.parent_from_child()
        pose = parent.parent_from_child()[int(np.median(tracks.first[self.inliers]))]
        axis, pivot = pose[:3, :3] @ self.joint.axis, transform_points(pose, self.joint.pivot)
        turns = Rotation.from_matrix(poses[1:, :3, :3] @ poses[:-1, :3, :3].transpose(0, 2, 1))
        steps = turns.as_rotvec() if self.joint.is_hinge else np.diff(poses[:, :3, 3], axis=0)
        values = np.cumsum([0, *(steps @ axis * (tracks.links(self.inliers) >= _LEAST_LINKS))])
        joint = Joint(self.joint.is_hinge, axis, pivot, values, parent.parent)
        return replace(self, joint=joint).refit(tracks, centre, 3 * NOISE).refit(tracks, centre)

    def finished(self, tracks: Tracks, centre: np.ndarray) -> MovingPart:
        """The part: its segments, a pivot beside its points, and the axis's standard errors."""
        fit, joint = self.explained(tracks, centre), self.joint
        good = fit.error <= max(NOISE, np.median(fit.error))
        segments = np.cumsum([0, *(tracks.links(self.inliers[good]) < _LEAST_LINKS)])
        track_segments = segments[(tracks.first + tracks.last)[self.inliers[good]] // 2]
        main = np.bincount(track_segments).argmax()
        points = fit.points[good][track_segments == main]
        middle = np.median(points, 0)
        pivot = joint.pivot + (middle - joint.pivot) @ joint.axis * joint.axis
        joint = replace(joint, pivot=pivot if joint.is_hinge else middle)
        fit = replace(self, joint=joint).explained(tracks, centre, NOISE)
        covariance = np.median(fit.error) ** 2 * np.linalg.inv(fit.normal + np.eye(len(fit.normal)))
        across = np.eye(3) - np.outer(joint.axis, joint.axis)
        turn, shift = np.sqrt(np.abs([(across * covariance[k:, k:][:3, :3]).sum() for k in (0, 3)]))
        return MovingPart(
            joint, points, segments - main, float(np.degrees(turn)), float(shift * joint.is_hinge)
        )


def _invariants(joint: Joint, points: np.ndarray) -> np.ndarray:
    """The coordinates of points that the joint's motion leaves alone."""
    across = np.cross(points - joint.pivot, joint.axis)
    if joint.is_hinge:
        return np.column_stack([points @ joint.axis, np.linalg.norm(across, axis=1)])
    return across
