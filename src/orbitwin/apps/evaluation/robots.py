"""Joints as lines in space, read from a URDF, and the errors between two sets of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.transform import Rotation

from orbitwin.errors import InputError
from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.transforms import compose, unit

_MOVING = {"revolute": True, "continuous": True, "prismatic": False}


@dataclass(frozen=True)
class Line:
    name: str
    joint: Joint  # in the first frame's pose; its values are NaN where they are not known


def read_urdf(path: Path, values: list[dict[str, float]]) -> list[Line]:
    """`values` has each frame's joint values by name, as far as they are known."""
    try:
        elements = {
            _text(e, "child", "link", ""): e
            for e in ElementTree.parse(path).getroot().findall("joint")
        }
        lines = list[Line]()
        for element in elements.values():
            if element.get("type") in _MOVING:
                pose, name = _world_from_joint(element, elements, values[0]), element.attrib["name"]
                known = np.array([frame.get(name, np.nan) for frame in values], float)
                axis = pose[:3, :3] @ unit(_numbers(element, "axis", "xyz", "1 0 0"))
                lines.append(
                    Line(name, Joint(_MOVING[element.attrib["type"]], axis, pose[:3, 3], known))
                )
    except (ElementTree.ParseError, ValueError, KeyError, RecursionError) as error:
        raise InputError(
            f"{path} is not a URDF that can be read ({error}). Expand any xacro first."
        ) from None
    return lines


def _text(element: ElementTree.Element, tag: str, attribute: str, default: str) -> str:
    child = element.find(tag)
    return default if child is None else child.get(attribute, default)


def _numbers(element: ElementTree.Element, tag: str, attribute: str, default: str) -> np.ndarray:
    return np.array(_text(element, tag, attribute, default).split(), float).reshape(3)


def _world_from_joint(
    element: ElementTree.Element, by_child: dict[str, ElementTree.Element], values: dict[str, float]
) -> np.ndarray:
    turn = Rotation.from_euler("xyz", _numbers(element, "origin", "rpy", "0 0 0"))
    pose = compose(turn.as_matrix(), _numbers(element, "origin", "xyz", "0 0 0"))
    if (above := by_child.get(_text(element, "parent", "link", ""))) is None:
        return pose
    value = values.get(above.attrib["name"], 0.0) * (above.get("type") in _MOVING)
    axis = unit(_numbers(above, "axis", "xyz", "1 0 0"))
    moved = Joint(_MOVING.get(above.attrib["type"], False), axis, np.zeros(3), np.array([value]))
    return _world_from_joint(above, by_child, values) @ moved.parent_from_child()[0] @ pose


def joint_scores(found: list[Line], true: list[Line], diagonal: float) -> dict[str, Any]:
    """Each true joint against the found one that suits it best. `diagonal` weighs lengths."""
    table = [[_errors(ours, theirs) for ours in found] for theirs in true]
    costs = [
        [
            row["axis_deg"]
            + 90 * (not row["type_right"])
            + 100 * row.get("pivot", 0) / diagonal
            + row.get("motion_rmse", 0) * (1 if row["type"] == "revolute" else 100 / diagonal)
            for row in rows
        ]
        for rows in table
    ]
    pairs = zip(*linear_sum_assignment(np.reshape(costs, (len(true), len(found)))), strict=True)
    return {
        "joints_true": len(true),
        "joints_found": len(found),
        "joints": [table[i][j] for i, j in pairs],
    }


def _errors(found: Line, true: Line) -> dict[str, Any]:
    ours, theirs = found.joint, true.joint
    cosine = float(ours.axis @ theirs.axis)
    row = {
        "true": true.name,
        "found": found.name,
        "type": theirs.kind,
        "type_right": ours.kind == theirs.kind,
        "axis_deg": float(
            np.degrees(np.arctan2(np.linalg.norm(np.cross(ours.axis, theirs.axis)), abs(cosine)))
        ),
    }
    if ours.is_hinge and theirs.is_hinge:
        row["pivot"] = float(np.linalg.norm(np.cross(ours.pivot - theirs.pivot, theirs.axis)))
    if row["type_right"] and np.isfinite(theirs.values).any():
        error = float(np.nanstd(np.sign(cosine) * ours.values - theirs.values))
        row["motion_rmse"] = float(np.degrees(error)) if theirs.is_hinge else error
    return row
