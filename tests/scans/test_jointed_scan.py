"""One whole scan of a chest whose lid opens, read back by MuJoCo."""

import json
import shutil

import mujoco
import numpy as np
import pytest
import trimesh

import orbitwin
from orbitwin.apps.synthetic import film


@pytest.fixture(scope="module")
def frames(chest_out):
    return json.loads((chest_out / "transforms.json").read_text())["frames"]


@pytest.fixture(scope="module")
def truth_from_object(chest_out, chest, truth_from):
    return truth_from(chest_out, chest[1])


def parts_in_mujoco(out, file, value):
    model = mujoco.MjModel.from_xml_path(str(out / file))
    data = mujoco.MjData(model)
    data.joint("joint1").qpos = value
    mujoco.mj_forward(model, data)
    return [
        trimesh.load(out / f"meshes/{name}.obj").vertices @ data.body(name).xmat.reshape(3, 3).T
        + data.body(name).xpos
        for name in ("base", "part1")
    ]


def test_the_hinge_is_the_true_one(chest_out, chest, frames, truth_from_object):
    (joint,), true = (
        json.loads((chest_out / "report.json").read_text())["joints"],
        chest[0].joints[0],
    )
    assert (joint["type"], joint["parent"]) == ("revolute", "base")
    assert trimesh.unitize(truth_from_object[:3, :3] @ joint["axis"]) @ true.axis > np.cos(
        np.radians(0.5)
    )
    pivot = trimesh.transform_points([joint["pivot"]], truth_from_object)[0]
    assert np.linalg.norm(np.cross(pivot - true.pivot, true.axis)) < 0.01
    errors = [frame["joints"]["joint1"] - true.values[frame["source_index"]] for frame in frames]
    assert np.degrees(np.std(errors)) < 2
    assert np.degrees(joint["limits"][0] - np.mean(errors)) == pytest.approx(0, abs=4)
    assert joint["limits"][1] == joint["range"][1]


@pytest.mark.parametrize("file", ["object.urdf", "object.xml"])
def test_mujoco_puts_the_lid_where_it_was_filmed(chest_out, chest, frames, truth_from_object, file):
    for frame in frames[::9]:
        lid = parts_in_mujoco(chest_out, file, frame["joints"]["joint1"])[1]
        undo = np.linalg.inv(chest[0].joints[0].parent_from_child()[frame["source_index"]])
        closed = trimesh.transform_points(lid, undo @ truth_from_object)
        assert np.median(np.abs(chest[0].shapes[-1].distance(closed))) < 0.01


def test_size_and_mass_are_in_metres_and_kilograms(chest_out):
    assert np.ptp(
        np.vstack(parts_in_mujoco(chest_out, "object.urdf", 0)), axis=0
    ).max() == pytest.approx(0.3)
    lid = mujoco.MjModel.from_xml_path(str(chest_out / "object.urdf")).body("part1")
    sides = np.array([0.78, 0.55, 0.07]) * 0.3 / 0.78
    assert lid.mass[0] == pytest.approx(700 * 0.007 * 2 * sides @ np.roll(sides, 1), rel=0.25)
    assert lid.inertia.max() == pytest.approx(lid.mass[0] * (sides[:2] ** 2).sum() / 12, rel=0.15)


def test_the_chest_settles_on_a_plane_and_its_cavity_is_open(chest_out, truth_from_object):
    spec = mujoco.MjSpec.from_file(str(chest_out / "object.xml"))
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[5, 5, 1])
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 1500)
    assert np.abs(data.qvel).max() < 0.05
    assert np.linalg.norm(data.qpos[:3]) < 0.01
    middle = trimesh.transform_points([[0, 0, 0.33]], np.linalg.inv(truth_from_object))[0]
    for path in chest_out.glob("meshes/base_collision*.obj"):
        piece = trimesh.load(path, force="mesh")
        assert ((middle - piece.triangles_center) * piece.face_normals).sum(1).max() > 0


def test_the_lid_sweeps_without_sinking_into_the_base(chest_out):
    # The MJCF excludes these contacts.
    model = mujoco.MjModel.from_xml_path(str(chest_out / "object.urdf"))
    data = mujoco.MjData(model)

    def penetration(value):
        data.joint("joint1").qpos = value
        mujoco.mj_forward(model, data)
        return -data.contact.dist.min(initial=0)

    assert max(map(penetration, np.linspace(*model.joint("joint1").range, 50))) == 0
    assert penetration(-0.3) > 0.01


def test_every_frame_is_as_exact_as_the_key_frames(chest_out, chest, tmp_path):
    (video,), out = chest_out.parent.glob("*.mp4"), shutil.copytree(chest_out, tmp_path / "out")
    result = orbitwin.scan(video, out, quality="preview", size=0.3, every_frame=True)
    assert [frame.source_index for frame in result.frames] == list(range(len(chest[1])))
    assert result.model.read_bytes() == (chest_out / "object.glb").read_bytes()
    assert np.degrees(np.std(result.joints[0].values - chest[0].joints[0].values)) < 2
    overlaps = {True: [], False: []}
    for k, frame in list(enumerate(result.frames))[::5]:
        true, parts = film.shoot(chest[0], chest[1][k], k).mask, frame.read_part_mask()
        assert np.unique(parts).tolist() == [0, 1, 2]
        overlaps[frame.is_key].append((true & frame.read_mask()).sum() / (true | (parts > 0)).sum())
    assert np.mean(overlaps[False]) > np.mean(overlaps[True]) - 0.01
