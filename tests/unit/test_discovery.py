"""Discovery on clouds whose labels are known, with made-up features."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.transform import Rotation

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.discovery import normalized_cut
from orbitwin.discovery.discover import discover
from orbitwin.discovery.planes import has_turntable
from orbitwin.discovery.saliency import find_salient
from orbitwin.discovery.segment import segment_object
from orbitwin.discovery.visual_hull import explained_shares
from orbitwin.errors import ScanError
from orbitwin.geometry.points import group_means, voxel_groups
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import compose, look_at, transform_points, unit
from orbitwin.settings import MaskSettings
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask, pixel_places
from orbitwin.vision.prompts import Prompts
from orbitwin.vision.stereo import DepthView


def find(stage, cameras, world_from_truth, rng, greedy=False, twins=False, gap=(9, 9)):
    """Stereo is exact, but finds nothing at the heights in `gap`. In SAM's place stand the true
    masks within its box, but every fifth shows the left half of the frame instead. With `twins`,
    the clutter has the object's tokens."""
    small = [camera.resized(0.5) for camera in cameras]
    shots = [film.shoot(stage, camera) for camera in small]
    views = [
        DepthView(camera, shot.image, shot.depth * (shot.depth < 9), np.full(shot.depth.shape, 4))
        for camera, shot in zip(cameras, shots, strict=True)
    ]
    codes, tokens = rng.normal(size=(3, 384)), []
    for view in views:
        points = view.points()
        patches = points[2::5, 2::5]
        kind = np.where(stage.distance(patches) < 0.01, 0, 1)
        kind[Stage(stage.clutter).distance(patches) < 0.01] = 0 if twins else 2
        tokens.append(codes[kind])
        view.depth[(points[..., 2] > gap[0]) & (points[..., 2] < gap[1])] = 0
        view.support[view.depth == 0] = 0
    found = np.concatenate([view.points()[view.depth > 0] for view in views])
    found = found[np.linalg.norm(found, axis=1) < 1.8]
    points = group_means(voxel_groups(found, 0.025), found)
    kind = np.where(stage.distance(points) < 0.01, 0, np.where(np.abs(points[:, 2]) < 0.01, 1, 2))
    kind[points[:, 2] > gap[0]] = 2  # so the cut leaves that out
    features = 3 + codes[kind] + 0.5 * rng.normal(size=(len(points), 384))
    cloud = Cloud(
        points, features, features[0], 0.025, dict(enumerate(views)), [*range(len(views))]
    )
    cloud = cloud.moved(world_from_truth)

    def encode(frame, window):
        places = pixel_places(small[frame].shape)
        clutter = film.shoot(Stage(stage.clutter), small[frame]).mask & greedy

        def prompt(inside, outside, box=window * 0):
            boxed = ((places > box[0] - 0.01) & (places < box[1] + 0.01)).all(-1)
            mask = (shots[frame].mask | clutter) & boxed
            return [(Mask.of(places[..., 0] < 0.5 if frame % 5 == 4 else mask), 0.9)]

        return SimpleNamespace(window=window, prompt=prompt)

    footage = SimpleNamespace(read=int, encode=encode, tokens=lambda ks: [tokens[k] for k in ks])
    prompts = Prompts([], {})
    trajectory = Trajectory.rigid(np.arange(len(cameras)), cloud.cameras, True)
    saliency = find_salient(footage, trajectory, None, cloud, prompts, "ncut", 0)
    masks = segment_object(
        footage, trajectory, None, cloud, saliency, prompts, MaskSettings(6, 16), 0
    )
    assert not any(frame % 5 == 4 for frame in masks.trusted)
    return discover(trajectory, cloud, masks, False, None, None, 0)


def up_in_truth(found, world_from_truth):
    return unit(found.up @ (found.support_from_world @ world_from_truth)[:3, :3])


@pytest.mark.parametrize(
    ("has_floor", "quarter_turns"), [(True, 0), (False, 0), (True, 1), (False, 3)]
)
def test_the_object_is_found_in_any_frame_and_with_the_camera_on_its_side(
    robot, has_floor, quarter_turns
):
    rng = np.random.default_rng(quarter_turns)
    crate = Shape((0.9, -0.9, 0.3), (0.2, 0.2, 0.28), 0.02, (1, 1, 1))
    stage = Stage(robot.shapes, (*robot.clutter, crate), has_floor)
    cameras = [c.turned(quarter_turns) for c in film.walk_round(16, (400, 300), distortion=0)]
    world_from_truth = compose(
        rng.uniform(0.2, 9) * Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)
    )

    found = find(stage, cameras, world_from_truth, rng)

    truth_from_object = np.linalg.inv(found.support_from_world @ world_from_truth)
    assert found.has_ground == has_floor
    assert up_in_truth(found, world_from_truth)[2] > 0.999
    assert robot.distance(transform_points(truth_from_object, found.points)).max() < 0.03
    np.testing.assert_allclose(found.box.size, np.array([0.84, 0.28, 1.015]) / 1.015, atol=0.05)
    np.testing.assert_allclose(truth_from_object[:3, 3], [0, 0, 0], atol=0.04)


def test_a_wall_is_a_support_but_not_the_ground():
    head = Shape((0, 0.1, 0.45), (0.1, 0.1, 0.15), 0.1, (1, 1, 1))
    wall = Shape((0, 0.35, 0.45), (3, 0.05, 3), 0, (1, 1, 1))
    lens = film.walk_round(1, (400, 300), distortion=0)[0]
    eyes = [
        (1.6 * np.sin(a), -1.6 * np.cos(a), 0.6 + 0.3 * np.sin(9 * a))
        for a in np.linspace(-1, 1, 16)
    ]
    cameras = [
        replace(lens, world_from_camera=look_at(np.array(eye), np.array(head.centre)))
        for eye in eyes
    ]

    found = find(Stage((head,), (wall,), False), cameras, np.eye(4), np.random.default_rng(0))

    points = transform_points(np.linalg.inv(found.support_from_world), found.points)
    assert np.abs(head.distance(points)).max() < 0.03
    np.testing.assert_allclose(unit(found.support_from_world[2, :3]), [0, -1, 0], atol=0.01)
    assert up_in_truth(found, np.eye(4))[2] > 0.999


@pytest.mark.parametrize(
    ("place", "belongs"), [((0, -0.15, 0.12), True), ((0, -0.45, 0.12), False)]
)
def test_a_wheel_under_the_object_is_its_own_and_a_ball_beside_it_is_not(place, belongs):
    """The masks take in either, if it lies in the box that they are prompted with."""
    body = Shape((0, 0, 0.4), (0.2, 0.25, 0.08), 0.02, (1, 1, 1))
    leg, ball = (
        Shape((0, 0.2, 0.17), (0, 0, 0.15), 0.05, (1, 1, 1)),
        Shape(place, (0, 0, 0), 0.12, (1, 1, 1)),
    )
    cameras = film.walk_round(16, (400, 300), distortion=0)
    found = find(Stage((body, leg), (ball,)), cameras, np.eye(4), np.random.default_rng(0), True)
    points = transform_points(np.linalg.inv(found.support_from_world), found.points)
    assert (ball.distance(points) < 0.02).any() == belongs


def test_a_head_beyond_a_neck_with_no_depth_is_found_and_a_twin_beside_it_is_not():
    body, neck, head, twin = (
        Shape(centre, half, radius, (1, 1, 1))
        for centre, half, radius in [
            ((0, 0, 0.25), (0.2, 0.2, 0.2), 0.05),
            ((0, 0, 0.6), (0, 0, 0.1), 0.08),
            ((0, 0, 0.85), (0, 0, 0), 0.15),
            ((0.55, 0, 0.12), (0, 0, 0), 0.12),
        ]
    )
    stage, cameras = (
        Stage((body, neck, head), (twin,)),
        film.walk_round(16, (400, 300), distortion=0),
    )
    rng = np.random.default_rng(0)

    found = find(stage, cameras, np.eye(4), rng, greedy=True, twins=True, gap=(0.52, 0.7))

    points = transform_points(np.linalg.inv(found.support_from_world), found.points)
    assert points[:, 2].max() == pytest.approx(1, abs=0.03)
    assert twin.distance(points).min() > 0.1


@pytest.mark.parametrize(
    ("half_width", "tumbles", "expected"),
    [(0.2, False, True), (0.2, True, False), (0.8, False, False)],
)
def test_a_turntable_turns_in_its_plane_and_is_wider_than_its_load(
    half_width, tumbles, expected, rng
):
    floor = np.pad(rng.uniform(-0.9, 0.9, (6000, 2)), ((0, 0), (0, 1)))
    load = unit(rng.normal(size=(1500, 3))) * (half_width, half_width, 0.25) + (0, 0, 0.25)
    lens, cameras = film.walk_round(1, (400, 300))[0], []
    for turn in np.linspace(0, 6, 16):
        eye = np.array([2 * np.cos(turn), 2 * np.sin(turn), 1.5])
        camera = replace(lens, world_from_camera=look_at(eye, np.zeros(3)))
        cameras.append(camera.turned(int(turn) * tumbles))
    assert has_turntable(np.vstack([floor, load]), cameras, 0.025, rng) == expected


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


def test_the_masks_that_take_in_a_plain_stand_are_told_by_the_others(robot, rng):
    cameras = film.walk_round(16, (240, 180))
    alone, stand = Stage(robot.shapes), Shape((0, 0, 0), (0.5, 0.5, 0), 0.01, (0, 0, 0))
    is_wrong = np.arange(16) % 3 == 1
    stages = [Stage((*robot.shapes, stand)) if wrong else alone for wrong in is_wrong]
    masked = [(c, Mask.of(film.shoot(s, c).mask)) for c, s in zip(cameras, stages, strict=True)]
    points = rng.uniform((-0.5, -0.5, 0), (0.5, 0.5, 1), (50_000, 3))
    shares = np.array(explained_shares(points[np.abs(robot.distance(points)) < 0.01], 0.02, masked))
    assert shares[~is_wrong].min() > 0.97
    assert shares[is_wrong].max() < 0.75


def test_a_thing_that_stands_out_but_has_no_depth_is_taken_to_move(rng):
    cameras = film.walk_round(8, (240, 180))
    ball = Stage((Shape((0, 0, 0.45), (0, 0, 0), 0.3, (1, 0, 0)),))
    points = np.pad(rng.uniform(-1.5, 1.5, (20_000, 2)), ((0, 0), (0, 1)))
    kinds, trajectory = rng.normal(size=(2, 384)), Trajectory.rigid(np.arange(8), cameras, True)
    shots = [film.shoot(ball, c.resized(0.5)) for c in cameras]

    def salient(has_depth):
        views = {
            k: DepthView(camera, shot.image, shot.depth, 4 * (~shot.mask | has_depth))
            for k, (camera, shot) in enumerate(zip(cameras, shots, strict=True))
        }
        cloud = Cloud(points, np.tile(kinds[0], (len(points), 1)), kinds[0], 0.025, views, [0, 4])
        tokens = [
            kinds[1 * shot.mask[::5, ::5]] + rng.normal(0, 0.1, (18, 24, 384)) for shot in shots
        ]
        footage = SimpleNamespace(tokens=lambda frames: [tokens[k] for k in frames])
        return find_salient(footage, trajectory, None, cloud, Prompts([], {}), "ncut", 0)

    assert salient(False).root_moves
    with pytest.raises(ScanError, match="No object stands out"):
        salient(True)  # a picture on the floor
