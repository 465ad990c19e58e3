"""object.urdf."""

from pathlib import Path
from xml.etree.ElementTree import Element

from orbitwin.io.markup import add, save_xml
from orbitwin.io.robot import Robot

_VELOCITY = 10  # URDF demands a limit; a video cannot tell


def write_urdf(robot: Robot, folder: Path) -> Path:
    options, origins = robot.options, robot.asset.origins
    root = Element("robot", name=options.name or "object")
    # Else MuJoCo drops the folder from mesh paths, melts the base into the world, and lids creep.
    hints = add(root, "mujoco")
    add(hints, "compiler", strippath="false", fusestatic="false", discardvisual="false")
    add(hints, "option", noslip_iterations=3)
    if options.fixed_base:
        add(root, "link", name="world")
        _add_joint(root, f"{options.prefix}root", "fixed", "world", robot.link_name(0))
    package = f"package://{options.ros_package.rstrip('/')}/" if options.ros_package else ""
    for part, link in enumerate(robot.links):
        element = add(root, "link", name=robot.link_name(part))
        inertial = add(element, "inertial")
        add(inertial, "origin", xyz=link.centre_of_mass)
        add(inertial, "mass", value=link.mass)
        moments = {
            f"i{'xyz'[i]}{'xyz'[j]}": link.inertia[i, j] for i in range(3) for j in range(i, 3)
        }
        add(inertial, "inertia", **moments)
        for number, path in enumerate(robot.mesh_paths(part)):
            shape = add(element, "collision" if number else "visual")
            add(add(shape, "geometry"), "mesh", filename=package + path)
    for part, (joint, dynamics) in enumerate(
        zip(robot.asset.joints, robot.dynamics, strict=True), 1
    ):
        name, (lower, upper) = robot.joint_name(part), dynamics.limits
        element = _add_joint(root, name, joint.kind, *map(robot.link_name, (joint.parent, part)))
        add(element, "origin", xyz=joint.pivot - origins[joint.parent])
        add(element, "axis", xyz=joint.axis)
        add(element, "limit", lower=lower, upper=upper, effort=dynamics.effort, velocity=_VELOCITY)
        add(element, "dynamics", damping=dynamics.damping, friction=dynamics.friction)
        if options.actuators:
            drive = add(root, "transmission", name=f"{name}_transmission")
            add(drive, "type").text = "transmission_interface/SimpleTransmission"
            interface = add(add(drive, "joint", name=name), "hardwareInterface")
            interface.text = "hardware_interface/PositionJointInterface"
            add(add(drive, "actuator", name=f"{name}_servo"), "mechanicalReduction").text = "1"
    return save_xml(root, folder / "object.urdf")


def _add_joint(root: Element, name: str, kind: str, parent: str, child: str) -> Element:
    element = add(root, "joint", name=name, type=kind)
    add(element, "parent", link=parent)
    add(element, "child", link=child)
    return element
