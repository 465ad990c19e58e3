"""Child processes that crash or are forked, and kernels that another process compiled."""

import multiprocessing
import os
import shutil
import subprocess
import sys

import pytest

import orbitwin
from orbitwin.motion.sfm.records import read_records
from orbitwin.runtime.threads import WORKERS, in_parallel

CRASHES = {
    "raise ImportError('libgomp.so.1 is missing')": "libgomp.so.1 is missing",
    "import os; os.kill(os.getpid(), 9)": "killed.*memory",
}


@pytest.fixture
def break_pycolmap(tmp_path, monkeypatch):
    def replace(source):
        (tmp_path / "site").mkdir()
        (tmp_path / "site/pycolmap.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), os.pathsep)

    return replace


@pytest.fixture
def malformed_model(tmp_path):
    for name in "cameras", "images", "points3D":
        (tmp_path / f"{name}.bin").write_bytes(bytes([1] + [0] * 7 + [200] * 64))
    return tmp_path


def test_a_malformed_colmap_model_is_the_inputs_fault(malformed_model):
    with pytest.raises(orbitwin.InputError, match="cannot be read"):
        read_records(malformed_model)


@pytest.mark.parametrize("crash", CRASHES)
def test_a_crash_is_named_with_its_cause(break_pycolmap, malformed_model, crash):
    break_pycolmap(crash)
    with pytest.raises(orbitwin.CrashError, match=CRASHES[crash]) as raised:
        read_records(malformed_model)
    assert not isinstance(raised.value, orbitwin.InputError | orbitwin.ScanError)


def test_a_batch_does_not_keep_a_crash_as_a_verdict(break_pycolmap, clip, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    shutil.copy(clip, tmp_path / "in")
    break_pycolmap(next(iter(CRASHES)))
    (crashed,) = orbitwin.batch(tmp_path / "in", tmp_path / "out", until="cameras")
    assert (crashed.status, "libgomp.so.1 is missing" in crashed.message) == ("crashed", True)
    monkeypatch.undo()
    (again,) = orbitwin.batch(tmp_path / "in", tmp_path / "out", until="cameras")
    assert (again.status, again.kept) == ("stopped", False)


PIECE = """
from orbitwin.runtime.threads import inlined
GAIN, OFFSET = 2, 100
@inlined
def scale(x):
    return GAIN * x
"""
KERNEL = """
import piece
from piece import scale
from orbitwin.runtime.threads import kernel
@kernel
def compute(x):
    return scale(x) + piece.OFFSET
print(compute(5), "cached" if compute.stats.cache_hits else "compiled")
"""


def test_a_cached_kernel_follows_edits_in_other_files_and_survives_a_copy(tmp_path):
    def run(folder, piece):
        (folder / "piece.py").write_text(piece)
        command = [sys.executable, "-B", "-c", "import kernel"]
        return subprocess.check_output(command, cwd=folder, text=True).strip()

    (tmp_path / "here").mkdir()
    (tmp_path / "here/kernel.py").write_text(KERNEL)
    assert run(tmp_path / "here", PIECE) == "110 compiled"
    copy = shutil.copytree(tmp_path / "here", tmp_path / "there", copy_function=shutil.copyfile)
    assert run(copy, PIECE + "UNUSED = 1") == "110 cached"
    assert run(copy, PIECE.replace("2, 100", "3, 100")) == "115 compiled"
    assert run(copy, PIECE.replace("2, 100", "2, 200")) == "210 compiled"
    assert run(copy, PIECE.replace("GAIN * x", "GAIN + x")) == "107 compiled"


def test_a_kernel_runs_where_no_folder_can_hold_its_cache(tmp_path):
    (tmp_path / "piece.py").write_text(PIECE)
    (tmp_path / "kernel.py").write_text(KERNEL)
    (blocked := tmp_path / "__pycache__").touch()  # permissions would not stop root
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    command = [sys.executable, "-B", "-c", "import kernel"]
    said = subprocess.check_output(command, cwd=tmp_path, env=os.environ | homes, text=True)
    assert said.strip() == "110 compiled"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_to_work_on():
    list(in_parallel(abs, range(100 * WORKERS)))
    work = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(sum(in_parallel(abs, [-3, 4]))), daemon=True
    )
    work.start()
    work.join(60)
    assert work.exitcode == 7
