"""A finished model outlives whatever a later run does."""

import hashlib
import inspect
import json
from importlib.metadata import version

import pytest
from fake_scan import JOINTED, MODEL, results, run
from PIL import Image

import orbitwin
from orbitwin.io.folder import ScanFolder
from orbitwin.runtime import publishing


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


def test_a_folder_of_format_1_is_exported_and_evaluated(old_out):
    for kind in "obj", "ply", "stl", "usdz", "colmap":
        assert orbitwin.convert(old_out, kind).exists()
    truth = {"mesh": old_out / "exports/ply/object.ply", "urdf": old_out / "object.urdf"}
    (row,) = orbitwin.evaluate(old_out, masks=old_out / "masks", **truth)["scans"]
    assert [row["f@1%diagonal"], row["mask_iou"]] == pytest.approx([1, 1], abs=1e-3)
    assert row["joints"][0]["axis_deg"] < 1e-3


def test_a_model_of_format_1_is_never_deleted_for_it_has_no_checksums(old_out, clip):
    model = results(old_out)
    orbitwin.scan(clip, old_out, until="frames")
    assert results(old_out / "previous") == model
    for word in "ab":
        run(old_out, word)
    assert results(old_out / "kept/1") == model


def test_the_report_gives_the_version_and_the_options_but_no_path(tmp_path, clip, command):
    (tmp_path / "masks").mkdir()
    Image.new("L", (240, 180), 255).save(tmp_path / "masks/0.png")
    words = "--until frames --parts 1 --point 0:5,6.5 --up -y --size 2 --masks"
    assert command("scan", clip, "-o", tmp_path / "out", *words.split(), tmp_path / "masks")[0] == 0
    report = json.loads(text := (tmp_path / "out/report.json").read_text())
    given = {"until": "frames", "parts": 1, "points": ["0:5,6.5"], "up": [0, -1, 0], "size": 2}
    assert (given | {"masks": True, "quality": "standard"}).items() <= report["options"].items()
    keywords = set(inspect.signature(orbitwin.scan).parameters) - {"input", "out", "show_progress"}
    assert set(report["options"]) == keywords
    assert (report["version"], "/" in text) == (version("orbitwin"), False)


def test_a_newer_format_is_refused_and_left_alone(out, clip):
    (out / "report.json").write_text('{"format": 2}')
    before = results(out)
    for act in lambda: orbitwin.scan(clip, out), lambda: orbitwin.convert(out, "obj"):
        with pytest.raises(orbitwin.InputError, match="later orbitwin"):
            act()
    assert results(out) == before


def test_a_scan_may_read_its_last_results_and_keeps_key_frames_that_were_its_input(out):
    for _ in range(2):
        with publishing.claimed(out, out / "images", out / "masks", out / "transforms.json"):
            pass
    for word in "abc":
        run(out, word)
    kept = {path.relative_to(out).as_posix(): path.read_text() for path in out.glob("kept/*/*/*")}
    assert kept == {"kept/1/images/000001.jpg": "first", "kept/1/images/000002.jpg": "first"}
    with (
        pytest.raises(orbitwin.InputError, match="inside"),
        publishing.claimed(out, out / "stages"),
    ):
        pass
