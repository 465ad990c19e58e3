"""The command names the cause, with the right exit status, and leaves no model."""

import pytest

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Stage
from orbitwin.errors import InputError
from orbitwin.runtime import publishing


@pytest.fixture
def refuse(tmp_path, command):
    def run(source, *options):
        ended = command("scan", source, "-o", tmp_path / "out", *options)
        assert not (tmp_path / "out/object.glb").exists()
        return ended

    return run


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "does not exist"), (b"", "is empty"), (b"some words\n" * 99, "not a video")],
)
@pytest.mark.parametrize("name", ["clip.mp4", "clip.txt"])
def test_unreadable_input(tmp_path, refuse, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    status, message = refuse(tmp_path / name)
    assert status == 2
    assert cause in message


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_cut_off_video(tmp_path, refuse, robot, suffix):
    path = tmp_path / f"clip{suffix}"
    film.write_video(robot, film.walk_round(30, (96, 72)), path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    status, message = refuse(path)
    assert status == 2
    assert "cut off" in message


@pytest.mark.parametrize(
    ("count", "arc_deg", "cause"), [(4, 90, "Only 4 frames"), (20, 0, "nothing moves")]
)
def test_too_little_to_scan(tmp_path, refuse, robot, count, arc_deg, cause):
    cameras = film.walk_round(count, (160, 120), arc_deg)
    film.write_video(robot, cameras if arc_deg else cameras[:1] * count, tmp_path / "clip.mp4")
    status, message = refuse(tmp_path / "clip.mp4")
    assert status == 3
    assert cause in message


def test_frames_that_share_nothing(tmp_path, refuse, robot):
    room = Stage(robot.shapes[-1:], has_floor=False)
    film.write_video(room, film.walk_round(9, (96, 72)), tmp_path / "clip.mp4")
    status, message = refuse(tmp_path / "clip.mp4")
    assert status == 3
    assert "Placed" in message


@pytest.mark.parametrize(
    "options",
    [
        ("--parts", "0"),
        ("--parts", "many"),
        ("--quality", "best"),
        ("--seed", "-1"),
        ("--size", "nan"),
        ("--size", "0"),
        ("--triangles", "5"),
        ("--texture-size", "99999"),
        ("--up", "sideways"),
        ("--cameras", "nowhere"),
        ("--masks", "nowhere"),
    ],
)
def test_wrong_usage(refuse, robot_video, options):
    assert refuse(robot_video, *options)[0] == 2


def test_a_folder_of_other_files_is_left_alone(tmp_path, refuse, robot_video):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.json").write_text("mine")
    assert refuse(robot_video)[0] == 2
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


def test_two_scans_cannot_share_a_folder(tmp_path, robot_video):
    with (
        publishing.claimed(tmp_path, robot_video),
        pytest.raises(InputError, match="Another scan"),
        publishing.claimed(tmp_path, robot_video),
    ):
        pass
