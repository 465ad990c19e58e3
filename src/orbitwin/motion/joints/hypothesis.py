"""A joint with the tracks that it explains, and the ways to mend one."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from orbitwin.geometry.kinematics import Joint, MovingPart
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.joints.growth import NOISE, WINDOW, Grower
from orbitwin.motion.tracks import Tracks
from orbitwin.motion.triangulation import Triangulated, adjust, triangulate

LEAST_LINKS = 3
_ON_PART = 0.08  # of the object's longest side


@dataclass(frozen=True)
class Hypothesis:
    """Its methods take the tracks in the parent's frame, and the object's centre."""

    joint: Joint
    inliers: np.ndarray  # indices of tracks
    gain: float  # observations explained
    held_out_gain: float

    def explained(self, tracks: Tracks, centre: np.ndarray, noise: float = 0) -> Triangulated:
        return triangulate(
            tracks, self.inliers, self.joint, (0, len(tracks.centres)), centre, noise
        )

    def refitted(self, tracks: Tracks, centre: np.ndarray, noise: float = NOISE) -> "Hypothesis":
        span = 0, len(tracks.centres)
        return replace(
            self, joint=adjust(tracks, self.inliers, self.joint, span, centre, noise, 25).joint
        )

    def merged(self, other: "Hypothesis", tracks: Tracks, centre: np.ndarray) -> "Hypothesis":
        """With a second stretch of the same part's motion."""
        sign = np.sign(self.joint.axis @ other.joint.axis)
        own = tracks.links(self.inliers) >= tracks.links(other.inliers)
        changes = np.where(own, np.diff(self.joint.values), sign * np.diff(other.joint.values))
        joint = replace(self.joint, values=np.cumsum([0, *changes]))
        inliers = np.union1d(self.inliers, other.inliers)
        return replace(self, joint=joint, inliers=inliers).refitted(tracks, centre, 2 * NOISE)

    def resumed(self, tracks: Tracks, centre: np.ndarray, unexplained: np.ndarray) -> "Hypothesis":
        """With the part picked up again where it was lost, such as on a door's other side."""
        guess, span = self, (0, len(tracks.centres))
        grower = Grower(tracks, np.setdiff1d(unexplained, self.inliers), centre, hold_axis=True)
        known = KDTree(_whatever_the_value(self.joint, self.explained(tracks, centre).points))
        for first in range(span[1] - WINDOW + 1):
            if tracks.links(guess.inliers)[first : first + WINDOW - 1].max() >= LEAST_LINKS:
                continue
            if seed := grower.seed_on(guess.joint, first):
                joint, inliers = grower.grow(*seed, first)
                points = triangulate(tracks, inliers, joint, span, centre).points
                on_part = known.query(_whatever_the_value(joint, points))[0] < _ON_PART
                if on_part.sum() >= max(12, 0.6 * len(inliers)):
                    found = replace(guess, joint=joint, inliers=inliers[on_part])
                    guess = guess.merged(found, tracks, centre)
        return guess

    def unchained(self, parent: Joint, tracks: Tracks, centre: np.ndarray) -> "Hypothesis":
        """The nearest joint beside the `parent`, whose own parent's frame `tracks` are in.

        One drawer can be told as sliding on another, and a door as turning on one in line with it.
        """
        poses = parent.parent_from_child() @ self.joint.parent_from_child()
        pose = parent.parent_from_child()[int(np.median(tracks.first[self.inliers]))]
        axis = pose[:3, :3] @ self.joint.axis
        turns = Rotation.from_matrix(poses[1:, :3, :3] @ poses[:-1, :3, :3].transpose(0, 2, 1))
        changes = turns.as_rotvec() if self.joint.is_hinge else np.diff(poses[:, :3, 3], axis=0)
        linked = tracks.links(self.inliers) >= LEAST_LINKS
        joint = Joint(
            self.joint.is_hinge,
            axis,
            transform_points(pose, self.joint.pivot),
            np.cumsum([0, *(changes @ axis * linked)]),
            parent.parent,
        )
        return (
            replace(self, joint=joint).refitted(tracks, centre, 3 * NOISE).refitted(tracks, centre)
        )

    def finished(self, tracks: Tracks, centre: np.ndarray) -> MovingPart:
        """With the pivot beside its tracks."""
        state, joint = self.explained(tracks, centre), self.joint
        fitting = state.error <= max(NOISE, np.median(state.error))
        segments = np.cumsum([0, *(tracks.links(self.inliers[fitting]) < LEAST_LINKS)])
        born = segments[(tracks.first + tracks.last)[self.inliers[fitting]] // 2]
        main = np.bincount(born).argmax()
        points = state.points[fitting][born == main]
        middle = np.median(points, 0)
        pivot = joint.pivot + (middle - joint.pivot) @ joint.axis * joint.axis
        joint = replace(joint, pivot=pivot if joint.is_hinge else middle)
        state = replace(self, joint=joint).explained(tracks, centre, NOISE)
        spread = np.median(state.error) ** 2 * np.linalg.inv(
            state.normal + np.eye(len(state.normal))
        )
        across = np.eye(3) - np.outer(joint.axis, joint.axis)
        axis_error, pivot_error = (
            float(np.sqrt(abs(np.trace(across @ spread[k : k + 3, k : k + 3] @ across))))
            for k in (0, 3)
        )
        return MovingPart(
            joint,
            points,
            segments - main,
            float(np.degrees(axis_error)),
            pivot_error * joint.is_hinge,
        )


def _whatever_the_value(joint: Joint, points: np.ndarray) -> np.ndarray:
    """The coordinates of points that the joint's motion leaves alone."""
    across = np.cross(points - joint.pivot, joint.axis)
    if joint.is_hinge:
        return np.column_stack([points @ joint.axis, np.linalg.norm(across, axis=1)])
    return across
