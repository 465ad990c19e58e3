"""One whole scan of a chest whose lid opens, read back by MuJoCo and by the glTF rules."""

import json
import shutil

import mujoco
import numpy as np
import pygltflib
import pytest
import trimesh
from scipy.spatial.transform import Rotation

import orbitwin
from orbitwin.synthetic import film, scenes

FRAMES = 120
CHEST, WALK = scenes.chest_on_table(FRAMES), film.walk_round(FRAMES, (512, 384))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chest")
    film.write_video(CHEST, WALK, folder / "chest.mp4")
    orbitwin.scan(folder / "chest.mp4", folder / "first", quality="preview")
    return shutil.move(folder / "first", folder / "moved")


@pytest.fixture(scope="module")
def frames(out):
    return json.loads((out / "transforms.json").read_text())["frames"]


@pytest.fixture(scope="module")
def truth_from_object(frames):
    found = np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3]
    true = np.array([WALK[frame["source_index"]].position for frame in frames])
    return trimesh.registration.procrustes(found, true, reflection=False)[0]


def lid_in_mujoco(out, file, value):
    model = mujoco.MjModel.from_xml_path(str(out / file))
    data = mujoco.MjData(model)
    data.joint("joint1").qpos = value
    mujoco.mj_forward(model, data)
    lid, body = trimesh.load(out / "meshes/part1.obj", force="mesh"), data.body("part1")
    return lid.vertices @ body.xmat.reshape(3, 3).T + body.xpos


def test_the_hinge_is_the_true_one(out, frames, truth_from_object):
    (joint,), true = json.loads((out / "report.json").read_text())["joints"], CHEST.joints[0]
    assert (joint["type"], joint["parent"]) == ("revolute", "base")
    assert trimesh.unitize(truth_from_object[:3, :3] @ joint["axis"]) @ true.axis > np.cos(
        np.radians(1)
    )
    pivot = trimesh.transform_points([joint["pivot"]], truth_from_object)[0]
    assert np.linalg.norm(np.cross(pivot - true.pivot, true.axis)) < 0.015
    errors = [frame["joints"]["joint1"] - true.values[frame["source_index"]] for frame in frames]
    assert np.degrees(np.std(errors)) < 2


@pytest.mark.parametrize("file", ["object.urdf", "object.xml"])
def test_mujoco_puts_the_lid_where_it_was_filmed(out, frames, truth_from_object, file):
    for frame in frames[::9]:
        lid = trimesh.transform_points(
            lid_in_mujoco(out, file, frame["joints"]["joint1"]), truth_from_object
        )
        closed = trimesh.transform_points(
            lid, np.linalg.inv(CHEST.joints[0].parent_from_child()[frame["source_index"]])
        )
        assert np.median(np.abs(CHEST.shapes[-1].distance(closed))) < 0.01


def test_the_chest_settles_on_a_plane_and_its_cavity_is_open(out, truth_from_object):
    spec = mujoco.MjSpec.from_file(str(out / "object.xml"))
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[5, 5, 1])
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 1500)
    assert np.abs(data.qvel).max() < 0.05
    assert np.linalg.norm(data.qpos[:3]) < 0.05
    middle = trimesh.transform_points([[0, 0, 0.33]], np.linalg.inv(truth_from_object))[0]
    for path in out.glob("meshes/base_collision*.obj"):
        piece = trimesh.load(path, force="mesh")
        assert ((middle - piece.triangles_center) * piece.face_normals).sum(1).max() > 0


def test_the_animated_glb_moves_as_the_urdf_does(out, frames):
    gltf = pygltflib.GLTF2.load(out / "object.glb")

    def read(index, kind=np.float32):
        accessor = gltf.accessors[index]
        view = gltf.bufferViews[accessor.bufferView]
        return np.frombuffer(
            gltf.binary_blob()[view.byteOffset :][: view.byteLength], kind
        ).reshape(accessor.count, -1)

    attributes, sampler = gltf.meshes[0].primitives[0].attributes, gltf.animations[0].samplers[0]
    lid = read(attributes.POSITION)[read(attributes.JOINTS_0, np.uint8)[:, 0] == 1]
    unbind = read(gltf.skins[0].inverseBindMatrices)[1].reshape(4, 4).T
    bone = gltf.nodes[gltf.skins[0].joints[1]]
    np.testing.assert_allclose(
        read(sampler.input)[:, 0], [frame["time"] for frame in frames], atol=1e-5
    )
    for frame, turn in list(zip(frames, read(sampler.output), strict=True))[::9]:
        x, y, z = (
            Rotation.from_quat(turn).apply(trimesh.transform_points(lid, unbind)) + bone.translation
        ).T
        simulated = lid_in_mujoco(out, "object.urdf", frame["joints"]["joint1"])
        played = np.column_stack([x, -z, y])
        np.testing.assert_allclose(
            [played.min(0), played.max(0)], [simulated.min(0), simulated.max(0)], atol=1e-4
        )
