"""Refine each part's pose in each view, so that its pattern lies where the other views put it."""

from dataclasses import replace

import cv2
import numpy as np

from orbitwin.geometry.transforms import compose
from orbitwin.runtime.threads import f32, in_parallel
from orbitwin.sdf.refinement.plate import Plate
from orbitwin.sdf.refinement.views import GREY, UNIT, Shown, Views

_POINTS = 12_000
_DAMPING = 20.0  # against a sum over the points of their squared slopes, in patterns per pixel
_LEAST_SHARE = 0.2  # so that a view with little in common with the others takes no wild step


def align_views(plate: Plate, views: Views, shown: Shown) -> Views:
    """One Gauss-Newton step, against the mean of the other views' patterns."""
    some = slice(None, None, len(plate.vertices) // _POINTS + 1)
    points, parts = plate.vertices[some].copy(), plate.parts[some].copy()
    weights = shown.weights[:, some] / f32(255)

    def sample(view: int) -> np.ndarray:
        """[3, N]: the pattern, and its slopes across and down."""
        start, width, height = views.layout[view]
        picture = views.patterns[start : start + width * height].reshape(height, width)
        around = np.array([[0, 0], [0.5, 0], [-0.5, 0], [0, 0.5], [0, -0.5]], f32)
        where = views.project(view, points, parts)[:, :2] + around[:, None]
        here, right, left, below, above = cv2.remap(
            picture.astype(np.uint8).astype(f32), where, None, cv2.INTER_LINEAR
        )
        return np.array([here - GREY, right - left, below - above]) / UNIT

    samples = np.array(list(in_parallel(sample, range(len(weights)))))
    sums, totals = (weights * samples[:, 0]).sum(0), weights.sum(0)
    projections = views.projections.copy()
    centres = [mesh.vertices.mean(0) for mesh in plate.split()]
    for view, part in np.ndindex(projections.shape[:2]):
        own = np.flatnonzero((parts == part) & (weights[view] > 0))
        weight, (value, across, down) = weights[view, own], samples[view][:, own]
        others = (sums[own] - weight * value) / (totals[own] - weight + 1)
        matrix, centre = projections[view, part], centres[part]
        u, v, depth = views.project(view, points[own], parts[own]).T
        slopes = np.column_stack([across, down, -across * u - down * v]) @ matrix[:, :3]
        slopes /= depth[:, None]
        arms = points[own] - centre
        radius = np.sqrt((arms**2).sum() / max(len(own), 1)) + 1
        jacobian = np.hstack([np.cross(arms / radius, slopes), slopes])
        # The others repeat only a share of a view's pattern; the rest is its own noise.
        share = max((weight * value) @ others / ((weight * value) @ value + 1), _LEAST_SHARE)
        normal = share * (jacobian.T * weight) @ jacobian + _DAMPING * np.eye(6)
        twist = np.linalg.solve(normal, jacobian.T @ (weight * (others - share * value)))
        turn = cv2.Rodrigues(twist[:3] / radius)[0]
        projections[view, part] = matrix @ compose(turn, centre - turn @ centre + twist[3:])
    return replace(views, projections=projections)
