"""Captures of the kinds that used to give a wrong model, and refusals that name their cause."""

import json
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

import orbitwin
from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import look_at, transform_points, unit

Z_UP_FROM_GLTF = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])
SIZE = 400, 300


def photograph(folder, stages, cameras):
    (folder / "photos").mkdir()
    for k, (stage, camera) in enumerate(zip(stages, cameras, strict=True)):
        Image.fromarray(film.shoot(stage, camera).image).save(
            folder / f"photos/{k}.jpg", quality=95
        )
    return folder / "photos"


def in_truth(result, cameras, truth_from):
    """The model's vertices and its up, in the scene's frame."""
    move, mesh = truth_from(result.out, cameras), trimesh.load(result.model, force="mesh")
    return transform_points(move @ Z_UP_FROM_GLTF, mesh.vertices), unit(move[:3, 2])


def test_a_head_on_a_wall_comes_out_upright_and_up_turns_it(tmp_path, truth_from):
    head = Shape((0, 0.12, 0.45), (0.08, 0.1, 0.15), 0.1, (0.8, 0.4, 0.2))
    stage = Stage((head,), (Shape((0, 0.35, 0.45), (3, 0.05, 3), 0, (0.7, 0.7, 0.8)),), False)
    turns, lens = np.linspace(-1, 1, 20), film.walk_round(1, SIZE)[0]
    eyes = np.column_stack(
        [1.4 * np.sin(turns), -1.4 * np.cos(turns), 0.5 + 0.3 * np.sin(6 * turns)]
    )
    cameras = [replace(lens, world_from_camera=look_at(eye, np.array(head.centre))) for eye in eyes]
    photos = photograph(tmp_path, [stage] * 20, cameras)

    points, up = in_truth(
        orbitwin.scan(photos, tmp_path / "out", quality="preview"), cameras, truth_from
    )

    assert up[2] > np.cos(np.radians(3))
    assert head.distance(points).max() < 0.04
    np.testing.assert_allclose(np.ptp(points, axis=0), [0.36, 0.38, 0.5], atol=0.04)
    turned = orbitwin.scan(photos, tmp_path / "out", quality="preview", up="-z")
    assert in_truth(turned, cameras, truth_from)[1][2] < -np.cos(np.radians(3))
    assert turned.seconds["surface"] == 0


def test_a_toy_that_turns_while_the_camera_circles_it(tmp_path, robot, truth_from):
    cameras = film.walk_round(36, SIZE, 90)
    spin = Joint(True, np.array([0, 0, -1.0]), np.zeros(3), np.linspace(0, 4.5, 36))
    shapes = tuple(replace(shape, part=1) for shape in robot.shapes)
    film.write_video(Stage(shapes, robot.clutter, joints=(spin,)), cameras, tmp_path / "clip.mp4")

    result = orbitwin.scan(tmp_path / "clip.mp4", tmp_path / "out", quality="preview")

    poses = np.linalg.inv(world_from_parts([spin], 36)[1])
    points, _ = in_truth(
        result, [c.moved(pose) for c, pose in zip(cameras, poses, strict=True)], truth_from
    )
    assert result.urdf is None
    assert json.loads((result.out / "report.json").read_text())["object_moves"]
    assert np.abs(robot.distance(points)).mean() < 0.012


def test_a_toy_on_a_turntable_that_is_seen_from_high_above(tmp_path, robot, truth_from):
    """No two views of it lie more than 90 degrees apart."""
    board = Shape((0, 0, -0.01), (0.75, 0.75, 0.01), 0, (0.9, 0.9, 0.9), part=1)
    desk = Shape((0, 0, -0.1), (6, 6, 0.05), 0, (0.4, 0.25, 0.1))
    spin = Joint(True, np.array([0, 0, 1.0]), np.zeros(3), np.arange(24) * np.pi / 12)
    shapes = (board, *(replace(shape, part=1) for shape in robot.shapes))
    stage = Stage(shapes, (desk,), False, joints=(spin,))
    pose = look_at(np.array([0, -2.2, 2.5]), np.array([0, 0, 0.3]))
    camera = replace(film.walk_round(1, (640, 480))[0], world_from_camera=pose)
    (tmp_path / "photos").mkdir()
    for k in range(24):
        Image.fromarray(film.shoot(stage, camera, k).image).save(tmp_path / f"photos/{k}.png")

    result = orbitwin.scan(tmp_path / "photos", tmp_path / "out", quality="preview")

    poses = np.linalg.inv(world_from_parts([spin], 24)[1])
    points, up = in_truth(result, list(map(camera.moved, poses)), truth_from)
    assert up[2] > np.cos(np.radians(3))
    assert robot.distance(points).max() < 0.12
    np.testing.assert_allclose(np.ptp(points, axis=0), [0.84, 0.28, 1.015], atol=0.06)


def test_an_orbit_round_bare_floor_is_refused(tmp_path, robot):
    photos = photograph(tmp_path, [Stage(robot.clutter)] * 20, film.walk_round(20, SIZE))
    with pytest.raises(orbitwin.ScanError, match="No object stands out"):
        orbitwin.scan(photos, tmp_path / "out", quality="preview")


def test_an_object_that_is_swapped_for_another_is_not_fused_with_it(tmp_path, robot, truth_from):
    crate = Stage((Shape((0, 0, 0.25), (0.3, 0.2, 0.24), 0.01, (0.8, 0.2, 0.2)),), robot.clutter)
    cameras = film.walk_round(24, SIZE)
    photos = photograph(tmp_path, [robot] * 12 + [crate] * 12, cameras)

    result = orbitwin.scan(photos, tmp_path / "out", quality="preview")

    (is_crate,) = {frame.source_index >= 12 for frame in result.frames}
    points = in_truth(result, cameras, truth_from)[0]
    assert np.median(np.abs((crate if is_crate else robot).distance(points))) < 0.02
    assert "moved or swapped" in result.warnings[0]
    assert result.status == "partial"


def test_a_short_arc_is_refused(tmp_path, robot):
    photos = photograph(tmp_path, [robot] * 10, film.walk_round(200, SIZE)[:10])
    with pytest.raises(orbitwin.ScanError, match=r"only [12]\d degrees"):
        orbitwin.scan(photos, tmp_path / "out", quality="preview")


@pytest.mark.parametrize(("inverted", "cause"), [(True, "inverted"), (False, "empty")])
def test_masks_of_everything_else_or_of_nothing_are_refused(tmp_path, robot, inverted, cause):
    cameras = film.walk_round(10, (160, 120))
    photos = photograph(tmp_path, [robot] * 10, cameras)
    (tmp_path / "masks").mkdir()
    Image.fromarray(~film.shoot(robot, cameras[2]).mask & inverted).save(tmp_path / "masks/2.png")
    with pytest.raises(orbitwin.InputError, match=cause):
        orbitwin.scan(photos, tmp_path / "out", masks=tmp_path / "masks")
