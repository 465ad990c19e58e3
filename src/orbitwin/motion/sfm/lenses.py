"""Solved cameras, polished by a robust adjustment that also notices a zoom."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from orbitwin.geometry import orbit
from orbitwin.geometry.transforms import compose, transform_points, unit
from orbitwin.motion.bundle import Bundle, Observations, adjusted
from orbitwin.motion.sfm.problem import Solution

_LEAST_ZOOM = 0.03  # focusing changes a lens by less
_ZOOM_GAIN = 0.9  # of the error with one focal length; a moving part, too, is helped a little


def refine_cameras(solution: Solution, may_zoom: bool) -> Solution:
    gaze = orbit.gaze_point(solution.cameras)
    scale = 2 / orbit.distance_to(solution.cameras, gaze)
    solution = solution.moved(compose(scale * np.eye(3), -scale * gaze))
    shared = _adjusted(solution, zooms=False)
    if not may_zoom:
        return shared
    zooming = _adjusted(shared, zooms=True)
    focals = ndimage.median_filter([np.log(camera.focal[0]) for camera in zooming.cameras], 5)
    if np.ptp(focals) > _LEAST_ZOOM and zooming.error_px < _ZOOM_GAIN * shared.error_px:
        return _adjusted(zooming, zooms=True)
    return shared


def resolve_depth_reversal(solution: Solution) -> Solution:
    """From afar, an object looks the same as its inside-out twin turning the other way. Both are
    adjusted, and perspective decides."""
    middle, flip, cameras = np.median(solution.points, 0), np.array([1, 1, -1]), []
    for camera in solution.cameras:
        local = transform_points(camera.camera_from_world, middle)
        along_ray = np.eye(3) - 2 * np.outer(unit(local), unit(local))
        rotation = flip[:, None] * camera.world_from_camera[:3, :3] @ along_ray
        cameras.append(
            replace(camera, world_from_camera=compose(rotation, middle - rotation @ local))
        )
    twin = replace(solution, cameras=cameras, points=middle + flip * (solution.points - middle))
    both = (
        refine_cameras(refine_cameras(own, may_zoom=False), may_zoom=False)
        for own in (solution, twin)
    )
    return min(both, key=lambda own: own.error_px)


def _adjusted(solution: Solution, zooms: bool) -> Solution:
    start = Bundle.of(
        solution.cameras, [], solution.points, np.zeros(len(solution.points), int), zooms
    )
    bundle, error = adjusted(start, Observations.of(solution), float(solution.cameras[0].focal[0]))
    return replace(
        solution, cameras=bundle.cameras(solution.cameras), points=bundle.points, error_px=error
    )
