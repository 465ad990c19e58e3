"""The joints stage: joints from point tracks, or where those find none, from silhouettes."""

from dataclasses import replace

from orbitwin.discovery.elsewhere import is_elsewhere
from orbitwin.discovery.located import Located
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.initialise import Initial
from orbitwin.motion.joints.observe import FILM_AGAIN, Motion, observe_motion
from orbitwin.motion.jumps import LIKELY_JUMP, SURE_JUMP, least_agreement
from orbitwin.motion.silhouettes.standing import find_plain_parts
from orbitwin.motion.tracks import track_object
from orbitwin.vision.stereo import LEAST_SPAN_DEG


def find_motion(
    initial: Initial, located: Located, is_picked: bool, wanted: int | None, seed: int
) -> Motion:
    """`wanted` is the number of joints, if the user gave it."""
    motion = _find_motion(initial, located, is_picked, wanted, seed)
    if len(motion.parts) < (wanted or 0) and not motion.root_moves:
        raise ScanError(
            f"The motion shows {len(motion.parts) + 1} parts, fewer than were asked for. "
            + FILM_AGAIN
        )
    return motion


def _find_motion(
    initial: Initial, located: Located, is_picked: bool, wanted: int | None, seed: int
) -> Motion:
    trajectory, found, footage = located.trajectory, located.found, located.footage
    if initial.carried:
        move, masks = found.support_from_world, located.by_view(located.segmentation.masks)
        parts = [
            replace(part, joint=joint, points=transform_points(move, part.points))
            for part, joint in zip(initial.carried.parts, trajectory.joints, strict=True)
        ]
        # What little stereo finds on a plain object may be any part's.
        outlined = transform_points(move, initial.carried.root_points)
        return Motion(trajectory, parts, found.points if parts[0].is_tracked else outlined, masks)
    may_move = trajectory.stands and not initial.sparse.is_given
    views = [*located.cloud.views.values()]
    agreement = least_agreement(views, found.points, found.spacing) if may_move else 1
    rigid = Motion(trajectory, [], found.points, root_moves=agreement < LIKELY_JUMP)
    is_wrong = may_move and not is_picked and is_elsewhere(footage, located.cloud, found.points)
    if agreement < SURE_JUMP or is_wrong:
        return replace(rigid, root_moves=True)
    span = orbit.angles_deg(trajectory.cameras, found.box.centre).max()
    if span < LEAST_SPAN_DEG:
        raise ScanError(
            f"The cameras span only {span:.0f} degrees round the object, so most of it was never "
            "seen. Walk all the way round it."
        )
    if not (footage.keys.is_video and trajectory.stands) or wanted == 0:
        return rigid

    tracks = track_object(
        footage.source,
        [footage.keys.frames[frame] for frame in trajectory.frames],
        trajectory.cameras,
        located.cloud.views_along(trajectory, trajectory),
        found.box,
    )
    sparse = initial.sparse.without(located.segmentation.misplaced).moved(found.support_from_world)
    motion = observe_motion(tracks, trajectory, sparse, found, wanted, seed)
    if may_move and motion.root_moves:
        return replace(rigid, root_moves=True)
    motion = replace(motion, root_moves=False)
    if not motion.parts and (
        plain := find_plain_parts(located, motion.trajectory.cameras, tracks, wanted, seed)
    ):
        moving = replace(motion.trajectory, joints=[part.joint for part in plain.parts])
        return Motion(moving, plain.parts, plain.root_points, plain.masks)
    return rigid if rigid.root_moves and not motion.parts else motion
