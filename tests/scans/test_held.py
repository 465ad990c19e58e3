"""Objects that move before the camera, against the scenes that they were filmed from."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh

import orbitwin
from orbitwin.apps.synthetic import film, scenes
from orbitwin.capture import selection
from orbitwin.geometry.kinematics import world_from_parts
from orbitwin.geometry.transforms import compose, transform_points, unit
from orbitwin.motion.sfm.lenses import resolve_depth_reversal
from orbitwin.motion.sfm.problem import Solution

Z_UP_FROM_GLTF = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])


def scanned(folder, stage, frames, size):
    cameras = film.on_tripod(frames, size)
    film.write_video(stage, cameras, folder / "held.mp4")
    result = orbitwin.scan(folder / "held.mp4", folder / "out", quality="preview")
    poses = np.linalg.inv(world_from_parts(stage.joints, frames)[2])
    return result, [camera.moved(pose) for camera, pose in zip(cameras, poses, strict=True)]


def test_a_toy_turned_in_a_hand_comes_out_without_the_hand(tmp_path, truth_from):
    stage = scenes.toy_in_hand(40)
    result, cameras = scanned(tmp_path, stage, 40, (640, 480))
    mesh = trimesh.load(result.model, force="mesh")
    samples = trimesh.sample.sample_surface(mesh, 400_000, seed=0)[0]
    points = transform_points(truth_from(result.out, cameras) @ Z_UP_FROM_GLTF, samples)
    off_toy, off_hand = stage.distance(points), scenes.Stage(stage.clutter).distance(points)
    assert result.urdf is None
    assert np.abs(off_toy).mean() < 0.008
    assert np.mean((off_toy > 0.03) & (off_hand < 0.01)) < 0.002
    assert np.ptp(points, axis=0)[[0, 2]] == pytest.approx([0.84, 1.02], abs=0.06)
    assert json.loads((result.out / "report.json").read_text())["object_moves"]


def test_pliers_in_a_hand_give_their_hinge(tmp_path):
    stage = scenes.pliers_in_hand(30)
    result, cameras = scanned(tmp_path, stage, 30, (480, 360))
    frames = json.loads(result.transforms.read_text())["frames"]
    (joint,) = json.loads((result.out / "report.json").read_text())["joints"]
    shown = [frame["source_index"] for frame in frames]
    values = [frame["joints"]["joint1"] for frame in frames]
    assert len(frames) >= 28
    assert values[0] == 0
    assert np.degrees(np.std(values - stage.joints[2].values[shown])) < 3
    # Either part may be the base, but the angle between the axis and the eye is the same for both.
    centres = np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3] - joint["pivot"]
    true = np.array([cameras[k].position for k in shown]) - stage.joints[2].pivot
    tilts = np.arccos(np.abs([unit(centres) @ joint["axis"], unit(true) @ stage.joints[2].axis]))
    assert np.degrees(np.abs(tilts[0] - tilts[1])).mean() < 6


def test_a_chest_that_is_turned_while_its_lid_swings_gives_its_hinge(tmp_path, truth_from):
    chest, holder = scenes.chest_on_table(48), scenes.toy_in_hand(48)
    tip, turn = (
        replace(j, values=k * j.values) for j, k in zip(holder.joints, (1, 0.4), strict=True)
    )
    hinge = replace(chest.joints[0], parent=2)
    shapes = tuple(replace(shape, part=2 + shape.part) for shape in chest.shapes)
    stage = scenes.Stage(shapes, holder.clutter[:2], False, (tip, turn, hinge))

    result, cameras = scanned(tmp_path, stage, 48, (480, 360))

    frames = json.loads(result.transforms.read_text())["frames"]
    (joint,) = json.loads((result.out / "report.json").read_text())["joints"]
    values = np.array([frame["joints"]["joint1"] for frame in frames])
    true = hinge.values[[frame["source_index"] for frame in frames]]
    move = truth_from(result.out, cameras)
    assert len(frames) >= 30
    assert np.degrees(min(np.std(values - true), np.std(values + true))) < 1
    assert abs(unit(move[:3, :3] @ joint["axis"]) @ hinge.axis) > np.cos(np.radians(1))
    off = np.cross(transform_points(move, np.array(joint["pivot"])) - hinge.pivot, hinge.axis)
    assert np.linalg.norm(off) < 0.015


@pytest.mark.parametrize(
    "cameras", [film.on_tripod(12, (320, 240)), film.walk_round(12, (320, 240), 30)]
)
def test_only_a_fixed_camera_is_taken_for_one(cameras):
    shots = [film.shoot(scenes.toy_in_hand(12), c, k, 1 + k / 100) for k, c in enumerate(cameras)]
    greys = [cv2.cvtColor(shot.image, cv2.COLOR_RGB2GRAY) for shot in shots]
    assert selection.is_fixed(greys) == (cameras[0] is cameras[1])


@pytest.mark.parametrize("flip", [1, -1])
def test_perspective_tells_an_object_from_its_inside_out_twin(rng, flip):
    cameras, middle = film.walk_round(12, (640, 480), 150), np.array([0, 0, 0.45])
    points = middle + rng.uniform(-0.15, 0.15, (80, 3))
    pixels = np.concatenate([camera.project(points)[0] for camera in cameras])
    observations = np.indices((12, 80)).reshape(2, -1).T[:, ::-1]
    # The twin: reflected in its middle, and seen upside down.
    start = [
        replace(
            c, world_from_camera=compose(c.world_from_camera[:3, :3] * (flip, flip, 1), c.position)
        )
        for c in cameras
    ]
    guess = Solution(
        np.arange(12), start, middle + flip * (points - middle), observations, pixels, 1
    )
    found = resolve_depth_reversal(guess).points
    fitted = trimesh.registration.procrustes(found, points, reflection=False)[1]
    assert np.abs(fitted - points).max() < 0.005
