"""A finished scan, corrected in the viewer and scanned again from there."""

import json
import shutil

import numpy as np
import pytest
import trimesh

from orbitwin.apps.view import serving
from orbitwin.capture.choices import Crop, Length
from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import scale_of, transform_points, unit
from orbitwin.io.folder import ScanFolder


def test_up_a_crop_box_and_a_length_hold_in_the_next_scan(robot_scan, walk, truth_from, tmp_path):
    out = shutil.copytree(robot_scan.out, tmp_path / "moved")
    object_from_truth = np.linalg.inv(truth_from(out, walk))
    box = Box(np.array([-1, -1, 0.35]), np.array([1, 1, 0.6]))  # of the truth: body and arms
    with serving(out, 8080) as viewer:
        viewer.panel._change(
            up=-object_from_truth[:3, 2],
            crop=Crop(object_from_truth, box),
            length=Length(transform_points(object_from_truth, np.eye(3)[1:] * [1, 0, 1]), 0.2),
        )
        viewer.panel._scan_again()
        while viewer._rescan.is_running:
            viewer.tick()
        assert viewer._rescan.last_line == "Done."
        np.testing.assert_allclose(viewer.panel.choices.up, [0, 0, 1], atol=1e-6)

    scan, truth_from_object = ScanFolder.opened(out), truth_from(out, walk)
    assert scale_of(truth_from_object) == pytest.approx(1 / 0.2)
    np.testing.assert_allclose(unit(truth_from_object[:3, 2]), [0, 0, -1], atol=1e-6)
    heights = transform_points(truth_from_object, scan.mesh.vertices)[:, 2]
    np.testing.assert_allclose([heights.min(), heights.max()], [0.35, 0.6], atol=0.005)
    assert scan.mesh.bounds[0, 2] == pytest.approx(0, abs=1e-7)
    assert trimesh.Trimesh(scan.mesh.vertices, scan.mesh.faces).is_volume
    report = json.loads(text := (out / "report.json").read_text())
    assert (report["scale"], report["size"]["source"]) == ("metres", "length")
    assert (report["options"]["quality"], report["seconds"]["surface"]) == ("preview", 0)
    assert "/" not in text
