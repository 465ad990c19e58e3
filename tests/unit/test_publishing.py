"""A finished model outlives whatever a later run does. The stages here only write a few files."""

import hashlib
import itertools
import json
import os
import shutil
import signal
import sys

import pytest

import orbitwin
from orbitwin.io.folder import ScanFolder
from orbitwin.runtime import publishing

MODEL = "object.glb", "transforms.json", "masks/000001.png", "images/000001.jpg"
JOINTED = *MODEL, "object.urdf", "meshes/base.obj", "images/000002.jpg"


def run(out, word, status="done", names=MODEL):
    with publishing.claimed(out):
        staging = publishing.prepare_staging(out)
        shutil.rmtree(staging / "images")
        for name in names:
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(word)
        with publishing.publishing(out, status == "failed"):
            report = {"format": 1, "status": status, "seconds": word, "peak_memory_mb": 0}
            (staging / "report.json").write_text(json.dumps(report))


def results(out):
    aside = {".orbitwin", "stages", "previous", "failed", "kept"}
    paths = (path.relative_to(out) for path in out.rglob("*") if path.is_file())
    return {p.as_posix(): (out / p).read_bytes() for p in paths if p.parts[0] not in aside}


@pytest.fixture
def out(tmp_path):
    run(tmp_path / "out", "first", names=JOINTED)
    return tmp_path / "out"


def test_a_success_moves_the_model_whole_to_previous(out):
    first = results(out)
    run(out, "second")
    assert results(out / "previous") == first
    assert ScanFolder.opened(out / "previous").report["seconds"] == "first"
    assert set(results(out)) == {*MODEL, "report.json", "SHA256SUMS"}
    assert not (out / "meshes").exists()
    for line in (out / "SHA256SUMS").read_text().splitlines():
        digest, name = line.split()
        assert hashlib.sha256((out / name).read_bytes()).hexdigest() == digest


def test_only_another_finished_model_takes_the_place_in_previous(out):
    first = results(out)
    for status in "stopped after discover", "failed", "stopped after frames":
        run(out, status, status, MODEL[-1:])
        assert publishing.read_report(out)["status"] == status
    run(out, "second", "partial")
    assert results(out / "previous") == first
    run(out, "third")
    assert (out / "previous/object.glb").read_text() == "second"
    assert not (out / "kept").exists()


def test_a_failure_leaves_the_model_and_reports_beside_it(out):
    first = results(out)
    for word in "wrong", "wrong again":
        run(out, word, "failed")
    assert results(out) == first
    assert set(results(out / "failed")) == {"images/000001.jpg", "report.json", "SHA256SUMS"}
    assert not (out / "previous").exists()
    run(out, "second")
    assert not (out / "failed").exists()
    assert not (out / "kept").exists()


@pytest.mark.parametrize("runs_before", [0, 1])
@pytest.mark.parametrize("name", [*MODEL, "report.json", "masks/000009.png"])
def test_a_changed_file_is_never_deleted(out, name, runs_before):
    for _ in range(runs_before):
        run(out, "second")
    (out / ("previous" * runs_before) / name).write_text("mine")
    for word in "abc":
        run(out, word)
    assert [path.name for path in (out / "kept").iterdir()] == ["1"]
    assert (out / "kept/1" / name).read_text() == "mine"


def test_other_files_stay_where_they_are(out):
    mine = "notes.txt", "masks/mine.png", "meshes/handle.obj", "exports/obj/object.obj"
    for name in mine:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("mine")
    for word in "abc":
        run(out, word)
    assert [(out / name).read_text() for name in mine] == ["mine"] * 4


def test_checksums_cannot_name_files_outside_the_folder(out):
    (out.parent / "other.txt").write_text("mine")
    with (out / "SHA256SUMS").open("a") as file:
        print(hashlib.sha256(b"mine").hexdigest(), " ../other.txt", file=file)
    run(out, "second")
    assert (out.parent / "other.txt").read_text() == "mine"


def test_without_hard_links_files_are_copied(out, monkeypatch):
    def refuse(*_):
        raise PermissionError

    first = results(out)
    monkeypatch.setattr("pathlib.Path.hardlink_to", refuse)
    run(out, "second")
    assert (results(out / "previous"), (out / "object.glb").read_text()) == (first, "second")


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
def test_a_signal_at_any_step_leaves_a_whole_model(out, tmp_path, blow):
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


def test_a_newer_format_is_refused_and_left_alone(out, clip):
    (out / "report.json").write_text('{"format": 2}')
    before = results(out)
    for act in lambda: orbitwin.scan(clip, out), lambda: orbitwin.convert(out, "obj"):
        with pytest.raises(orbitwin.InputError, match="later orbitwin"):
            act()
    assert results(out) == before
