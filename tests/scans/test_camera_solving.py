"""Scans of hard captures, as far as their cameras."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from PIL import ExifTags, Image

import orbitwin
from orbitwin.apps.synthetic import film, scenes
from orbitwin.capture.inputs import open_source
from orbitwin.capture.key_frames import Needs, extract_key_frames
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.sfm.records import read_records
from orbitwin.motion.sfm.solve import solve_object
from orbitwin.settings import PRESETS, Quality


def solved(source, out):
    result = orbitwin.scan(source, out, quality="preview", until="cameras")
    document = json.loads(result.transforms.read_text())
    return [document | frame for frame in document["frames"]]


def test_a_zoom_is_not_taken_for_a_step_forward(tmp_path, robot, truth_from):
    zooms = 1 + 0.9 * np.clip(np.linspace(-1, 2, 18), 0, 1)
    cameras = [
        replace(c, focal=c.focal * zoom)
        for c, zoom in zip(film.walk_round(18, (320, 240), 140), zooms, strict=True)
    ]
    film.write_video(robot, cameras, tmp_path / "zoom.mp4")
    frames = solved(tmp_path / "zoom.mp4", tmp_path / "out")
    truth_from_found = truth_from(tmp_path / "out", cameras)
    assert len(frames) == 18
    for frame, true in zip(frames, cameras, strict=True):
        assert frame["fl_x"] == pytest.approx(true.focal[0], rel=0.02)
        assert (
            np.linalg.norm((truth_from_found @ frame["transform_matrix"])[:3, 3] - true.position)
            < 0.03
        )


def test_two_phones_held_both_ways_get_one_lens_each(tmp_path, robot):
    (tmp_path / "photos").mkdir()
    focals = [380 if k % 3 else 480 for k in range(18)]
    for k, (camera, focal) in enumerate(
        zip(film.walk_round(18, (400, 300), 170), focals, strict=True)
    ):
        size = camera.size[:: -1 if k % 2 else 1]
        shot = film.shoot(
            robot, replace(camera, size=size, centre=size / 2, focal=np.full(2, float(focal)))
        )
        exif = Image.Exif()
        exif[ExifTags.Base.Model] = f"phone {focal}"
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = round(
            focal / 500 * 43.3
        )
        Image.fromarray(shot.image).save(tmp_path / f"photos/{k}.jpg", exif=exif, quality=95)
    frames = solved(tmp_path / "photos", tmp_path / "out")
    assert [frame["fl_x"] for frame in frames] == pytest.approx(focals, rel=0.015)
    assert len({frame["fl_x"] for frame in frames}) == 2
    assert [(frame["w"], frame["fl_y"]) for frame in frames[:2]] == [
        (400, frames[0]["fl_x"]),
        (300, frames[1]["fl_x"]),
    ]


def write_photos(folder, images):
    folder.mkdir()
    for k, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{k}.jpg", quality=95)
    return folder


def worst_error(source, cameras, truth_from):
    """Of the cameras' positions, on an orbit of radius 1.9."""
    frames = solved(source, source.parent / "out")
    assert len(frames) == len(cameras)
    found = np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3]
    found = transform_points(truth_from(source.parent / "out", cameras), found)
    return np.linalg.norm(found - [camera.position for camera in cameras], axis=1).max()


@pytest.mark.parametrize("is_video", [True, False])
def test_twin_labels_do_not_fold_the_orbit(tmp_path, truth_from, is_video):
    """A can with the same print on both sides, in a room with no pattern."""
    can = scenes.Stage((scenes.Shape((0, 0, 0.45), (0, 0, 0.2), 0.35, (1, 1, 1)),))
    label = cv2.resize(
        np.random.default_rng(0).random((45, 45), np.float32), (400, 400), None, 0, 0, 2
    )
    cameras, images = film.walk_round(24, (400, 300)), []
    for camera in cameras:
        shot = film.shoot(can, camera)
        points = transform_points(camera.world_from_camera, camera.slopes() * shot.depth[..., None])
        x, y, z = points.transpose(2, 0, 1).astype(np.float32)
        ink = cv2.remap(label, np.arctan2(y, x) % np.pi * 127, z * 380, cv2.INTER_LINEAR)
        images.append(np.dstack([np.where(shot.mask, 40 + 170 * ink, 128).astype(np.uint8)] * 3))
    if is_video:
        source = tmp_path / "can.avi"
        video = cv2.VideoWriter(source, cv2.VideoWriter.fourcc(*"MJPG"), 10, (400, 300))
        for image in images:
            video.write(image)
        video.release()
    else:
        source = write_photos(tmp_path / "photos", images)
    assert worst_error(source, cameras, truth_from) < 0.05


def test_cropped_photos_in_wide_steps_and_any_order_are_placed(tmp_path, robot, truth_from):
    rng, cameras = np.random.default_rng(0), []
    for camera in rng.permutation(film.walk_round(12, (640, 480))):
        low, high = rng.integers(0, 90, (2, 2))
        cameras.append(replace(camera, centre=camera.centre - low, size=camera.size - low - high))
    photos = write_photos(tmp_path / "photos", (film.shoot(robot, c).image for c in cameras))
    assert worst_error(photos, cameras, truth_from) < 0.01


def test_a_fisheye_is_written_as_one_and_read_back(tmp_path, robot, truth_from):
    cameras = [
        replace(c, focal=np.full(2, 230.0), is_fisheye=True)
        for c in film.walk_round(16, (480, 270), 160, distortion=0)
    ]
    film.write_video(robot, cameras, tmp_path / "wide.mp4")
    assert worst_error(tmp_path / "wide.mp4", cameras, truth_from) < 0.01
    record = read_records(tmp_path / "out/transforms.json")[0]
    assert (record.model, "p1" in record.lens) == ("OPENCV_FISHEYE", False)
    found = replace(record.camera(cameras[0].size), world_from_camera=cameras[0].world_from_camera)
    pixels = np.array([[30.0, 135], [400, 40]])
    np.testing.assert_allclose(found.directions(pixels), cameras[0].directions(pixels), atol=0.01)


def solved_on_masks(folder, images, masks):
    settings, photos = PRESETS[Quality.PREVIEW], write_photos(folder / "photos", images)
    keys = extract_key_frames(open_source(photos), folder, settings.frames, Needs())
    return solve_object(keys, folder, masks, settings.cameras, 0)


def test_masks_give_cameras_against_an_object_that_is_shifted(tmp_path, robot):
    walk, shift = film.walk_round(16, (480, 360), 200), np.array([0.15, 0.1, 0])
    moved = replace(robot, shapes=tuple(replace(s, centre=s.centre + shift) for s in robot.shapes))
    shots = [film.shoot(moved if k >= 8 else robot, camera) for k, camera in enumerate(walk)]
    masks = [shot.mask[:: 1 + k % 2, :: 1 + k % 2] for k, shot in enumerate(shots)]
    solution = solved_on_masks(tmp_path, [shot.image for shot in shots], masks)
    true = np.array([camera.position - shift * (k >= 8) for k, camera in enumerate(walk)])
    found = np.array([camera.position for camera in solution.cameras])
    assert trimesh.registration.procrustes(found, true, reflection=False)[2] < 0.02**2


def test_frames_with_nothing_in_common_get_no_cameras(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(8, 30, 40, 3), dtype=np.uint8)
    masks = [np.full((6, 8), k > 1) for k in range(8)]
    images = [cv2.resize(image, (320, 240)) for image in noise]
    assert solved_on_masks(tmp_path, images, masks).cameras == []
