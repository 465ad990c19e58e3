"""Exported models, run in MuJoCo and PyBullet."""

import shutil
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import trimesh
from manifold3d import Manifold
from PIL import Image

import orbitwin
from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.triangles import Triangles
from orbitwin.io import mjcf, urdf
from orbitwin.io.asset import Asset
from orbitwin.io.links import RobotOptions
from orbitwin.io.robot import write_meshes
from orbitwin.mesh.clearance import clear_pieces
from orbitwin.mesh.limits import find_limits

X, Y, Z = np.eye(3)


def box(low, high):
    return Manifold.cube(np.subtract(high, low)).translate(low)


def triangles(solid):
    mesh = solid.to_mesh()
    return Triangles(np.array(mesh.vert_properties, float), np.array(mesh.tri_verts, int))


CARCASS = box([-0.3, 0, 0], [0.3, 0.4, 0.6]) - box([-0.28, -1, 0.02], [0.28, 0.38, 0.58])
DOOR = box([-0.3, -0.02, 0], [0.3, 0, 0.403])
DOOR_HINGE = Joint(True, -Z, np.array([-0.3, -0.02, 0]), np.array([0, 1.5]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A cupboard as a scan gives it: the door scrapes the floor, the drawer overlaps the door and
    the carcass by 3 mm, and the lid sinks into the top."""
    solids = (
        CARCASS,
        DOOR,
        box([-0.283, -0.02, 0.4], [0.283, 0.3, 0.583]),
        box([-0.3, 0, 0.597], [0.3, 0.4, 0.62]),
    )
    joints = [
        DOOR_HINGE,
        Joint(False, -Y, np.array([0, 0, 0.5]), np.array([0, 0.2])),
        Joint(True, -X, np.array([0, 0.4, 0.6]), np.array([0, 1.4])),
    ]
    parts = [trimesh.Trimesh(**vars(triangles(solid)), process=False) for solid in solids]
    mesh = trimesh.util.concatenate(parts)
    owners = np.repeat(range(4), [len(part.vertices) for part in parts])
    maps, uv = {"texture": Image.new("RGB", (4, 4))}, mesh.vertices[:, :2]
    asset = Asset(mesh.vertices, mesh.vertex_normals, uv, owners, mesh.faces, maps, joints)
    robot = write_meshes(asset, folder := tmp_path_factory.mktemp("cupboard"), RobotOptions())
    mjcf.write_mjcf(robot, folder)
    mjcf.write_scene(robot, folder)
    urdf.write_urdf(replace(robot, options=RobotOptions(fixed_base=True)), folder)
    return folder


@pytest.mark.parametrize("file", ["scene.xml", "object.urdf"])
def test_in_mujoco_a_part_stays_where_it_is_left_and_moves_when_pushed(folder, file):
    model = mujoco.MjModel.from_xml_path(str(folder / file))
    joints = [model.joint(f"joint{k}") for k in (1, 2, 3)]

    def run(joint, share, push):
        data = mujoco.MjData(model)
        data.joint(joint.name).qpos = share * joint.range[1]
        data.joint(joint.name).qfrc_applied = push
        mujoco.mj_step(model, data, 1000)
        assert np.linalg.norm(data.body("base").xpos) < 0.005 or push
        return [data.joint(other.name).qpos[0] / other.range[1] for other in joints]

    for joint, alone, push in zip(joints, np.eye(3), (4, 20, 20), strict=True):
        assert run(joint, 0, 0) == pytest.approx([0, 0, 0], abs=0.002)
        assert run(joint, 0.5, 0) == pytest.approx(0.5 * alone, abs=0.002)
        assert run(joint, 0, push) == pytest.approx(alone, abs=0.05)


def test_a_lid_slammed_on_a_fixed_base_opens_again(cabinet_out):
    spec = mujoco.MjSpec.from_file(str(cabinet_out / "object.xml"))
    spec.delete(spec.joint("root"))
    model = spec.compile()
    data, lid = mujoco.MjData(model), model.joint("joint1")
    for torque, limit in (300, 1), (-300, 0), (100, 1):
        data.joint("joint1").qfrc_applied = torque
        mujoco.mj_step(model, data, 500)
        assert data.joint("joint1").qpos[0] == pytest.approx(lid.range[limit], abs=0.01)


def test_in_pybullet_no_part_jams_even_with_every_contact_on(folder):
    bullet = pytest.importorskip("pybullet")
    bullet.connect(bullet.DIRECT)
    bullet.setGravity(0, 0, -9.81)
    flags = bullet.URDF_USE_SELF_COLLISION | bullet.URDF_USE_SELF_COLLISION_INCLUDE_PARENT
    body, joints = bullet.loadURDF(str(folder / "object.urdf"), flags=flags), [1, 2, 3]
    friction, upper = np.transpose([bullet.getJointInfo(body, k)[7:10:2] for k in joints])
    for pushed in np.zeros(3), *np.eye(3):
        for joint in joints:
            bullet.resetJointState(body, joint, 0)
        drive = {"targetVelocities": 2 * pushed * upper, "forces": friction}
        bullet.setJointMotorControlArray(body, joints, bullet.VELOCITY_CONTROL, **drive)
        for _ in range(480):
            bullet.stepSimulation()
        values = [state[0] for state in bullet.getJointStates(body, joints)]
        assert values / upper == pytest.approx(pushed, abs=0.02)
    bullet.disconnect()


def test_a_cube_falls_into_a_rigid_cup_beside_a_named_cabinet_with_servos(cabinet_out, tmp_path):
    out = shutil.copytree(cabinet_out, tmp_path / "out")
    options = {"name": "b", "mass": 3, "fixed_base": True, "actuators": True}
    orbitwin.convert(out, "mjcf", tmp_path / "b", **options)
    cup = box([1, 0, 0], [1.2, 0.2, 0.2]) - box([1.02, 0.02, 0.02], [1.18, 0.18, 1])
    trimesh.Trimesh(**vars(triangles(cup.rotate([-90, 0, 0])))).export(out / "object.glb")
    orbitwin.convert(out, "mjcf", tmp_path / "a", name="a")
    (tmp_path / "both.xml").write_text(
        '<mujoco><include file="a/object.xml"/><include file="b/object.xml"/><worldbody>'
        '<geom type="plane" size="2 2 1" pos="0 0 -.001"/><body name="cube" pos="1.1 .1 .3">'
        '<freejoint/><geom type="box" size=".02 .02 .02"/></body></worldbody></mujoco>'
    )
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "both.xml"))
    data = mujoco.MjData(model)
    data.ctrl = targets = [1, 0.2, 0.5]
    mujoco.mj_step(model, data, 1000)
    assert data.body("cube").xpos[2] == pytest.approx(0.04, abs=0.008)
    reached = [data.joint(f"b_joint{k}").qpos[0] for k in (1, 2, 3)]
    assert reached == pytest.approx(targets, rel=0.03)
    assert model.body("b_base").subtreemass[0] == pytest.approx(3)

    assert mujoco.MjModel.from_xml_path(str(tmp_path / "a/scene.xml")).nlight == 1

    text = orbitwin.convert(out, "urdf", ros_package="kitchen/cup").read_text()
    paths = [word.split('"')[0] for word in text.split('filename="package://kitchen/cup/')[1:]]
    assert sorted(out / "exports/urdf" / path for path in paths) == sorted(out.glob("exp*/*/*/*j"))


@pytest.mark.parametrize("is_inset", [False, True])
def test_a_door_filmed_ajar_can_shut_and_goes_no_further(rng, is_inset):
    door = box([-0.275, 0, 0.025], [0.275, 0.02, 0.575]) if is_inset else DOOR
    pivot, ajar = np.array(door.bounding_box()[:3]), rng.uniform(0.3, 2.2)
    door = door.translate(-pivot).rotate([0, 0, -np.degrees(ajar)]).translate(pivot)
    joint = Joint(True, -Z, pivot, np.array([0, 0.4]))
    limits = find_limits(joint, triangles(CARCASS), triangles(door))
    assert limits == pytest.approx((-ajar, 0.4), abs=0.03)


@pytest.mark.parametrize("handle", [0.9, 1.1])
def test_scissors_shut_blade_on_blade_whichever_end_is_heavier(handle):
    lower, upper = (box([-handle, -0.05, z], [1, 0.05, z + 0.02]) for z in (0, 0.03))
    upper = upper.translate([0.2, 0, 0]).rotate([0, 0, 40])
    joint = Joint(True, Z, np.zeros(3), np.array([0, 0.6]))
    limits = find_limits(joint, triangles(lower), triangles(upper))
    assert limits == pytest.approx((-np.radians(40), 0.6), abs=0.03)


def test_a_drawer_behind_a_door_does_not_carve_it_away():
    plinth, drawer = box([-0.3, 0.1, -0.1], [0.3, 0.4, 0]), box([-0.2, 0.05, 0.1], [0.2, 0.3, 0.3])
    solids = [triangles(solid) for solid in (plinth, DOOR, drawer)]
    joints = [
        replace(DOOR_HINGE, values=np.array([0, 1.7, 1.7])),
        Joint(False, -Y, np.zeros(3), np.array([0, 0, 0.25])),
    ]
    pieces = clear_pieces([[s] for s in solids], solids, joints, [(0, 1.7), (0, 0.25)], -0.1)
    for (piece,), solid in zip(pieces, solids, strict=True):
        assert piece.to_manifold().volume() > 0.95 * solid.to_manifold().volume()
