"""`orbitwin.load`."""

import json
import shutil

import cabinet
import numpy as np
import pytest

import orbitwin


def test_a_result_has_the_joints_cameras_and_masks_that_were_written(cabinet_out):
    result = orbitwin.load(str(cabinet_out))
    assert (result.status, result.error, result.urdf) == ("done", None, cabinet_out / "object.urdf")
    assert [(j.name, j.type, j.parent) for j in result.joints] == [
        ("joint1", "revolute", "base"),
        ("joint2", "prismatic", "base"),
        ("joint3", "revolute", "part1"),
    ]
    for found, true in zip(result.joints, cabinet.JOINTS, strict=True):
        np.testing.assert_allclose([found.axis, found.pivot], [true.axis, true.pivot])
        assert found.values.tolist() == [frame.joints[found.name] for frame in result.frames]
        assert found.values.tolist() == true.values.tolist()
    corners = cabinet.BOXES.reshape(-1, 3)
    for found, true in zip(result.cameras, cabinet.CAMERAS, strict=True):
        np.testing.assert_allclose(found.project(corners)[0], true.project(corners)[0])
    frame = result.frames[2]
    assert (frame.source_index, frame.time, frame.mask) == (6, 0.2, result.masks[2])
    mask = frame.read_mask()
    assert frame.read_image().shape == (*mask.shape, 3)
    column, row = frame.camera.project(cabinet.BOXES[0].mean(0)[None])[0][0].astype(int)
    assert (mask[row, column], mask[0, 0]) == (True, False)
    with pytest.raises(orbitwin.InputError, match="every_frame"):
        frame.read_part_mask()


def test_a_folder_of_format_1_loads(old_out):
    result = orbitwin.load(old_out)
    assert sorted(result.masks) == sorted(old_out.glob("masks/*"))
    assert (len(result.joints), result.model) == (1, old_out / "object.glb")
    assert result.seconds == json.loads((old_out / "report.json").read_text())["seconds"]


def test_a_refused_scan_loads_with_its_cause(tmp_path):
    (tmp_path / "report.json").write_text('{"format": 1, "status": "failed", "error": "Why."}')
    result = orbitwin.load(tmp_path)
    assert (result.status, result.error, result.model, result.frames) == (
        "failed",
        "Why.",
        None,
        [],
    )


@pytest.mark.parametrize("name", ["report.json", "transforms.json"])
@pytest.mark.parametrize("text", ["", "[]", '{"format": 1, "frames": [{}]}'])
def test_a_damaged_folder_is_named(cabinet_out, tmp_path, name, text):
    out = shutil.copytree(cabinet_out, tmp_path / "mine")
    (out / name).write_text(text)
    with pytest.raises(orbitwin.InputError, match="mine"):
        orbitwin.load(out)
