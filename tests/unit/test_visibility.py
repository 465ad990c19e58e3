"""The visibility test and the exposure gain, on cases whose answers are known."""

import numpy as np

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.geometry.transforms import unit
from orbitwin.geometry.visibility import Projection
from orbitwin.vision.exposure import exposure_gain


def test_a_ball_shows_the_points_that_face_the_camera(rng):
    ball = Shape((0, 0, 0.5), (0, 0, 0), 0.3, (0.5, 0.5, 0.5))
    camera = film.walk_round(8, (320, 240))[rng.integers(8)]
    normals = unit(rng.normal(size=(500, 3)))
    points = ball.centre + ball.radius * normals
    facing = (normals * unit(camera.position - points)).sum(1)
    depth = film.shoot(Stage((ball,)), camera).depth
    visible = Projection.of(points, camera).visible(depth, 0.03)
    assert visible[facing > 0.3].all()
    assert not visible[facing < -0.3].any()


def test_nothing_behind_the_camera_or_beside_the_frame_is_visible():
    camera = film.walk_round(1, (320, 240))[0]
    local = np.array([[0, 0, 1.0], [0, 0, -1], [3, 0, 1]])
    points = camera.position + local @ camera.world_from_camera[:3, :3].T
    empty = np.full(camera.shape, np.inf)
    assert Projection.of(points, camera).visible(empty, 0).tolist() == [True, False, False]


def test_a_gain_is_found_in_spite_of_highlights_and_of_what_is_masked_out(rng):
    expected, gain = rng.uniform(0, 0.7, (90, 120, 3)), rng.uniform(0.75, 1.35, 3)
    observed, mask = gain * expected, np.ones((90, 120), bool)
    observed[:10], observed[40:], mask[40:] = 1, 0, False
    np.testing.assert_allclose(exposure_gain(observed, expected, mask), gain, rtol=0.03)
    assert exposure_gain(observed, expected, ~np.ones_like(mask)).tolist() == [1, 1, 1]
    np.testing.assert_allclose(exposure_gain(3 * expected, expected, mask, limit=2), 2)
