"""The depth stage, and the views that it gives the fitter."""

import numpy as np

from orbitwin.capture.originals import Originals
from orbitwin.discovery.located import Located
from orbitwin.motion.joints.observe import Motion
from orbitwin.sdf.crops import Crops, crop_views
from orbitwin.sdf.field import Part
from orbitwin.sdf.scene import Scene
from orbitwin.settings import ViewSettings


def measure_views(located: Located, motion: Motion, settings: ViewSettings, seed: int) -> Crops:
    trajectory, footage = motion.trajectory, located.footage
    frames = [footage.keys.frames[frame] for frame in trajectory.frames]
    return crop_views(
        trajectory.cameras,
        located.read,
        {} if trajectory.stands else located.by_view(located.segmentation.masks),
        _parts(motion, np.arange(len(trajectory.cameras))),
        [part.segments for part in motion.parts],
        located.cloud.views_along(located.trajectory, trajectory),
        settings,
        seed,
        Originals(footage.source, frames),
    )


def build_scene(located: Located, motion: Motion, crops: Crops) -> Scene:
    found, trajectory = located.found, motion.trajectory
    # Masks that were prompted by the root alone may leave a moving part out.
    masks = motion.masks if motion.parts else located.by_view(located.segmentation.trusted)
    cameras = trajectory.cameras
    background = located.cloud.views_along(located.trajectory, trajectory).values()
    return Scene(
        crops.views,
        [np.zeros(view.depth.shape, bool) for view in crops.views],
        _parts(motion, crops.chosen),
        list(background) if trajectory.stands else [],
        found.has_ground,
        found.scene_points,
        found.spacing,
        [
            masks[k].in_window(cameras[k], view.depth_camera) if k in masks else None
            for k, view in zip(crops.chosen.tolist(), crops.views, strict=True)
        ],
        not (trajectory.stands or all(part.is_tracked for part in motion.parts)),
    )


def _parts(motion: Motion, views: np.ndarray) -> list[Part]:
    clouds = [motion.root_points, *(part.points for part in motion.parts)]
    return Part.from_joints(motion.trajectory.joints, clouds, views, motion.trajectory.placed)
