"""object.urdf and object.xml (MJCF). With joints at 0, every link has the object frame's axes."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from orbitwin.geometry.kinematics import Joint
from orbitwin.io.links import TEXTURE, Link
from orbitwin.mesh.model import Model, joint_name
from orbitwin.runtime import store

_DAMPING = 1.0  # per second, so that a lid does not swing for ever
_EFFORT, _VELOCITY = 100, 10  # URDF demands them; a video cannot tell


def write_urdf(model: Model, links: list[Link], path: Path) -> None:
    robot = Element("robot", name="object")
    # Without this, MuJoCo drops the folder from mesh paths and melts the base into the world.
    _add(
        _add(robot, "mujoco"),
        "compiler",
        strippath="false",
        fusestatic="false",
        discardvisual="false",
    )
    for link in links:
        element = _add(robot, "link", name=link.name)
        inertial = _add(element, "inertial")
        _add(inertial, "origin", xyz=link.centre_of_mass)
        _add(inertial, "mass", value=link.mass)
        moments = {
            f"i{'xyz'[i]}{'xyz'[j]}": link.inertia[i, j] for i in range(3) for j in range(i, 3)
        }
        _add(inertial, "inertia", **moments)
        for role, mesh in (
            ("visual", link.visual),
            *(("collision", piece) for piece in link.collisions),
        ):
            _add(_add(_add(element, role), "geometry"), "mesh", filename=mesh)
    for index, joint in enumerate(model.joints):
        element = _add(robot, "joint", name=joint_name(index), type=joint.kind)
        _add(element, "parent", link=links[joint.parent].name)
        _add(element, "child", link=links[index + 1].name)
        _add(element, "origin", xyz=joint.pivot - model.origins[joint.parent])
        _add(element, "axis", xyz=joint.axis)
        _add(
            element,
            "limit",
            lower=joint.values.min(),
            upper=joint.values.max(),
            effort=_EFFORT,
            velocity=_VELOCITY,
        )
        _add(element, "dynamics", damping=_damping(joint, links[index + 1]))
    _save(robot, path)


def write_mjcf(model: Model, links: list[Link], path: Path) -> None:
    root = Element("mujoco", model="object")
    _add(root, "compiler", angle="radian")
    assets = _add(root, "asset")
    _add(assets, "texture", name="object", type="2d", file=TEXTURE)
    _add(assets, "material", name="object", texture="object")
    bodies = [_add(_add(root, "worldbody"), "body", name=links[0].name)]
    _add(bodies[0], "freejoint", name="root")
    for index, joint in enumerate(model.joints):
        link = links[index + 1]
        bodies.append(
            _add(
                bodies[joint.parent],
                "body",
                name=link.name,
                pos=joint.pivot - model.origins[joint.parent],
            )
        )
        limits = np.array([joint.values.min(), joint.values.max()])
        kind = "hinge" if joint.is_hinge else "slide"
        _add(
            bodies[-1],
            "joint",
            name=joint_name(index),
            type=kind,
            axis=joint.axis,
            range=limits,
            damping=_damping(joint, link),
        )
    for body, link in zip(bodies, links, strict=True):
        moments = link.inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
        _add(body, "inertial", pos=link.centre_of_mass, mass=link.mass, fullinertia=moments)
        for mesh in link.visual, *link.collisions:
            _add(assets, "mesh", name=Path(mesh).stem, file=mesh)
            role = (
                {"material": "object", "contype": 0, "conaffinity": 0, "group": 2}
                if mesh == link.visual
                else {"group": 3}
            )
            _add(body, "geom", type="mesh", mesh=Path(mesh).stem, **role)
    _save(root, path)


def _damping(joint: Joint, link: Link) -> float:
    lever = np.cross(link.centre_of_mass, joint.axis)
    moment = joint.axis @ link.inertia @ joint.axis + link.mass * lever @ lever
    return _DAMPING * (moment if joint.is_hinge else link.mass)


def _add(parent: Element, tag: str, /, **attributes: object) -> Element:
    words = {
        key: " ".join(map(str, np.ravel(np.array(value)).tolist()))
        for key, value in attributes.items()
    }
    return SubElement(parent, tag, words)


def _save(root: Element, path: Path) -> None:
    indent(root)
    with store.replacing(path) as partial:
        ElementTree(root).write(partial, "utf-8", xml_declaration=True)
