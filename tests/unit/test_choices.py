"""choices.json, and how it is carried from one scan's frame to another's."""

import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from orbitwin.apps.synthetic import film
from orbitwin.capture.choices import Choices, Click, Crop, Length, read_choices, write_choices
from orbitwin.errors import InputError
from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import compose, transform_points

CAMERAS = dict(enumerate(film.walk_round(8, (160, 120))))
CHOICES = Choices(
    (Click(2, (0.25, 0.5), True), Click(7, (1, 0), False)),
    np.array([0.0, 0.6, 0.8]),
    Crop(np.eye(4), Box(np.zeros(3), np.ones(3))),
    Length(np.array([[0, 0, 0], [0, 0.3, 0.4]]), 0.1),
    {k: camera.world_from_camera for k, camera in CAMERAS.items()},
)


@pytest.fixture
def path(tmp_path):
    write_choices(CHOICES, tmp_path / "choices.json")
    return tmp_path / "choices.json"


def test_choices_follow_the_cameras_into_any_frame(rng, path):
    turn, scale = Rotation.random(rng=rng).as_matrix(), rng.uniform(0.1, 9)
    move = compose(scale * turn, rng.normal(size=3))
    moved = read_choices(path).in_frame_of({k: CAMERAS[k].moved(move) for k in (1, 2, 5, 6)})
    assert moved.clicks == CHOICES.clicks
    np.testing.assert_allclose(moved.up, turn @ CHOICES.up)
    np.testing.assert_allclose(moved.crop.frame_from_box, move, atol=1e-9)
    np.testing.assert_allclose(moved.length.ends, transform_points(move, CHOICES.length.ends))
    assert moved.length.metres_per_unit == pytest.approx(0.2 / scale)


def test_choices_for_other_footage_are_refused(path):
    with pytest.raises(InputError, match="not those of this input"):
        CHOICES.in_frame_of({k: CAMERAS[3 * k % 8] for k in CAMERAS})
    with pytest.raises(InputError, match="names frame 7"):
        read_choices(path, 7)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "format"),
        ({"upp": [0, 0, 1]}, "'upp' is no choice"),
        ({"up": [0, 0, 0]}, "no direction"),
        ({"up": [0, float("nan"), 1]}, "not 3 numbers"),
        ({"clicks": [{"source_index": 1, "at": [640, 360], "object": True}]}, "from 0 to 1"),
        ({"clicks": [{"source_index": 1}]}, "lacks 'at'"),
        ({"length": {"ends": [[1, 1, 1]] * 2, "metres": 1}}, "two ends"),
        ({"cameras": {}}, "needs 3 cameras"),
    ],
)
def test_a_wrong_file_names_its_fault(path, change, cause):
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=cause):
        read_choices(path)


def test_a_scan_that_passes_over_its_folders_choices_says_so(clip, tmp_path, command):
    words = "scan", clip, "-o", tmp_path, "--until", "frames"
    assert "--choices" not in command(*words)[1]
    write_choices(Choices(CHOICES.clicks), tmp_path / "choices.json")
    assert "was not used" in command(*words)[1]
    status, said = command(*words, "--choices", tmp_path / "choices.json")
    assert (status, "was not used" in said) == (0, False)
