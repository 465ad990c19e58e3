"""From point tracks to moving parts, and cameras that agree with them."""

from dataclasses import dataclass, field, replace

import numpy as np

from orbitwin.discovery.discover import Discovery
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import MovingPart, world_from_parts
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.motion.bundle import Bundle, Observations, adjusted
from orbitwin.motion.joints.growth import NOISE
from orbitwin.motion.joints.hypothesis import Hypothesis
from orbitwin.motion.joints.search import SURE_AXIS_DEG, find_joints, regather
from orbitwin.motion.sfm.problem import Solution
from orbitwin.motion.tracks import Tracks
from orbitwin.motion.triangulation import triangulate_static
from orbitwin.vision.masks import Mask

FILM_AGAIN = (
    "Keep the base still on a patterned surface, walk round it, and move one part at a time, "
    "slowly, with its face in view."
)
_MOST_STILL_TRACKS = 2500
_MOST_ROUNDS = 10  # of bundle adjustment, while an axis is in doubt


@dataclass(frozen=True)
class Motion:
    trajectory: Trajectory
    parts: list[MovingPart]  # what is known of each joint's child
    root_points: np.ndarray  # [N, 3]
    masks: dict[int, Mask] = field(default_factory=dict)  # of all parts, if they were needed
    root_moves: bool = False  # against the cameras' frame, so they must be found again


def observe_motion(
    tracks: Tracks,
    trajectory: Trajectory,
    sparse: Solution,
    found: Discovery,
    wanted: int | None,
    seed: int,
) -> Motion:
    """`wanted` is the number of joints, if the user gave it."""
    box = found.box
    hypotheses = find_joints(tracks, box, wanted, seed)
    if hypotheses and hypotheses[0].is_root_motion:
        return Motion(trajectory, [], found.points, root_moves=True)
    errors = triangulate_static(tracks, box.centre).error
    # Across large steps the tracks go astray, and would spoil the cameras.
    if not hypotheses and (sparse.is_given or not len(tracks) or np.median(errors) > 2 * NOISE):
        return Motion(trajectory, [], found.points)
    cameras = sparse.cameras
    for _ in range(_MOST_ROUNDS):  # loose cameras lose tracks, which would have made them better
        sparse = replace(sparse, cameras=cameras)
        hypotheses, cameras, tracks = adjust_together(tracks, hypotheses, sparse, box.centre)
        poses = world_from_parts([hypothesis.joint for hypothesis in hypotheses], len(cameras))
        pairs = [(each, tracks.in_frame_of(poses[each.joint.parent])) for each in hypotheses]
        parts = [each.finished(in_parent, box.centre) for each, in_parent in pairs]
        if all(part.axis_error_deg <= SURE_AXIS_DEG for part in parts):
            break
        hypotheses = [regather(each, in_parent, box) for each, in_parent in pairs]
    trajectory = replace(trajectory, cameras=cameras, joints=[part.joint for part in parts])
    return Motion(trajectory, parts, found.points)


def adjust_together(
    tracks: Tracks, hypotheses: list[Hypothesis], solution: Solution, centre: np.ndarray
) -> tuple[list[Hypothesis], list[Camera], Tracks]:
    """The features that placed the cameras take part too: they close loops, as no track does."""
    cameras, joints = solution.cameras, [hypothesis.joint for hypothesis in hypotheses]
    poses = np.array([camera.world_from_camera for camera in cameras])
    frames = [tracks.in_frame_of(pose) for pose in world_from_parts(joints, len(cameras))]
    at_rest = triangulate_static(tracks, centre)
    still = np.flatnonzero(at_rest.error < NOISE)
    still = still[np.argsort(-at_rest.count[still], kind="stable")[:_MOST_STILL_TRACKS]]
    groups = [still, *(hypothesis.inliers for hypothesis in hypotheses)]
    points = [
        at_rest.points[still],
        *(g.explained(frames[g.joint.parent], centre).points for g in hypotheses),
        solution.points,
    ]
    rows, owners = tracks.observations(np.concatenate(groups))
    local = np.einsum("oij,oi->oj", poses[tracks.views, :3, :3], tracks.directions)
    tracked = local[:, :2] / local[:, 2:]
    matched = Observations.of(solution)
    seen = Observations(
        np.concatenate([owners, sum(map(len, groups)) + matched.points]),
        np.concatenate([tracks.views[rows], matched.views]),
        np.concatenate([tracked[rows], matched.slopes]),
    )
    parts = np.repeat([*range(len(groups)), 0], [len(own) for own in points])
    start = Bundle.of(cameras, joints, np.concatenate(points), parts)
    bundle = adjusted(start, seen, tracks.focal, solution.is_given)[0]
    directions = np.zeros_like(tracks.directions)
    for view, (before, after) in enumerate(zip(cameras, bundle.cameras, strict=True)):
        rays = tracks.directions[tracks.views == view]
        directions[tracks.views == view] = after.directions(
            before.project(before.position + rays)[0]
        )
    return (
        [replace(g, joint=joint) for g, joint in zip(hypotheses, bundle.joints, strict=True)],
        bundle.cameras,
        replace(tracks, directions=directions, centres=bundle.world_from_cameras[:, :3, 3].copy()),
    )
