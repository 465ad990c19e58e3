"""Several inputs make one run of frames, and what is no footage is left out by name."""

import gc
import shutil
import zipfile

import cv2
import numpy as np
import pytest
from clips import encode, read_all, save, unlike

from orbitwin.apps.synthetic import film
from orbitwin.capture.hints import read_hints
from orbitwin.capture.inputs import open_source
from orbitwin.capture.key_frames import Needs, extract_key_frames
from orbitwin.capture.source import number_shots
from orbitwin.errors import InputError
from orbitwin.settings import FrameSettings
from orbitwin.vision.klt import KltTracker, follow


@pytest.fixture(scope="module")
def pictures(robot):
    return [film.shoot(robot, camera).image for camera in film.walk_round(12, (160, 120), 60)]


def names(source):
    return [shot.name.as_posix() for shot in source.shots]


@pytest.mark.parametrize("form", ["files", "folder", "pattern", "zip"])
def test_clips_and_photos_run_on_in_order(tmp_path, pictures, form):
    folder = save(tmp_path / "in", "take3_{}.png", pictures[5:7])
    truth = [*pictures[:7], *map(np.rot90, pictures[7:])]
    encode(folder / "take2.mp4", truth[:5])
    encode(folder / "take10.mov", truth[7:])
    given = {
        "files": [folder / n for n in ("take2.mp4", "take3_0.png", "take3_1.png", "take10.mov")],
        "folder": folder,
        "pattern": str(folder / "take*"),
        "zip": shutil.make_archive(tmp_path / "all", "zip", tmp_path, "in"),
    }
    frames, found = zip(*read_all(given[form]), strict=True)
    assert max(map(unlike, found, truth)) < 4
    assert [frame.source_index for frame in frames] == list(range(12))
    assert number_shots(frames).tolist() == [0] * 5 + [1, 2] + [3] * 5
    assert np.diff([frame.time for frame in frames]) == pytest.approx(
        [0.1] * 5 + [0.2] * 2 + [0.1] * 4
    )


def test_the_order_is_the_given_one_and_names_tell_inputs_apart(tmp_path, pictures):
    b, a = (save(tmp_path / lap / "images", "{}.jpg", [pictures[k]]) for k, lap in enumerate("ba"))
    assert names(open_source([b, a, b])) == ["b/images/0.jpg", "a/images/0.jpg"]


def test_key_frames_come_from_every_clip_and_include_the_photos(tmp_path, pictures):
    first, second = encode(tmp_path / "a.mp4", pictures), encode(tmp_path / "b.mp4", pictures[::-1])
    stills = save(tmp_path / "stills", "{}.jpg", [p[:100] for p in pictures[:4]])
    source = open_source([first, stills, second])
    keys = extract_key_frames(source, tmp_path / "out", FrameSettings(14, 14, 160), Needs())
    kinds = np.searchsorted([12, 16], [frame.source_index for frame in keys.frames], "right")
    assert np.bincount(kinds).tolist() == pytest.approx([5, 4, 5], abs=1)
    assert (kinds == 1).sum() == 4
    assert (keys.is_video, keys.is_one_clip, keys.source_count) == (True, False, 28)


def test_no_track_runs_across_a_cut(tmp_path, pictures):
    source = open_source([encode(tmp_path / f"{k}.mp4", [pictures[0]] * 3) for k in range(2)])
    tracker, alive = KltTracker(8), []
    for _, size in follow(source, [frame for frame, _ in source], 160, tracker):
        alive.append(len(tracker.names) > 0)
        tracker.add_points(np.ones(size[::-1], np.uint8))
    assert alive == [False, True, True] * 2


def test_whatever_could_be_footage_is_named(tmp_path, pictures):
    save(tmp_path, "IMG_{}.jpg", pictures[:3])
    encode(tmp_path / "IMG_1.MOV", pictures[:3])
    for name in "IMG_2.DNG", "IMG_0.AAE", "broken.mp4", "lap.insv", "more.zip":
        (tmp_path / name).write_bytes(b"junk")
    source = open_source(tmp_path)
    notes = " ".join(source.notes)
    assert names(source) == ["IMG_0.jpg", "IMG_1.jpg", "IMG_2.jpg"]
    assert all(
        name in notes for name in ("IMG_1.MOV", "IMG_2.DNG", "broken", "lap.insv", "more.zip")
    )
    assert "AAE" not in notes
    assert str(tmp_path) not in notes
    with pytest.raises(InputError, match=r"broken\.mp4"):
        open_source([tmp_path / "IMG_0.jpg", tmp_path / "broken.mp4"])
    with pytest.raises(InputError, match="RAW"):
        open_source(tmp_path / "*.DNG")


def test_an_archive_leaves_nothing_behind(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("lap/1.jpg", b"junk")
    source = open_source(tmp_path / "a.zip")
    unpacked = source.shots[0].path
    assert unpacked.read_bytes() == b"junk"
    del source
    gc.collect()
    assert not unpacked.parents[2].exists()
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes()[:-30])
    with pytest.raises(InputError, match="Unzip it"):
        open_source(tmp_path / "a.zip")


def _ramp(picture):
    return np.add.outer(np.arange(picture.shape[0]), np.arange(picture.shape[1]))


_DERIVED = {
    "copies": lambda picture: cv2.resize(picture, (80, 60), interpolation=cv2.INTER_AREA),
    "same": lambda picture: picture,
    "masks": lambda picture: (_ramp(picture) > 150) * np.uint8(255),
    "colour masks": lambda picture: np.dstack([(_ramp(picture) > 150) * np.uint8(255)] * 3),
    "depth": lambda picture: (200 * _ramp(picture)).astype(np.uint16),
    "colour depth": lambda picture: cv2.applyColorMap(_ramp(picture).astype(np.uint8), 2),
}


@pytest.mark.parametrize(
    ("pattern", "made", "said"),
    [
        ("images_2/{:04}.jpg", "copies", "copies"),
        ("a_small/frame_{}.png", "copies", "copies"),
        ("images/{:04}_thumb.jpg", "copies", "copies"),
        ("png/{:04}.png", "same", "copies"),
        ("masks/{:04}.jpg.png", "masks", "--masks"),
        ("images/{:04}_mask.png", "masks", "--masks"),
        ("images/masks/9{:04}.png", "masks", "--masks"),
        ("fg/{:04}.png", "colour masks", "--masks"),
        ("d/{:04}.png", "depth", "depth"),
        ("images/{:04}.depth.png", "colour depth", "depth"),
    ],
)
def test_only_the_photos_of_another_tools_folder_are_used(tmp_path, pictures, pattern, made, said):
    save(tmp_path, "images/{:04}.jpg", pictures[:4])
    save(tmp_path, pattern, map(_DERIVED[made], pictures[:4]))
    source = open_source(tmp_path)
    assert names(source) == [f"images/{k:04}.jpg" for k in range(4)]
    (note,) = source.notes
    assert said in note
    assert f"{pattern.format(0)} and 3 more" in note


@pytest.mark.parametrize("other", ["lap2", "normal", "mask_from_above"])
def test_a_second_lap_with_the_same_numbers_and_background_is_kept(tmp_path, pictures, other):
    turned = [picture.copy() for picture in pictures[:4]]
    for picture in turned:
        picture[40:80, 60:100] = picture[40:80, 60:100][::-1].copy()
    save(save(tmp_path, "lap1/{}.jpg", pictures[:4]), other + "/{}.jpg", turned)
    source = open_source(tmp_path)
    assert (source.expected_count, source.notes) == (8, [])


@pytest.mark.parametrize("pattern", ["IMG_{}_mask.png", "mask-IMG_{}.png", "IMG_{}.jpg.png"])
def test_masks_beside_their_photos_can_be_used(tmp_path, pictures, pattern):
    save(save(tmp_path, "IMG_{}.jpg", pictures[:3]), pattern, map(_DERIVED["masks"], pictures[:3]))
    masks = read_hints([], tmp_path, open_source(tmp_path)).masks
    assert masks == {k: tmp_path / pattern.format(k) for k in range(3)}
