import numpy as np
import pytest

import orbitwin
from orbitwin.synthetic import film, scenes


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
def robot_scan(tmp_path_factory, robot_video):
    return orbitwin.scan(robot_video, tmp_path_factory.mktemp("out") / "é 机", quality="preview")
