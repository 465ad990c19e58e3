"""A hinge, a slider and a chain, as MuJoCo and three.js read them from the model's files."""

import json
import subprocess
from pathlib import Path

import cabinet
import mujoco
import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

PLAYER = Path(__file__).parents[1] / "gltf"


def assert_posed(vertices, parts, view):
    """The vertices are those of the parts' boxes, where the joints put them in that view."""
    mesh = cabinet.build_model().mesh
    true = [
        trimesh.transform_points(mesh.vertices[mesh.parts == part], cabinet.true_pose(part, view))
        for part in parts
    ]
    for these, those in (vertices, np.vstack(true)), (np.vstack(true), vertices):
        assert KDTree(these).query(those)[0].max() < 1e-5


@pytest.fixture(params=["object.urdf", "object.xml"])
def robot_model(cabinet_out, request):
    return mujoco.MjModel.from_xml_path(str(cabinet_out / request.param))


def test_mujoco_puts_every_part_where_it_was_filmed(cabinet_out, robot_model):
    data = mujoco.MjData(robot_model)
    for view, frame in enumerate(
        json.loads((cabinet_out / "transforms.json").read_text())["frames"]
    ):
        for name, value in frame["joints"].items():
            data.joint(name).qpos = value
        mujoco.mj_forward(robot_model, data)
        for part, name in enumerate(cabinet.NAMES):
            local, body = trimesh.load(cabinet_out / f"meshes/{name}.obj").vertices, data.body(name)
            assert_posed(local @ body.xmat.reshape(3, 3).T + body.xpos, [part], view)


def test_limits_masses_and_inertias_are_those_of_the_boxes(robot_model):
    for number, joint in enumerate(cabinet.JOINTS, 1):
        assert robot_model.joint(f"joint{number}").range[1] == pytest.approx(joint.values.max())
    # The lid and the drawer were filmed from 1 cm short of the base.
    assert robot_model.joint("joint1").range[0] == pytest.approx(-0.01 / 0.5, abs=0.011)
    assert robot_model.joint("joint2").range[0] == pytest.approx(-0.01 / 0.6, abs=0.009)
    for name, sides in zip(cabinet.NAMES, np.ptp(cabinet.BOXES, axis=1), strict=True):
        body, mass = robot_model.body(name), 700 * 0.007 * 2 * sides @ np.roll(sides, 1)
        assert body.mass[0] == pytest.approx(mass, rel=1e-5)
        moments = mass * (sides @ sides - sides**2) / 12
        assert sorted(body.inertia) == pytest.approx(sorted(moments), rel=1e-5)


@pytest.mark.skipif(not (PLAYER / "node_modules").exists(), reason="run npm install in tests/gltf")
def test_the_glb_is_valid_and_three_js_plays_it_as_filmed(cabinet_out):
    times = [str(frame.time) for frame in cabinet.FRAMES[:-1]]
    command = ["node", PLAYER / "play.js", cabinet_out / "object.glb", *times]
    played = json.loads(subprocess.check_output(command))
    assert (played["problems"], len(played["poses"])) == ([], 7)
    for view, (x, y, z) in enumerate(np.transpose(played["poses"], (0, 2, 1))):
        assert_posed(np.column_stack([x, -z, y]), range(4), view)
