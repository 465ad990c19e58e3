import json
import os
import signal
import sys
import tarfile
from pathlib import Path

import cabinet
import numpy as np
import pytest
import trimesh

import orbitwin
from orbitwin import cli
from orbitwin.apps.synthetic import film, scenes

# Read when Ray is imported. Without the first, it swaps 127.0.0.1 for the machine's outer address.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
# A background job ignores Ctrl-C, and so would the commands that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _state_folder(tmp_path_factory):
    """Where scans note their inputs."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture(scope="session")
def robot():
    return scenes.robot_on_table()


@pytest.fixture(scope="session")
def walk():
    return film.walk_round(48, (480, 360))


@pytest.fixture(scope="session")
def robot_video(tmp_path_factory, robot, walk):
    path = tmp_path_factory.mktemp("input") / "robot <é&机> 'a'.mp4"
    film.write_video(robot, walk, path)
    return path


@pytest.fixture(scope="session")
def clip(tmp_path_factory, robot):
    """The least that gives key frames and cameras."""
    path = tmp_path_factory.mktemp("clip") / "clip.mp4"
    film.write_video(robot, film.walk_round(12, (240, 180), 110), path)
    return path


@pytest.fixture(scope="session")
def robot_scan(tmp_path_factory, robot_video):
    return orbitwin.scan(robot_video, tmp_path_factory.mktemp("out") / "é 机", quality="preview")


@pytest.fixture(scope="session")
def chest():
    """The stage and its cameras."""
    return scenes.chest_on_table(120), film.walk_round(120, (512, 384))


@pytest.fixture(scope="session")
def chest_out(tmp_path_factory, chest):
    """A scan of the chest at 0.3 m, in a folder that has been moved since."""
    folder = tmp_path_factory.mktemp("chest")
    film.write_video(*chest, folder / 'chest <&"é>.mp4')
    orbitwin.scan(folder / 'chest <&"é>.mp4', folder / "first", quality="preview", size=0.3)
    return (folder / "first").rename(folder / "moved é")


@pytest.fixture(scope="session")
def cabinet_out(tmp_path_factory):
    """A scan's folder with no scan behind it, and so with no stages. It has been moved since."""
    cabinet.write_folder(out := tmp_path_factory.mktemp("cabinet") / "first")
    return out.rename(out.with_name("moved <é>"))


@pytest.fixture
def old_out(tmp_path):
    """What version 0.3.0 wrote for a small video of the robot, in which it saw a hinge.

    To keep it small, report.html, most images and the later stages are left out.
    """
    with tarfile.open(Path(__file__).with_name("format1.tar.xz")) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old"


@pytest.fixture(scope="session")
def truth_from():
    """Gives the similarity from a scan's frame to that of the true cameras."""

    def fit(out, cameras):
        frames = json.loads((out / "transforms.json").read_text())["frames"]
        found = np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3]
        true = np.array([cameras[frame["source_index"]].position for frame in frames])
        return trimesh.registration.procrustes(found, true, reflection=False)[0]

    return fit


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line; gives its exit status and all that it printed."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["orbitwin", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, "".join(capsys.readouterr())

    return run
