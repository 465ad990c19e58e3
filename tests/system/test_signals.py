"""A signal at every step of publishing."""

import itertools
import os
import shutil
import signal
import sys

import pytest
from fake_scan import JOINTED, results, run

from orbitwin.io.folder import ScanFolder


def signalled_run(out, step, blow):
    """Whether the run got as far as its `step`th change of the disk, where the signal comes."""
    changes = {"open", "os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir"}
    if (child := os.fork()) == 0:
        count = itertools.count()
        sys.addaudithook(
            lambda event, _: event in changes and next(count) == step and signal.raise_signal(blow)
        )
        try:
            run(out, "third")
        finally:
            os._exit(next(count) > step)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_at_any_step_leaves_a_whole_model(tmp_path, blow):
    run(out := tmp_path / "out", "first")
    (out / "object.glb").write_text("edited")
    run(out, "second", names=JOINTED)
    second = results(out)
    run(shutil.copytree(out, tmp_path / "unbroken"), "third")
    third = results(tmp_path / "unbroken")
    for step in itertools.count():
        copy = shutil.copytree(out, tmp_path / str(step))
        if not signalled_run(copy, step, blow):
            break
        assert second in (results(copy), results(copy / "previous"))
        if blow == signal.SIGKILL:
            assert results(copy) in (second, third) or not (copy / "report.json").exists()
            ScanFolder.opened(copy)
        assert results(copy) in (second, third)
        run(copy, "fourth")
        assert results(copy / "previous") in (second, third)
        assert [path.read_text() for path in copy.glob("kept/*/object.glb")] == ["edited"]
    assert step > 50
