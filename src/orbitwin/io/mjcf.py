"""MuJoCo's object.xml, and scene.xml, which stands it on a floor."""

from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from orbitwin.io.markup import add, save_xml
from orbitwin.io.robot import Robot
from orbitwin.mesh.clearance import find_lowest

_SERVO_RAD_S = 150.0  # natural frequency: stiff against friction, stable at MuJoCo's 2 ms step
_SERVO_LAG_S = 0.2  # so that a jump of the target does not slam a lid
_HARD_STOP = 0.004, 1  # two steps, the least that MuJoCo allows; with its default, limits give
_NO_CREEP = 0.9999, 0.9999, 0.001, 0.5, 2  # MuJoCo's softer default lets a lid sink by 3 degrees/s


def write_mjcf(robot: Robot, folder: Path) -> Path:
    options, origins = robot.options, robot.asset.origins
    root, material = Element("mujoco", model=options.name or "object"), f"{options.prefix}object"
    add(root, "compiler", angle="radian")
    assets = add(root, "asset")
    add(assets, "texture", name=material, type="2d", file=f"meshes/{options.prefix}texture.png")
    add(assets, "material", name=material, texture=material)
    bodies = [add(add(root, "worldbody"), "body", name=robot.link_name(0))]
    if not options.fixed_base:
        add(bodies[0], "freejoint", name=f"{options.prefix}root")
    for part, (joint, dynamics) in enumerate(
        zip(robot.asset.joints, robot.dynamics, strict=True), 1
    ):
        name, offset = robot.joint_name(part), joint.pivot - origins[joint.parent]
        bodies.append(add(bodies[joint.parent], "body", name=robot.link_name(part), pos=offset))
        add(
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
        add(add(root, "contact"), "exclude", **pair)
        if options.actuators:
            add(
                add(root, "actuator"),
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
        add(body, "inertial", pos=link.centre_of_mass, mass=link.mass, fullinertia=moments)
        for number, path in enumerate(robot.mesh_paths(part)):
            add(assets, "mesh", name=Path(path).stem, file=path)
            role = {"group": 3} if number else seen
            add(body, "geom", type="mesh", mesh=Path(path).stem, **role)
    return save_xml(root, folder / "object.xml")


def write_scene(robot: Robot, folder: Path) -> Path:
    """The floor lies under a free object, and under all that a fixed one's parts can reach."""
    root, side = Element("mujoco", model="scene"), robot.asset.longest_side
    add(root, "include", file="object.xml")
    limits = [joint.limits if robot.options.fixed_base else (0, 0) for joint in robot.dynamics]
    height = find_lowest(robot.pieces, robot.asset.joints, limits)
    add(root, "statistic", center=(0, 0, side / 3), extent=1.5 * side)
    assets, world = add(root, "asset"), add(root, "worldbody")
    tiles = {"builtin": "checker", "rgb1": 3 * [0.6], "rgb2": 3 * [0.5], "width": 64, "height": 64}
    add(assets, "texture", name="floor", type="2d", **tiles)
    add(assets, "material", name="floor", texture="floor", texrepeat=(10, 10))
    add(world, "light", pos=side * np.array([1, -2, 4]), dir=(-1, 2, -4), directional="true")
    floor = {"type": "plane", "pos": (0, 0, height), "size": (4 * side, 4 * side, 1)}
    add(world, "geom", name="floor", material="floor", **floor)
    return save_xml(root, folder / "scene.xml")
