"""Frames between key frames, of a cabinet that is filmed by a shaking hand while its parts move."""

import json
from dataclasses import replace

import cabinet
import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import morphological_gradient
from scipy.spatial.transform import Rotation
from trimesh.transformations import rotation_matrix, translation_matrix

from orbitwin.apps.synthetic import film
from orbitwin.capture.source import Frame
from orbitwin.every_frame import add_every_frame
from orbitwin.geometry import raster
from orbitwin.io.report import Report

COUNT, KEYS, FLIPPED, SIZE = 9, [0, 4, 8], 6, (400, 300)


class Frames(list):
    expected_count = COUNT


def move_vertices(mesh, values):
    poses = [np.eye(4)]
    for joint, value in zip(cabinet.JOINTS, values, strict=True):
        poses.append(
            poses[joint.parent] @ rotation_matrix(value, joint.axis, joint.pivot)
            if joint.is_hinge
            else translation_matrix(value * joint.axis)
        )
    poses = np.array(poses)[mesh.parts]
    return np.einsum("nij,nj->ni", poses[:, :3, :3], mesh.vertices) + poses[:, :3, 3]


def shoot(mesh, camera, values, hand):
    """The picture, its part mask, and the hand's mask. The backdrop is noise that never repeats."""
    drawn = raster.render(move_vertices(mesh, values), mesh.faces, camera)
    grey = np.random.default_rng(hand).uniform(10, 50, camera.shape)
    waves = np.random.default_rng(0).normal(size=(3, 12)) * np.geomspace(5, 40, 12)
    grey[drawn.covered] = 150 + 12 * np.sin(drawn.blend(mesh.faces, mesh.vertices) @ waves).sum(1)
    parts = np.where(drawn.covered, mesh.parts[mesh.faces[drawn.face, 0]] + 1, 0)
    hidden = cv2.circle(np.zeros(camera.shape, np.uint8), (150 + 3 * hand, 200), 28, 1, -1) > 0
    grey[hidden], parts[hidden] = 255, 0
    return np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3), parts, hidden


@pytest.mark.parametrize("seed", range(2))
def test_shaken_frames_get_their_pose_values_and_parts_and_a_flipped_one_none(tmp_path, seed):
    rng, model = np.random.default_rng(seed), cabinet.build_model()
    cameras = film.walk_round(200, SIZE)[:COUNT]
    frames = [Frame(k, k / 10) for k in range(COUNT)]
    values = np.linspace([0.5, 0.05, 0.1], [0.7, 0.12, 0.3], COUNT)
    for k in set(range(COUNT)) - set(KEYS):
        shake = np.eye(4)
        shake[:3, :3] = Rotation.from_rotvec(rng.uniform(-3, 3, 3), degrees=True).as_matrix()
        cameras[k] = replace(cameras[k], world_from_camera=cameras[k].world_from_camera @ shake)
        values[k] += rng.choice([-1, 1], 3) * [0.04, 0.015, 0.04]
    shots = [shoot(model.mesh, cameras[k], values[k], k) for k in range(COUNT)]
    shots[FLIPPED][0][:] = shots[FLIPPED][0][::-1]
    (tmp_path / "images").mkdir()
    for k in KEYS:
        Image.fromarray(shots[k][0]).save(tmp_path / frames[k].image_path, quality=96)
    joints = [replace(joint, values=values[KEYS, k]) for k, joint in enumerate(model.joints)]
    model = replace(model, joints=joints, occluders=[shots[k][2] for k in KEYS])
    source = Frames((frames[k], lambda _, k=k: shots[k][0]) for k in range(COUNT))
    keys = [frames[k] for k in KEYS], [cameras[k] for k in KEYS]

    add_every_frame(source, model, *keys, np.zeros((0, 3)), report := Report(""), tmp_path)

    entries = json.loads((tmp_path / "transforms.json").read_text())["frames"]
    assert [entry["source_index"] for entry in entries] == [k for k in range(COUNT) if k != FLIPPED]
    assert [entry["source_index"] for entry in entries if entry["is_key"]] == KEYS
    assert f"first in frame {FLIPPED}" in report.warnings[0]
    assert len(list(tmp_path.glob("*/*"))) == 3 * len(entries)
    for entry in entries:
        k, pose = entry["source_index"], np.array(entry["transform_matrix"]) * [1, -1, -1, 1]
        vertices = move_vertices(model.mesh, entry["joints"].values())
        found = replace(cameras[k], world_from_camera=pose).project(vertices)[0]
        true = cameras[k].project(move_vertices(model.mesh, values[k]))[0]
        assert np.abs(found - true).max() < 1  # pixel; the shake is up to 19
        parts = np.array(Image.open(tmp_path / entry["part_mask_path"]))
        is_inner = morphological_gradient(shots[k][1], 3) == 0  # a pixel from any edge
        assert (parts != shots[k][1])[is_inner].sum() < 0.01 * (shots[k][1] > 0).sum()
        assert (parts[shots[k][2]] > 0).mean() < 0.1
        assert np.array_equal(Image.open(tmp_path / entry["object_mask_path"]), 255 * (parts > 0))
