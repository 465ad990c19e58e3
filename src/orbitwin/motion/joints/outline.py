"""Masks of a standing object with all its parts, once they are posed.

Discovery's masks were prompted by what stands still, and may leave out a lid or a door. Here all
parts prompt SAM, and any that it leaves out prompts it again. The masks then vote on the parts'
points, which rids them of the finger that moved with a lid and of the plain desk that seemed to.
"""

from dataclasses import dataclass, replace

import numpy as np

from orbitwin.discovery.cloud_view import CloudView
from orbitwin.discovery.located import Located
from orbitwin.discovery.planes import Plane
from orbitwin.discovery.visual_hull import missing_points
from orbitwin.geometry.hull import share_outside
from orbitwin.geometry.points import evenly
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.joints.observe import Motion
from orbitwin.motion.joints.refine import Posing
from orbitwin.runtime.threads import with_progress
from orbitwin.sdf.crops import Crops
from orbitwin.sdf.scene import Scene
from orbitwin.settings import MaskSettings
from orbitwin.vision.masks import Mask
from orbitwin.vision.prompts import Prompts

_MARGIN = 0.2  # of a crop round the points, as a share of their extent
_LEAST_HELD = 0.8  # of each part's visible points, in a mask that is trusted
_LEAST_SHOWN = 30  # points, for a part to count in a view
_MOST_OUTSIDE = 0.4  # of the masks
_LEAST_KEPT = 0.4  # of a part's points; else it is the masks that lack the part


@dataclass(frozen=True)
class Outlined:
    posing: Posing
    masks: dict[int, Mask]  # by view; none for a rigid object, which has discovery's
    unseen: np.ndarray  # [N, 3]: where the root must go on, though stereo found nothing there


def outline_parts(
    located: Located,
    motion: Motion,
    crops: Crops,
    posing: Posing,
    prompts: Prompts,
    settings: MaskSettings,
) -> Outlined:
    if motion.masks or not motion.parts:
        return Outlined(posing, motion.masks, np.zeros((0, 3)))
    trajectory, found = posing.trajectory, located.found
    poses, usable = trajectory.root_from_parts, np.flatnonzero(trajectory.placed[crops.chosen])
    clouds = [*posing.clouds, found.scene_points]
    owners = np.repeat([*range(len(poses)), -1], list(map(len, clouds)))
    seen, given = {}, located.by_view(prompts.masks)
    for k in usable[evenly(len(usable), settings.views)].tolist():
        view = int(crops.chosen[k])
        points = np.vstack([*map(transform_points, poses[:, view], clouds), clouds[-1]])
        seen[view] = CloudView.of(points, found.spacing, trajectory.cameras[view], crops.views[k])
    made = with_progress(
        lambda view: given.get(view) or _segment(located, view, seen[view], owners), seen, "masks"
    )
    masks = {view: mask for view, mask in zip(seen, made, strict=True) if mask}
    for part, part_from_root in enumerate(np.linalg.inv(poses)):
        cameras = [seen[view].camera.moved(part_from_root[view]) for view in masks]
        pairs = [(c, mask.at(c.size)) for c, mask in zip(cameras, masks.values(), strict=True)]
        if (is_kept := share_outside(clouds[part], pairs) <= _MOST_OUTSIDE).mean() > _LEAST_KEPT:
            owners[owners == part] = np.where(is_kept, part, -1)
            clouds[part] = clouds[part][is_kept]
    masks = {
        v: mask for v, mask in masks.items() if v in given or not _lacking(seen[v], mask, owners)
    }
    masked = [(seen[v].camera, mask, seen[v].points[owners >= 0]) for v, mask in masks.items()]
    ground = Plane(np.array([0.0, 0, 1]), 0) if found.has_ground else None
    unseen = missing_points(clouds[0], masked, located.cloud, ground)
    return Outlined(replace(posing, clouds=clouds[:-1]), masks, unseen)


def mask_scene(scene: Scene, crops: Crops, outlined: Outlined) -> Scene:
    cameras, masks = outlined.posing.trajectory.cameras, list(scene.masks)
    for k, (view, crop) in enumerate(zip(crops.chosen.tolist(), crops.views, strict=True)):
        if masks[k] is None and (mask := outlined.masks.get(view)):
            masks[k] = mask.in_window(cameras[view], crop.depth_camera)
    root = replace(scene.parts[0], unseen=outlined.unseen)
    return replace(scene, masks=masks, parts=[root, *scene.parts[1:]])


def _segment(located: Located, view: int, seen: CloudView, owners: np.ndarray) -> Mask | None:
    whole = owners >= 0
    if seen.sides(whole)[0].sum() < _LEAST_SHOWN:
        return None
    crop = located.footage.encode(located.read(view), seen.window(whole, _MARGIN))
    mask = seen.read(crop, 1.0 * whole, whole)
    for points in _lacking(seen, mask, owners):
        mask = mask.joined(seen.read(crop, 1.0 * points, points))
    return None if mask.is_cropped else mask


def _lacking(seen: CloudView, mask: Mask, owners: np.ndarray) -> list[np.ndarray]:
    """The visible points [N] of each part that the mask leaves out."""
    shown, held = seen.sides(owners >= 0)[0], seen.projection.sample(mask.at(seen.camera.size))
    parts = (shown & (owners == part) for part in range(owners.max() + 1))
    return [on for on in parts if on.sum() >= _LEAST_SHOWN and held[on].mean() < _LEAST_HELD]
