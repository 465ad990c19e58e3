"""The joints stage: joints from point tracks, or where those find none, from silhouettes."""

from dataclasses import replace

from orbitwin.discovery.located import Located
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.motion.initialise import LEAST_SPAN_DEG, Initial
from orbitwin.motion.joints.observe import FILM_AGAIN, Motion, observe_motion
from orbitwin.motion.silhouettes.plain import find_plain_part
from orbitwin.motion.silhouettes.residual import (
    find_residual,
    may_have_plain_part,
    segment_all_parts,
)
from orbitwin.motion.tracks import track_object


def find_motion(initial: Initial, located: Located, wanted: int | None, seed: int) -> Motion:
    """`wanted` is the number of joints, if the user gave it."""
    trajectory, found, footage = located.trajectory, located.found, located.footage
    if initial.tool:
        part = initial.tool.moving_part(trajectory, found.support_from_world)
        return Motion(trajectory, [part], found.points)
    if (span := orbit.angles_deg(trajectory.cameras, found.box.centre).max()) < LEAST_SPAN_DEG[
        True
    ]:
        raise ScanError(
            f"The cameras span only {span:.0f} degrees round the object, so most of it was never "
            "seen. Walk all the way round it."
        )
    if not footage.keys.is_video or wanted == 0:
        return Motion(trajectory, [], found.points)

    masks = located.by_view(located.segmentation.masks)
    tracks = track_object(
        footage.source,
        [footage.keys.frames[frame] for frame in trajectory.frames],
        trajectory.cameras,
        located.cloud.views_along(trajectory, trajectory),
        found.box,
        None if trajectory.stands else masks,
    )
    sparse = initial.sparse.without(located.segmentation.misplaced).moved(found.support_from_world)
    motion = observe_motion(tracks, trajectory, sparse, found, wanted, seed)
    if motion.root_moves and not sparse.is_given:
        return motion
    motion = replace(motion, root_moves=False)
    if motion.parts and not trajectory.stands:
        raise ScanError(
            "A part moves while the object is carried, which can be followed only for a slender "
            "tool. Put the object down and walk round it, or use --parts 1 if it is rigid."
        )
    if trajectory.stands and not motion.parts and (wanted == 1 or may_have_plain_part(located)):
        residual = find_residual(
            located, masks := segment_all_parts(located, [*range(len(trajectory.cameras))])
        )
        if plain := find_plain_part(residual, seed):
            moving = replace(motion.trajectory, joints=[plain.joint])
            motion = Motion(moving, [plain], residual.points, masks)
    if len(motion.parts) < (wanted or 0):
        raise ScanError(
            f"The motion shows {len(motion.parts) + 1} parts, fewer than were asked for. "
            + FILM_AGAIN
        )
    return motion
