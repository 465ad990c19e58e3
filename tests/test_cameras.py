from dataclasses import replace

import numpy as np
import pytest

from orbitwin.cameras.audit import misplaced
from orbitwin.cameras.problem import Problem, Solution
from orbitwin.geometry.transforms import compose
from orbitwin.synthetic import film

CAMERAS = film.walk_round(30, (800, 600))


@pytest.fixture
def problem(rng):
    points = rng.uniform(-0.2, 0.2, (200, 3)) + np.array([0, 0, 0.45])
    pixels = [camera.project(points)[0] + rng.normal(0, 0.3, (200, 2)) for camera in CAMERAS]
    pairs, same = np.array([(i, i + 1) for i in range(29)]), np.arange(200).repeat(2).reshape(-1, 2)
    return Problem(
        np.tile([800, 600], (30, 1)),
        np.zeros(30),
        np.zeros(30),
        pixels,
        pairs,
        [same] * 29,
        False,
        0,
    )


def solution_with(positions):
    cameras = [
        replace(
            c, world_from_camera=compose(c.world_from_camera[:3, :3], positions.get(k, c.position))
        )
        for k, c in enumerate(CAMERAS)
    ]
    return Solution(np.arange(30), cameras, np.zeros((0, 3)), 0.3)


def test_true_cameras_pass(problem):
    assert misplaced(problem, solution_with({})) == []


def test_a_camera_off_its_path_is_named(problem):
    assert misplaced(
        problem, solution_with({12: CAMERAS[12].position + np.array([0, 0, 0.2])})
    ) == [12]


def test_a_stretch_shrunk_to_a_spot_is_named(problem):
    spot = CAMERAS[6].position
    shrunk = {k: spot + 0.01 * (CAMERAS[k].position - spot) for k in range(6)}
    assert set(misplaced(problem, solution_with(shrunk))) >= set(range(6))
