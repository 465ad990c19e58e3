"""Whether the object was turned over or shifted between two views, which no track can show.

Two views from about the same direction agree on the colours of what stereo found there. If those
on opposite sides of some moment agree far less than others do, the object was moved then. A joint
moves little by little, so the views nearest to the moment still agree.
"""

import cv2
import numpy as np
from scipy.spatial import KDTree

from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.points import evenly
from orbitwin.geometry.visibility import Projection
from orbitwin.motion.tracks import ABOVE_GROUND
from orbitwin.vision.stereo import DepthView

# Of the usual agreement. Thin parts that move can take it down to a quarter.
SURE_JUMP, LIKELY_JUMP = 0.15, 0.45
_WIDEST_DEG = 40  # between two views that are compared
_POINTS, _LEAST_POINTS = 600, 60  # of each view; that a pair has in common
_HIDDEN = 0.05  # of the object's longest side: so far behind the other view's depth
_LEAST_VIEWS, _LEAST_PAIRS = 5, 6  # on each side of the moment; across it
_LEAST_NCC = 0.3  # that pairs usually have, for them to tell anything
_FAINT = 0.004  # of the range of colours: a grey level


def least_agreement(views: list[DepthView], still: np.ndarray, spacing: float) -> float:
    """Across any moment, over the usual. The `views` are in order. They are compared at the
    object's `still` points, which lie this `spacing` apart; all are in the support frame."""
    angles = orbit.angles_deg([view.camera for view in views], still.mean(0))
    box, tree = Box.around(still), KDTree(still)
    images = [_pattern(view.small_image()) for view in views]
    rows = []
    for first, view in enumerate(views):
        points = view.points()
        on_object = (view.depth > 0) & box.contains(points) & (points[..., 2] > 2 * ABOVE_GROUND)
        reach = 2 * spacing
        on_object[on_object] = tree.query(points[on_object], distance_upper_bound=reach)[0] < reach
        some = evenly(int(on_object.sum()), _POINTS)
        points, colours = points[on_object][some], images[first][on_object][some]
        for second in np.setdiff1d(np.flatnonzero(angles[first] < _WIDEST_DEG), first).tolist():
            seen = Projection.of(points, views[second].depth_camera)
            shown = seen.in_frame & ~(views[second].beyond(points) < -_HIDDEN)
            if shown.sum() >= _LEAST_POINTS:
                pair = colours[shown], seen.sample(images[second])[shown]
                a, b = (side - side.mean(0) for side in pair)
                ncc = (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum() + 1e-9)
                rows.append((min(first, second), max(first, second), angles[first, second], ncc))
    earlier, later, angle, ncc = np.reshape(rows, (-1, 4)).T
    ratios = []
    for moment in range(_LEAST_VIEWS, len(views) - _LEAST_VIEWS + 1):
        across = (earlier < moment) & (moment <= later)
        if min(across.sum(), (~across).sum()) >= _LEAST_PAIRS:
            nearest = np.flatnonzero(across)[np.argsort((later - earlier)[across])[:_LEAST_PAIRS]]
            # Gloss lowers it with the angle.
            usual = np.polyval(np.polyfit(angle[~across], ncc[~across], 1), angle[nearest]).mean()
            if usual > _LEAST_NCC:
                ratios.append(ncc[nearest].max() / usual)
    return float(min(ratios, default=1))


def _pattern(image: np.ndarray) -> np.ndarray:
    """Shading and strong edges stay where they were when a box is turned over."""
    fine, coarse = (cv2.GaussianBlur(image, (0, 0), sigma) for sigma in (0.8, 1.6))
    return np.tanh((fine - coarse) / _FAINT)
