from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from orbitwin.apps.synthetic import film
from orbitwin.geometry import orbit, points, raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import compose, look_at, transform_points, unit
from orbitwin.geometry.triangles import Triangles
from orbitwin.vision import pictures


@pytest.fixture(params=["pinhole", "fisheye"])
def camera(rng, request):
    pose = look_at(4 * unit(rng.normal(size=3)), np.zeros(3))
    return Camera(
        pose,
        rng.uniform(200, 260, 2),
        rng.uniform(95, 105, 2),
        rng.uniform(-0.1, 0.1, 2),
        np.array([208, 192]),
        is_fisheye=request.param == "fisheye",
    )


def test_projection_agrees_with_opencv(camera, rng):
    world, pose = rng.uniform(-1, 1, (100, 3)), camera.camera_from_world
    expected = (cv2.fisheye if camera.is_fisheye else cv2).projectPoints(
        world[:, None],
        cv2.Rodrigues(pose[:3, :3])[0],
        pose[:3, 3].copy(),
        camera.matrix,
        camera.distortion,
    )[0]
    np.testing.assert_allclose(camera.project(world)[0], expected[:, 0], atol=1e-6)


def test_rays_project_to_their_own_pixel_centres(camera):
    world = transform_points(camera.world_from_camera, 3.0 * camera.slopes().reshape(-1, 3))
    centres = np.indices(camera.shape)[::-1].reshape(2, -1).T + 0.5
    np.testing.assert_allclose(camera.project(world)[0], centres, atol=1e-3)


def test_a_similarity_moves_no_pixel(camera, rng):
    similarity = compose(2.7 * Rotation.random(rng=rng).as_matrix(), rng.normal(size=3))
    world = rng.uniform(-1, 1, (50, 3))
    moved = camera.moved(similarity).project(transform_points(similarity, world))[0]
    np.testing.assert_allclose(moved, camera.project(world)[0], atol=1e-8)


@pytest.mark.parametrize(("scale", "is_fisheye"), [(1.0, False), (0.6, False), (1.0, True)])
def test_a_resampled_window_shows_what_its_camera_would(robot, scale, is_fisheye):
    camera = film.walk_round(1, (320, 240), distortion=0.0 if is_fisheye else 0.2)[0]
    camera = replace(camera, is_fisheye=is_fisheye)
    pinhole = pictures.window(camera, np.array([20, 30]), np.array([250, 200]), scale)
    window = pictures.resampled(film.shoot(robot, camera).image, camera, pinhole).astype(np.float32)
    direct = film.shoot(robot, pinhole).image.astype(np.float32)
    shift = cv2.phaseCorrelate(window[..., 0].copy(), direct[..., 0].copy())[0]
    assert np.hypot(*shift) < 0.15
    assert np.abs(window - direct).mean() < 4


def test_a_rasterised_ball_has_the_true_depth_and_outline(camera):
    ball = trimesh.creation.icosphere(5)
    drawn = raster.render(ball.vertices, ball.faces, camera)
    ways = unit(camera.slopes() @ camera.world_from_camera[:3, :3].T)
    nearest = np.linalg.norm(np.cross(ways, camera.position), axis=-1)
    assert drawn.covered[nearest < 0.995].all()
    assert not drawn.covered[nearest > 1].any()
    hits = drawn.blend(ball.faces, ball.vertices)
    np.testing.assert_allclose(camera.project(hits)[1], drawn.depth[drawn.covered], atol=1e-4)
    assert ((camera.position - hits) * hits).sum(1).min() > -0.2  # the near side


def test_farthest_points_match_the_definition(rng):
    cloud, expected = rng.normal(size=(300, 3)), [0]
    while len(expected) < 30:
        expected.append(cdist(cloud, cloud[expected]).min(1).argmax())
    assert points.farthest_points(cloud, 30).tolist() == expected


def test_cameras_are_spread_out_from_those_that_are_given():
    cameras = film.walk_round(13, (40, 30))
    chosen = orbit.spread_out(cameras, 3, [5, 6]).tolist()
    gaps = [min(np.linalg.norm(c.position - cameras[k].position) for k in (5, 6)) for c in cameras]
    assert chosen == sorted([5, 6, np.argmax(gaps)])


def test_an_orbit_gives_its_gaze_up_and_arc():
    cameras = film.walk_round(40, (64, 48), arc_deg=200)
    np.testing.assert_allclose(orbit.gaze_point(cameras), [0, 0, 0.45], atol=0.06)
    assert orbit.gravity_up(cameras)[2] > 0.999
    assert orbit.arc_deg(cameras) == pytest.approx(195, abs=4)


def test_solids_that_touch_stay_closed_when_a_reader_welds_vertices():
    cube = trimesh.creation.box()
    pair = cube + cube.copy().apply_translation([1, 1, 0])
    assert not trimesh.Trimesh(pair.vertices, pair.faces).is_volume
    mesh = Triangles(pair.vertices, pair.faces).simplified(100)
    assert trimesh.Trimesh(mesh.vertices.astype(np.float32), mesh.faces).is_volume


def test_a_closed_mesh_looks_the_same_without_the_faces_that_turn_away(rng):
    mesh = trimesh.creation.torus(0.3, 0.1).apply_transform(
        trimesh.transformations.random_rotation_matrix(rng.random(3))
    )
    camera = film.walk_round(1, (160, 120))[0]
    whole, front = (raster.render(mesh.vertices, mesh.faces, camera, c) for c in (False, True))
    assert whole.covered.sum() > 100
    np.testing.assert_array_equal(front.depth, whole.depth)
