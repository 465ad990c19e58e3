"""Child processes that crash, and kernels that another process compiled."""

import os
import shutil
import subprocess
import sys

import pytest

import orbitwin
from orbitwin.motion.sfm.records import read_records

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
