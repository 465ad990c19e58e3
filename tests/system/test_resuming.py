"""A stopped run loses nothing that it had finished."""

import json
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from orbitwin.apps.synthetic import film


@pytest.fixture(scope="module")
def video(tmp_path_factory, robot):
    path = tmp_path_factory.mktemp("resuming") / "clip.mp4"
    film.write_video(robot, film.walk_round(12, (240, 180), 110), path)
    return path


@pytest.fixture(scope="module")
def scan(video):
    def start(out, **options):
        command = [sys.executable, "-m", "orbitwin", "scan", video, "-o", out, "--until", "cameras"]
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )

    return start


def finished(run):
    words = run.communicate()[0]
    assert run.returncode == 0, words
    return words


def poses(out):
    return np.array(
        [f["transform_matrix"] for f in json.loads((out / "transforms.json").read_text())["frames"]]
    )


@pytest.fixture(scope="module")
def unbroken(scan, tmp_path_factory):
    finished(scan(out := tmp_path_factory.mktemp("unbroken")))
    return poses(out)


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_after_a_signal_the_run_goes_on_to_the_same_result(scan, unbroken, tmp_path, blow):
    with scan(tmp_path / "out") as run:
        next(line for line in run.stdout if line.startswith("cameras:"))
        run.send_signal(blow)
        assert "Traceback" not in run.stdout.read()
    assert run.returncode != 0
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    (moved / "stages/.partial-cloud.npz").write_text("torn")
    assert "frames: kept from the last run" in finished(scan(moved))
    assert not list(moved.rglob(".partial*"))
    np.testing.assert_allclose(poses(moved), unbroken, atol=2e-3)


def test_ctrl_c_ends_the_command_even_as_a_worker_thread_starts(video, tmp_path):
    program = """
import threading
from orbitwin import cli

def interrupted(thread, start=threading.Thread.start):
    start(thread)
    if thread.name.startswith("orbitwin"):
        raise KeyboardInterrupt

threading.Thread.start = interrupted
cli.main()
"""
    command = [sys.executable, "-c", program, "scan", video, "-o", tmp_path]
    assert subprocess.run(command, timeout=120).returncode == 130


def test_a_full_disk_is_named_and_leaves_no_torn_file(scan, tmp_path):
    run = scan(
        tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000,) * 2)
    )
    words = run.communicate()[0]
    assert (run.returncode, "free space" in words, "Traceback" in words) == (2, True, False)
    assert not list(tmp_path.rglob(".partial*"))
    assert "frames: kept from the last run" in finished(scan(tmp_path))
