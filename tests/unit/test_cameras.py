import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image

import orbitwin
from orbitwin.apps.synthetic import film
from orbitwin.vision.overlays import without_overlays


def test_matches_on_a_caption_are_dropped_but_not_those_of_a_resting_camera(rng):
    scene, caption = rng.uniform(0, 0.8, (300, 2)), rng.uniform(0.85, 0.95, (40, 2))
    places = [np.vstack([scene + 0.01 * max(k, 1), caption]) for k in range(12)]
    same = np.arange(340).repeat(2).reshape(-1, 2)
    kept = without_overlays({(k, k + 1): same for k in range(11)}, places)
    assert all(matches[:, 0].tolist() == list(range(300)) for matches in kept.values())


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
