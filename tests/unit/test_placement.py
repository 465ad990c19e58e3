"""The object frame, on shapes whose own axes are known."""

from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from orbitwin.apps.synthetic import film
from orbitwin.capture.choices import Choices
from orbitwin.geometry.transforms import compose, look_at, transform_points, unit
from orbitwin.placement import place

UP = np.array([0.0, 0, 1])


def placed(shape, pose, eye, has_ground=True, is_meshed=True, **given):
    """The placement of `shape` once moved by `pose`, and the similarity from its own frame."""
    mesh = shape.copy().apply_transform(pose)
    mesh.parts = 1 * (np.arange(len(mesh.vertices)) >= given.pop("root", np.inf))
    points = trimesh.sample.sample_surface(mesh, 3000, seed=0)[0]
    found = SimpleNamespace(points=points, has_ground=has_ground, up=UP)
    camera = film.walk_round(1, (640, 480))[0]
    camera = camera.moved(pose @ look_at(np.array(eye), np.zeros(3)) @ camera.camera_from_world)
    options = {"choices": Choices(), "up": None, "known": {}, "size": None} | given
    result = place(
        found, mesh if is_meshed else None, {0: camera}, None, SimpleNamespace(**options)
    )
    return result, result.object_from_support @ pose


def ell():
    """Its principal axes are far from its faces'."""
    bounds = [[0, 0, 0.02], [2, 0.5, 0.7]], [[0, 0.5, 0.02], [0.5, 1.6, 0.7]]
    return trimesh.util.concatenate([trimesh.creation.box(bounds=each) for each in bounds])


def turn(*rotation):
    return compose(Rotation.from_rotvec(rotation).as_matrix(), np.array([0.3, -2, 0]))


@pytest.mark.parametrize("is_meshed", [True, False])
def test_it_is_squared_rests_on_the_floor_and_faces_the_first_frame(rng, is_meshed):
    pose = turn(0, 0, rng.uniform(0, 7))
    result, move = placed(ell(), pose, (9, 4, 3), is_meshed=is_meshed, size=0.5)
    np.testing.assert_allclose(4 * move[:3, :3], [[0, 1, 0], [-1, 0, 0], [0, 0, 1]], atol=0.015)
    if is_meshed:
        low, high = ell().apply_transform(move).bounds
        np.testing.assert_allclose([*(low + high)[:2], low[2]], 0, atol=1e-12)
        np.testing.assert_allclose(result.size["extent"], [0.4, 0.5, 0.17], atol=0.002)


def test_with_no_support_its_faces_level_it_unless_up_is_given(rng):
    pose = turn(*0.4 * unit(rng.normal(size=3)))
    move = placed(ell(), pose, (1, -9, 3), has_ground=False)[1]
    np.testing.assert_allclose(2 * move[:3, :3], np.eye(3), atol=0.005)
    known = placed(ell(), pose, (1, -9, 3), has_ground=False, up=UP, known={0: None})[0]
    np.testing.assert_allclose(unit(known.object_from_support[2, :3]), UP, atol=1e-9)
    turned = placed(ell(), pose, (1, -9, 3), has_ground=False, up=np.array([-1.0, 0, 0]))[1]
    np.testing.assert_allclose(2 * turned[2, :3], [-1, 0, 0], atol=0.005)


def test_a_carried_object_stands_on_its_root_and_not_on_its_larger_lid():
    lid = trimesh.creation.box((2, 5, 0.1), turn(0.5, 0, 0))
    shape = trimesh.util.concatenate([ell(), lid])
    move = placed(shape, turn(-0.4, 0, 0), (1, -9, 3), has_ground=False, root=16)[1]
    np.testing.assert_allclose(unit(move[2, :3]), UP, atol=0.005)


def test_a_ball_keeps_its_up_and_faces_the_first_frame_exactly(rng):
    eye = np.append(6 * unit(rng.normal(size=2)), 2)
    move = placed(trimesh.creation.icosphere(4), np.eye(4), eye, has_ground=False)[1]
    np.testing.assert_allclose(unit(move[2, :3]), UP, atol=0.01)
    np.testing.assert_allclose(unit(transform_points(move, eye)[:2]), [0, -1], atol=0.01)
