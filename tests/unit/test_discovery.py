"""Discovery on clouds whose labels are known, with made-up features."""

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.transform import Rotation

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.discovery import normalized_cut
from orbitwin.discovery.discover import discover
from orbitwin.discovery.picks import Picks
from orbitwin.geometry.points import group_means, voxel_groups
from orbitwin.geometry.transforms import compose, transform_points
from orbitwin.vision.fusion import Cloud


def cloud_of(stage, cameras, world_from_truth, rng):
    found = np.concatenate(
        [
            transform_points(
                c.world_from_camera,
                (c.slopes() * film.shoot(stage, c).depth[..., None]).reshape(-1, 3),
            )
            for c in cameras
        ]
    )
    found = found[np.linalg.norm(found, axis=1) < 1.8]
    points = group_means(voxel_groups(found, 0.025), found)
    kind = np.where(stage.distance(points) < 0.01, 0, np.where(np.abs(points[:, 2]) < 0.01, 1, 2))
    features = 3 + rng.normal(size=(3, 384))[kind] + 0.5 * rng.normal(size=(len(points), 384))
    scale = np.cbrt(np.linalg.det(world_from_truth))
    return Cloud(
        transform_points(world_from_truth, points), features, features[0], 0.025 * scale, [], []
    )


@pytest.mark.parametrize("has_floor", [True, False])
def test_the_object_is_found_in_any_frame(robot, rng, has_floor):
    crate = Shape((0.9, -0.9, 0.3), (0.2, 0.2, 0.28), 0.02, (1, 1, 1))
    stage, cameras = (
        Stage(robot.shapes, (*robot.clutter, crate), has_floor),
        film.walk_round(16, (200, 150)),
    )
    world_from_truth = compose(
        rng.uniform(0.2, 9) * Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)
    )
    cloud = cloud_of(stage, cameras, world_from_truth, rng)

    found = discover(
        cloud, [camera.moved(world_from_truth) for camera in cameras], Picks(), None, None, 0
    )

    truth_from_object = np.linalg.inv(found.object_from_world @ world_from_truth)
    assert found.has_ground == has_floor
    assert robot.distance(transform_points(truth_from_object, found.points)).max() < 0.03
    np.testing.assert_allclose(found.box.size, np.array([0.84, 0.28, 1.015]) / 1.015, atol=0.05)
    np.testing.assert_allclose(truth_from_object[:3, 3], [0, 0, 0], atol=0.04)


@pytest.mark.parametrize(
    ("place", "belongs"), [((0, -0.15, 0.12), True), ((0, -0.45, 0.12), False)]
)
def test_a_wheel_under_the_object_is_its_own_and_a_ball_beside_it_is_not(place, belongs):
    body = Shape((0, 0, 0.4), (0.2, 0.25, 0.08), 0.02, (1, 1, 1))
    leg, ball = (
        Shape((0, 0.2, 0.17), (0, 0, 0.15), 0.05, (1, 1, 1)),
        Shape(place, (0, 0, 0), 0.12, (1, 1, 1)),
    )
    cameras = film.walk_round(16, (200, 150))
    cloud = cloud_of(Stage((body, leg), (ball,)), cameras, np.eye(4), np.random.default_rng(0))
    found = discover(cloud, cameras, Picks(), None, None, 0)
    points = transform_points(np.linalg.inv(found.object_from_world), found.points)
    assert (ball.distance(points) < 0.02).any() == belongs


def test_the_cut_is_as_good_as_the_exact_eigenvectors(rng):
    kind = rng.random(400) < 0.3
    points = rng.normal(size=(400, 3)) + 2 * kind[:, None]
    weights = normalized_cut.affinity(
        points, rng.normal(size=(2, 384))[kind.astype(int)] + rng.normal(size=(400, 384))
    )
    degree = np.diag(weights.sum(1))
    exact = scipy.linalg.eigh(degree - weights, degree)[1][:, 1] > 0
    side = normalized_cut.bipartition(weights, rng)
    for other in kind, exact:
        assert max(np.mean(side == other), np.mean(side != other)) > 0.98
