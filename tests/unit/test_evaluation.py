"""Cases whose answers are known in closed form."""

import shutil

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import orbitwin
from orbitwin.apps.evaluation import measures, robots
from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.transforms import compose

URDF = """<robot name="r">
<joint name="mount" type="fixed"><parent link="world"/><child link="a"/>
  <origin xyz="1 0 0" rpy="0 0 1.5707963267949"/></joint>
<joint name="rail" type="prismatic"><parent link="a"/><child link="b"/></joint>
<joint name="lid" type="continuous"><parent link="b"/><child link="c"/>
  <origin xyz="0 0 2"/><axis xyz="0 -2 0"/></joint>
</robot>"""


def test_two_balls_are_their_difference_in_radius_apart():
    scores = measures.shape_scores(*(trimesh.creation.icosphere(5, radius) for radius in (1.06, 1)))
    assert [scores[k] for k in ("accuracy", "completeness", "chamfer")] == pytest.approx(
        [0.06] * 3, rel=0.01
    )
    assert scores["chamfer_sum"] == pytest.approx(0.12, rel=0.01)
    assert scores["chamfer_percent"] == pytest.approx(6 / np.sqrt(12), rel=0.01)
    assert [scores[f"f@{k}"] for k in ("1%diagonal", "2%diagonal", "2%side", "5%side")] == [
        0,
        1,
        0,
        1,
    ]


def test_half_of_an_object_has_an_f_score_of_two_thirds():
    one = trimesh.creation.box()
    scores = measures.shape_scores(one, one + one.copy().apply_translation([3, 0, 0]))
    assert scores["f@1%diagonal"] == pytest.approx(2 / 3, abs=0.005)
    assert scores["completeness"] == pytest.approx(2.5 / 2, rel=0.01)


def test_mask_and_boundary_iou_of_shifted_squares():
    a, b = np.zeros((2, 300, 400), bool)  # the band is 10 pixels
    a[100:200, 100:200], b[100:200, 120:220] = True, True
    assert measures.mask_iou(a, b) == pytest.approx(80 / 120)
    assert measures.boundary_iou(a, b) == pytest.approx(1600 / (2 * 3600 - 1600))


def test_box_iou_in_any_frame(rng):
    frame = compose(3 * Rotation.random(rng=rng).as_matrix(), rng.normal(size=3))
    turned, shifted = (
        compose(Rotation.from_euler("z", 45, degrees=True).as_matrix(), np.zeros(3)),
        compose(np.eye(3), [0.5, 0, 0]),
    )
    cube, *others = (
        measures.OrientedBox(frame @ pose, np.ones(3))
        for pose in (np.eye(4), turned, shifted, shifted @ shifted @ shifted)
    )
    assert [cube.iou(other) for other in others] == pytest.approx([0.5**0.5, 1 / 3, 0], abs=1e-5)


def test_the_true_box_follows_the_surface_and_not_its_triangles(rng):
    pose = compose(Rotation.random(rng=rng).as_matrix(), rng.normal(size=3))
    mesh = (
        trimesh.creation.box([3, 1, 2])
        .subdivide([0, 1])
        .subdivide([0, 12, 13])
        .apply_transform(pose)
    )
    box = measures.OrientedBox.around(mesh, pose[:3, 2])
    assert box.iou(measures.OrientedBox(pose, np.array([3, 1, 2]))) == pytest.approx(1)


def test_joint_errors_in_a_chain(tmp_path):
    (tmp_path / "a.urdf").write_text(URDF)
    true = robots.read_urdf(tmp_path / "a.urdf", [{"rail": 0.5, "lid": 0}, {"lid": 1}])
    axis = -np.array([np.cos(np.radians(3)), 0, np.sin(np.radians(3))])
    found = robots.Line("ours", Joint(True, axis, np.array([7, 0.8, 2.4]), np.array([5, 3.8])))
    scores = robots.joint_scores([found], true, 10)
    assert (scores["joints_true"], scores["joints_found"]) == (2, 1)
    assert scores["joints"] == [
        {
            "true": "lid",
            "found": "ours",
            "type": "revolute",
            "type_right": True,
            "axis_deg": pytest.approx(3),
            "pivot": pytest.approx(0.5),
            "motion_rmse": pytest.approx(np.degrees(0.1)),
        }
    ]


def test_a_scan_agrees_with_its_own_files(cabinet_out):
    own = {
        "urdf": "object.urdf",
        "cameras": "transforms.json",
        "box": "report.json",
        "masks": "masks",
        "mesh": "object.glb",
    }
    (row,) = orbitwin.evaluate(
        cabinet_out, **{kind: cabinet_out / name for kind, name in own.items()}
    )["scans"]
    assert [row[key] for key in ("box_iou", "mask_iou", "f@1%diagonal")] == pytest.approx(
        [1] * 3, abs=1e-3
    )
    assert [joint["type"] for joint in row["joints"]] == ["revolute", "prismatic", "revolute"]
    for joint in row["joints"]:
        assert joint["true"] == joint["found"]
        assert max(joint["axis_deg"], joint.get("pivot", 0), joint["motion_rmse"]) < 1e-5


def test_broken_and_stray_folders_do_not_stop_the_others(cabinet_out, tmp_path, command):
    scans = tmp_path / "scans"
    for name in "good", "no_truth":
        shutil.copytree(cabinet_out, scans / name)
    (scans / "crashed/.orbitwin").mkdir(parents=True)
    (scans / "crashed/.orbitwin/orbitwin.lock").touch()
    (scans / "notes.txt").touch()
    shutil.copy(cabinet_out / "report.json", tmp_path / "good.json")
    scores = orbitwin.evaluate(iter(sorted(scans.iterdir())), box=tmp_path / "{name}.json")
    assert [(row["status"], "error" in row) for row in scores["scans"]] == [
        ("unfinished", True),
        ("done", False),
        ("done", True),
        ("no scan", True),
    ]
    assert scores["summary"] == pytest.approx({"box_iou": 1, "ap@0.5": 0.5, "ap@0.7": 0.5})
    status, words = command("evaluate", scans / "no_truth", "--box", tmp_path / "{name}.json")
    assert (status, "no_truth.json does not exist" in words) == (2, True)
