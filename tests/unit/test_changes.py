"""What changes in a scene that mostly holds still: a part that moves, an object turned over."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from orbitwin.apps.synthetic import film, scenes
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.capture import selection
from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint
from orbitwin.motion.jumps import LIKELY_JUMP, least_agreement
from orbitwin.vision.stereo import DepthView

BOX = Box(np.array([-0.5, -0.5, 0.02]), np.array([0.5, 0.5, 1]))


def crate(turns):
    shape = Shape((0, 0, 0.3), (0.3, 0.2, 0.29), 0.01, (0.8, 0.5, 0.3), part=1)
    joint = Joint(True, np.array([1.0, 0, 0]), np.array(shape.centre), turns)
    return Stage((shape,), joints=(joint,))


@pytest.mark.parametrize(
    ("stage", "jumps"),
    [
        (crate(np.pi * (np.arange(24) >= 12)), True),
        (crate(np.zeros(24)), False),
        (scenes.chest_on_table(24), False),
    ],
    ids=["turned over", "still", "lid"],
)
def test_only_an_object_that_is_turned_over_jumps(stage, jumps):
    views = []
    for frame, camera in enumerate(film.walk_round(24, (240, 180))):
        camera = replace(camera, radial=np.zeros(2))
        depth = film.shoot(stage, camera.resized(0.5), frame).depth
        image = film.shoot(stage, camera, frame).image
        views.append(DepthView(camera, image, depth, np.full(depth.shape, 8, np.uint8)))
    points = np.concatenate([view.points().reshape(-1, 3)[::5] for view in views])
    points = points[BOX.contains(points)]
    assert (least_agreement(views, points, 0.02) < LIKELY_JUMP) == jumps


def test_a_part_that_moves_before_a_resting_camera_gets_its_share_of_key_frames(rng):
    """The camera pans for 60 frames, then only trembles while a small patch slides."""
    wall, patch = (
        cv2.resize(rng.integers(0, 255, (side, side), np.uint8), None, fx=6, fy=6)
        for side in (160, 8)
    )
    odometer, travel = selection.Odometer(), []
    for frame in range(120):
        left = 10 * min(frame, 60) + frame // 4 % 2
        picture = wall[:240, left : left + 320].copy()
        at = 3 * max(frame - 60, 0)
        if frame >= 60:
            picture[100:148, 40 + at : 88 + at] = patch
        travel.append(odometer.advance(picture))
    chosen = selection.choose(np.array(travel), np.ones(120), 40, 40)
    assert np.sum(chosen > 60) >= 12
