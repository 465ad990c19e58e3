"""The stage between tracks and surface: every joint's value in every frame, checked on a sketch.

The sketch is fitted only to what the tracks are sure of, so it cannot confirm its own mistakes.
"""

from dataclasses import dataclass, replace

import numpy as np

from orbitwin.discovery.located import Located
from orbitwin.errors import ScanError
from orbitwin.geometry.kinematics import Joint, starting_at_zero, world_from_parts
from orbitwin.geometry.raster import silhouette
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.joints.observe import FILM_AGAIN, Motion
from orbitwin.motion.joints.occluders import find_occluders, other_things
from orbitwin.motion.joints.part_clouds import part_clouds
from orbitwin.motion.joints.render_compare import Comparison
from orbitwin.runtime import progress
from orbitwin.sdf.backdrop import Backdrop
from orbitwin.sdf.backend import descent_on
from orbitwin.sdf.crops import Crops
from orbitwin.sdf.field import Part
from orbitwin.sdf.fit import fit_surface
from orbitwin.sdf.minimal_surface import seen_vertices
from orbitwin.sdf.proxy import ProxyMesh
from orbitwin.sdf.scene import Scene
from orbitwin.settings import Device, FitSettings
from orbitwin.vision import pictures
from orbitwin.vision.features import feature_maps

_PROXY = FitSettings(130, (120,))
_LEAST_TRUSTED = 0.6


@dataclass(frozen=True)
class Posing:
    trajectory: Trajectory
    clouds: list[np.ndarray]  # of each part, in its frame
    occluders: list[np.ndarray]  # a small mask of each whole frame


def refine_poses(
    located: Located, motion: Motion, crops: Crops, scene: Scene, device: Device, seed: int
) -> Posing:
    trajectory, moving, found = motion.trajectory, motion.parts, located.found
    # Stereo finds too little on plain parts to improve their clouds.
    clouds, is_tracked = [part.points for part in scene.parts], all(p.is_tracked for p in moving)
    if not (moving and trajectory.stands):  # render and compare needs a joint, and a background
        hands = located.by_view(located.segmentation.hands)
        occluders = other_things(found, trajectory.cameras)
        for view, hand in hands.items():
            occluders[view] |= hand.at(np.array(occluders[view].shape[::-1]))
        if moving and is_tracked:
            sure = np.ones((len(clouds), len(occluders)), bool)
            clouds = part_clouds(scene, crops, trajectory.joints, sure, [])
        return _from_first_view(trajectory, clouds, occluders)
    tokens = located.footage.tokens(trajectory.frames.tolist())
    features, descend = feature_maps(trajectory.cameras, tokens, seed), descent_on(device)
    joints, views = [part.joint for part in moving], len(features)
    sure, doubt = np.ones((len(joints) + 1, views), bool), np.zeros((len(joints), views), bool)
    for index, part in enumerate(moving, 1):
        sure[index] = sure[part.joint.parent] & (part.segments == 0)
    clouds = part_clouds(scene, crops, joints, sure, features) if is_tracked else clouds
    first = replace(scene, parts=Part.from_joints(joints, clouds, crops.chosen, sure[0]))
    first = replace(first, ignore=_wherever_unsure(first, sure[:, crops.chosen]))
    backdrop = Backdrop.of(first, np.random.default_rng(seed))
    proxy = ProxyMesh.of(fit_surface(backdrop, _PROXY, seed, descend)[0])
    comparison = Comparison.of(proxy, seen_vertices(proxy, first), backdrop)
    for index in progress.track([*range(len(joints))] * min(len(joints), 2), "comparing"):
        segments = moving[index].segments
        joints[index], doubt[index] = _compared(comparison, joints, index, segments, crops.chosen)
    trusted = doubt.sum(0) == 0
    if trusted.mean() < _LEAST_TRUSTED:
        raise ScanError(
            f"A moving part was lost in {1 - trusted.mean():.0%} of the key frames. {FILM_AGAIN}"
        )
    for index in range(len(joints)):
        sure[index + 1] = sure[joints[index].parent] & ~doubt[index]
    clouds = part_clouds(scene, crops, joints, sure, features) if is_tracked else clouds
    occluders = find_occluders(proxy, world_from_parts(joints, views), features, located.read)
    return _from_first_view(replace(trajectory, joints=joints, placed=trusted), clouds, occluders)


def _from_first_view(
    trajectory: Trajectory, clouds: list[np.ndarray], occluders: list[np.ndarray]
) -> Posing:
    """With each joint at 0 there."""
    poses = trajectory.root_from_parts[:, 0]
    clouds = [transform_points(*pair) for pair in zip(poses, clouds, strict=True)]
    return Posing(
        replace(trajectory, joints=starting_at_zero(trajectory.joints)), clouds, occluders
    )


def posed_scene(scene: Scene, crops: Crops, posing: Posing) -> Scene:
    """What the final fit is given: the views that are placed and not held out, less occluders."""
    trajectory, cameras = posing.trajectory, posing.trajectory.cameras
    kept = np.flatnonzero((trajectory.placed & ~trajectory.held_out)[crops.chosen]).tolist()
    views, frames = [crops.views[k] for k in kept], crops.chosen[kept]
    ignore = [
        pictures.mask_for(posing.occluders[frame], cameras[frame], view.depth_camera)
        for frame, view in zip(frames, views, strict=True)
    ]
    parts = Part.from_joints(trajectory.joints, posing.clouds, frames, trajectory.placed)
    parts[0] = replace(parts[0], unseen=scene.parts[0].unseen)
    return replace(
        scene, views=views, ignore=ignore, parts=parts, masks=[scene.masks[k] for k in kept]
    )


def _compared(
    comparison: Comparison,
    joints: list[Joint],
    index: int,
    segments: np.ndarray,
    chosen: np.ndarray,
) -> tuple[Joint, np.ndarray]:
    """Joint `index` as the `chosen` frames show it, and the frames that contradict it."""
    joint, in_views = joints[index], [own.in_views(chosen) for own in joints]
    shifts, against = comparison.placed(in_views, index, segments[chosen])
    doubt = np.interp(np.arange(len(joint.values)), chosen, against) > 0.5
    return _shifted(joint, segments, chosen, shifts), doubt


def _wherever_unsure(scene: Scene, sure: np.ndarray) -> list[np.ndarray]:
    """In each view, the pixels that a part could cover whose pose is not `sure` [P, V]."""
    ignore = [np.zeros(view.depth.shape, bool) for view in scene.views]
    for part, known in zip(scene.parts[1:], sure[1:], strict=True):
        points = part.points[:: len(part.points) // 400 + 1]
        swept = np.concatenate([transform_points(pose, points) for pose in part.path[::3]])
        for view in np.flatnonzero(~known):
            ignore[view] |= silhouette(swept, scene.views[view].depth_camera, scene.spacing, 2.5)
    return ignore


def _shifted(joint: Joint, segments: np.ndarray, chosen: np.ndarray, shifts: np.ndarray) -> Joint:
    """A frame takes its stretch's shift; if none of that was compared, a value between others."""
    by_segment = dict(zip(segments[chosen].tolist(), shifts, strict=True))
    values = joint.values + [by_segment.get(stretch, np.nan) for stretch in segments.tolist()]
    known = np.flatnonzero(np.isfinite(values))
    return replace(joint, values=np.interp(np.arange(len(values)), known, values[known]))
