"""A stopped run loses nothing that it, or an earlier run, had finished."""

import json
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import orbitwin
from orbitwin.apps.synthetic import film


@pytest.fixture(scope="module")
def scan(clip):
    def start(out, **options):
        command = [sys.executable, "-m", "orbitwin", "scan", clip, "-o", out, "--until", "cameras"]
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


def contents(out):
    paths = (path.relative_to(out) for path in out.rglob("*") if path.is_file())
    aside = ".orbitwin", "stages", "failed"
    return {path: (out / path).read_bytes() for path in paths if path.parts[0] not in aside}


@pytest.fixture(scope="module")
def unbroken(scan, tmp_path_factory):
    finished(scan(out := tmp_path_factory.mktemp("unbroken")))
    return poses(out)


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_after_a_signal_the_run_goes_on_to_the_same_result(scan, unbroken, old_out, blow):
    model = contents(old_out)
    with scan(old_out) as run:
        next(line for line in run.stdout if line.startswith("cameras:"))
        run.send_signal(blow)
        assert "Traceback" not in run.stdout.read()
    assert run.returncode != 0
    assert contents(old_out) == model
    moved = old_out.rename(old_out.with_name("moved"))
    (moved / "stages/.partial-cloud.npz").write_text("torn")
    assert "frames: kept from the last run" in finished(scan(moved))
    assert not list(moved.rglob(".partial*"))
    np.testing.assert_allclose(poses(moved), unbroken, atol=2e-3)
    assert contents(moved / "previous") == model


def test_ctrl_c_ends_the_command_even_as_a_worker_thread_starts(clip, tmp_path):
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
    command = [sys.executable, "-c", program, "scan", clip, "-o", tmp_path]
    assert subprocess.run(command, timeout=120).returncode == 130


def test_a_full_disk_is_named_and_leaves_the_model_and_no_torn_file(scan, old_out):
    model = contents(old_out)
    run = scan(
        old_out, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000,) * 2)
    )
    words = run.communicate()[0]
    assert (run.returncode, "free space" in words, "Traceback" in words) == (2, True, False)
    assert not list(old_out.rglob(".partial*"))
    assert contents(old_out) == model
    assert "frames: kept from the last run" in finished(scan(old_out))


def test_a_wrong_point_or_input_leaves_the_model(command, clip, robot, old_out, tmp_path):
    model = contents(old_out)
    assert command("scan", clip, "-o", old_out, "--point", "0:9999,5")[0] == 2
    assert contents(old_out) == model
    film.write_video(robot, film.walk_round(4, (96, 72)), tmp_path / "short.mp4")
    assert command("scan", tmp_path / "short.mp4", "-o", old_out)[0] == 3
    assert contents(old_out) == model
    assert "Only 4 frames" in (old_out / "failed/report.html").read_text(encoding="utf-8")


def test_an_edited_image_is_kept_but_never_scanned(clip, tmp_path):
    first = contents(orbitwin.scan(clip, tmp_path, until="frames").out / "images")
    (tmp_path / "images/000000.jpg").write_text("mine")
    orbitwin.scan(clip, tmp_path, until="frames")
    assert contents(tmp_path / "images") == first
    assert (tmp_path / "kept/1/images/000000.jpg").read_text() == "mine"


def test_a_folder_without_stages_is_scanned_into(clip, old_out):
    shutil.rmtree(old_out / "stages")
    model = contents(old_out)
    orbitwin.scan(clip, old_out, until="frames")
    assert contents(old_out / "previous") == model
