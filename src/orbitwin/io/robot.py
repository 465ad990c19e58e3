"""A model for simulators, and its meshes. With joints at 0, links have the object frame's axes."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np
import trimesh

from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.triangles import Triangles
from orbitwin.io import obj
from orbitwin.io.asset import Asset
from orbitwin.io.gltf_reader import read_glb
from orbitwin.io.links import (
    Dynamics,
    Link,
    RobotOptions,
    estimate_dynamics,
    simplify_parts,
    weigh_links,
)
from orbitwin.mesh.clearance import clear_pieces, find_lowest
from orbitwin.mesh.model import joint_name, part_name
from orbitwin.runtime import progress, store
from orbitwin.runtime.processes import run_child
from orbitwin.runtime.threads import in_parallel

_VELOCITY = 10  # URDF demands a limit; a video cannot tell
_SERVO_RAD_S = 150.0  # natural frequency: stiff against friction, stable at MuJoCo's 2 ms step
_SERVO_LAG_S = 0.2  # so that a jump of the target does not slam a lid
_HARD_STOP = 0.004, 1  # two steps, the least that MuJoCo allows; with its default, limits give
_NO_CREEP = 0.9999, 0.9999, 0.001, 0.5, 2  # MuJoCo's softer default lets a lid sink by 3 degrees/s


@dataclass(frozen=True)
class _Robot:
    asset: Asset
    options: RobotOptions
    links: list[Link]
    dynamics: list[Dynamics]
    pieces: list[list[Triangles]]  # convex, in the object frame

    def link_name(self, part: int) -> str:
        return self.options.prefix + part_name(part)

    def joint_name(self, part: int) -> str:
        """Of the joint that moves `part`."""
        return self.options.prefix + joint_name(part - 1)

    def mesh_paths(self, part: int) -> list[str]:
        """The visual mesh, then the pieces."""
        endings = ["", *(f"_collision{number:02}" for number in range(len(self.pieces[part])))]
        return [f"meshes/{self.link_name(part)}{ending}.obj" for ending in endings]


def write_robot(out: Path, joints: list[Joint]) -> list[tuple[float, float]]:
    """A scan's own URDF and MJCF, from its object.glb. Gives each joint's limits."""
    robot = _write_meshes(read_glb(out / "object.glb", joints), out, RobotOptions())
    _save(_describe_urdf(robot), out / "object.urdf")
    _save(_describe_mjcf(robot), out / "object.xml")
    return [dynamics.limits for dynamics in robot.dynamics]


def export_urdf(asset: Asset, folder: Path, options: RobotOptions) -> Path:
    return _save(_describe_urdf(_write_meshes(asset, folder, options)), folder / "object.urdf")


def export_mjcf(asset: Asset, folder: Path, options: RobotOptions) -> Path:
    robot = _write_meshes(asset, folder, options)
    _save(_describe_scene(robot), folder / "scene.xml")
    return _save(_describe_mjcf(robot), folder / "object.xml")


def _write_meshes(asset: Asset, folder: Path, options: RobotOptions) -> _Robot:
    solids, links = simplify_parts(asset), weigh_links(asset, options.mass)
    decomposed = in_parallel(_decompose, solids)
    dynamics = estimate_dynamics(asset, solids, links)
    bulging = list(progress.track(decomposed, "collision shapes", len(solids)))
    limits, sole = [joint.limits for joint in dynamics], asset.part(0).vertices[:, 2].min()
    pieces = clear_pieces(bulging, solids, asset.joints, limits, sole)
    robot = _Robot(asset, options, links, dynamics, pieces)
    obj.write_material({"texture": asset.maps["texture"]}, folder / "meshes", options.prefix)
    for part, origin in enumerate(asset.origins):
        visual, *collisions = robot.mesh_paths(part)
        obj.write_obj(asset.part(part), folder / visual, options.prefix)
        for path, piece in zip(collisions, pieces[part], strict=True):
            bare = trimesh.Trimesh(piece.vertices - origin, piece.faces, process=False)
            store.write_text(folder / path, trimesh.exchange.obj.export_obj(bare))
    return robot


def _decompose(solid: Triangles) -> list[Triangles]:
    return run_child("orbitwin.mesh.convex_process", solid, list[Triangles])


def _describe_urdf(robot: _Robot) -> Element:
    options, origins = robot.options, robot.asset.origins
    root = Element("robot", name=options.name or "object")
    # Else MuJoCo drops the folder from mesh paths, melts the base into the world, and lids creep.
    hints = _add(root, "mujoco")
    _add(hints, "compiler", strippath="false", fusestatic="false", discardvisual="false")
    _add(hints, "option", noslip_iterations=3)
    if options.fixed_base:
        _add(root, "link", name="world")
        _add_joint(root, f"{options.prefix}root", "fixed", "world", robot.link_name(0))
    package = f"package://{options.ros_package.rstrip('/')}/" if options.ros_package else ""
    for part, link in enumerate(robot.links):
        element = _add(root, "link", name=robot.link_name(part))
        inertial = _add(element, "inertial")
        _add(inertial, "origin", xyz=link.centre_of_mass)
        _add(inertial, "mass", value=link.mass)
        moments = {
            f"i{'xyz'[i]}{'xyz'[j]}": link.inertia[i, j] for i in range(3) for j in range(i, 3)
        }
        _add(inertial, "inertia", **moments)
        for number, path in enumerate(robot.mesh_paths(part)):
            shape = _add(element, "collision" if number else "visual")
            _add(_add(shape, "geometry"), "mesh", filename=package + path)
    for part, (joint, dynamics) in enumerate(
        zip(robot.asset.joints, robot.dynamics, strict=True), 1
    ):
        name, (lower, upper) = robot.joint_name(part), dynamics.limits
        element = _add_joint(root, name, joint.kind, *map(robot.link_name, (joint.parent, part)))
        _add(element, "origin", xyz=joint.pivot - origins[joint.parent])
        _add(element, "axis", xyz=joint.axis)
        _add(element, "limit", lower=lower, upper=upper, effort=dynamics.effort, velocity=_VELOCITY)
        _add(element, "dynamics", damping=dynamics.damping, friction=dynamics.friction)
        if options.actuators:
            drive = _add(root, "transmission", name=f"{name}_transmission")
            _add(drive, "type").text = "transmission_interface/SimpleTransmission"
            interface = _add(_add(drive, "joint", name=name), "hardwareInterface")
            interface.text = "hardware_interface/PositionJointInterface"
            _add(_add(drive, "actuator", name=f"{name}_servo"), "mechanicalReduction").text = "1"
    return root


def _add_joint(root: Element, name: str, kind: str, parent: str, child: str) -> Element:
    element = _add(root, "joint", name=name, type=kind)
    _add(element, "parent", link=parent)
    _add(element, "child", link=child)
    return element


def _describe_mjcf(robot: _Robot) -> Element:
    options, origins = robot.options, robot.asset.origins
    root, material = Element("mujoco", model=options.name or "object"), f"{options.prefix}object"
    _add(root, "compiler", angle="radian")
    assets = _add(root, "asset")
    _add(assets, "texture", name=material, type="2d", file=f"meshes/{options.prefix}texture.png")
    _add(assets, "material", name=material, texture=material)
    bodies = [_add(_add(root, "worldbody"), "body", name=robot.link_name(0))]
    if not options.fixed_base:
        _add(bodies[0], "freejoint", name=f"{options.prefix}root")
    for part, (joint, dynamics) in enumerate(
        zip(robot.asset.joints, robot.dynamics, strict=True), 1
    ):
        name, offset = robot.joint_name(part), joint.pivot - origins[joint.parent]
        bodies.append(_add(bodies[joint.parent], "body", name=robot.link_name(part), pos=offset))
        _add(
            bodies[part],
            "joint",
            name=name,
            type="hinge" if joint.is_hinge else "slide",
            axis=joint.axis,
            range=dynamics.limits,
            damping=dynamics.damping,
            frictionloss=dynamics.friction,
            solimpfriction=_NO_CREEP,
            solreflimit=_HARD_STOP,
        )
        # As MuJoCo has it for a free base. A part slammed past its limit would wedge itself.
        pair = {"body1": robot.link_name(joint.parent), "body2": robot.link_name(part)}
        _add(_add(root, "contact"), "exclude", **pair)
        if options.actuators:
            _add(
                _add(root, "actuator"),
                "position",
                name=f"{name}_servo",
                joint=name,
                ctrlrange=dynamics.limits,
                kp=_SERVO_RAD_S**2 * dynamics.inertia,
                dampratio=1,
                timeconst=_SERVO_LAG_S,
                forcerange=(-dynamics.effort, dynamics.effort),
            )
    seen = {"material": material, "contype": 0, "conaffinity": 0, "group": 2}
    for part, (body, link) in enumerate(zip(bodies, robot.links, strict=True)):
        moments = link.inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        _add(body, "inertial", pos=link.centre_of_mass, mass=link.mass, fullinertia=moments)
        for number, path in enumerate(robot.mesh_paths(part)):
            _add(assets, "mesh", name=Path(path).stem, file=path)
            role = {"group": 3} if number else seen
            _add(body, "geom", type="mesh", mesh=Path(path).stem, **role)
    return root


def _describe_scene(robot: _Robot) -> Element:
    """The floor lies under a free object, and under all that a fixed one's parts can reach."""
    root, side = Element("mujoco", model="scene"), robot.asset.longest_side
    _add(root, "include", file="object.xml")
    limits = [joint.limits if robot.options.fixed_base else (0, 0) for joint in robot.dynamics]
    height = find_lowest(robot.pieces, robot.asset.joints, limits)
    _add(root, "statistic", center=(0, 0, side / 3), extent=1.5 * side)
    assets, world = _add(root, "asset"), _add(root, "worldbody")
    tiles = {"builtin": "checker", "rgb1": 3 * [0.6], "rgb2": 3 * [0.5], "width": 64, "height": 64}
    _add(assets, "texture", name="floor", type="2d", **tiles)
    _add(assets, "material", name="floor", texture="floor", texrepeat=(10, 10))
    _add(world, "light", pos=side * np.array([1, -2, 4]), dir=(-1, 2, -4), directional="true")
    floor = {"type": "plane", "pos": (0, 0, height), "size": (4 * side, 4 * side, 1)}
    _add(world, "geom", name="floor", material="floor", **floor)
    return root


def _add(parent: Element, tag: str, /, **attributes: object) -> Element:
    words = {
        key: " ".join(map(str, np.ravel(np.array(value)).tolist()))
        for key, value in attributes.items()
    }
    return SubElement(parent, tag, words)


def _save(root: Element, path: Path) -> Path:
    indent(root)
    with store.replacing(path) as partial:
        ElementTree(root).write(partial, "utf-8", xml_declaration=True)
    return path
