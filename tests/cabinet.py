"""A model built with no scan: a base, a lid on a hinge, a drawer, and a flap hinged on the lid."""

import json

import numpy as np
import trimesh
from PIL import Image
from trimesh.transformations import rotation_matrix, translation_matrix

from orbitwin.apps.synthetic import film
from orbitwin.capture.source import Frame
from orbitwin.geometry.kinematics import Joint
from orbitwin.io.results import write_cloud, write_results
from orbitwin.mesh.model import Model
from orbitwin.mesh.texture import TexturedMesh

NAMES = "base", "part1", "part2", "part3"
BOXES = np.array(
    [
        [[-0.4, -0.25, 0], [0.4, 0.25, 0.4]],
        [[-0.4, -0.25, 0.41], [0.4, 0.25, 0.46]],
        [[0.41, -0.2, 0], [0.55, 0.2, 0.2]],
        [[-0.2, -0.3, 0.3], [0.2, -0.27, 0.45]],
    ]
)
COLOURS = (70, 120, 200), (230, 170, 70), (40, 160, 130), (200, 30, 40)
FRAMES, CAMERAS = [Frame(3 * k, k / 10) for k in range(8)], film.walk_round(8, (160, 120))
_DONE = np.linspace(0, 1, 8)
JOINTS = [
    Joint(True, np.array([-1.0, 0, 0]), np.array([0, 0.25, 0.41]), 1.4 * _DONE),
    Joint(False, np.array([0.6, -0.8, 0]), np.array([0.5, 0, 0.1]), 0.3 * _DONE**2),
    Joint(True, np.array([-1.0, 0, 0]), np.array([0, -0.27, 0.45]), np.sin(2 * _DONE), 1),
]


def true_pose(part, view):
    """By trimesh's transforms, not by the product's kinematics."""
    if not part:
        return np.eye(4)
    joint = JOINTS[part - 1]
    value = joint.values[view]
    return true_pose(joint.parent, view) @ (
        rotation_matrix(value, joint.axis, joint.pivot)
        if joint.is_hinge
        else translation_matrix(value * joint.axis)
    )


def build_model():
    boxes = [trimesh.creation.box(bounds=bounds).subdivide() for bounds in BOXES]
    mesh = trimesh.util.concatenate(boxes)
    parts = np.repeat(np.arange(4), len(boxes[0].vertices))
    # Each part has a quarter of the texture, so that a flip of either axis shows.
    texture = np.reshape(COLOURS, (2, 2, 3)).astype(np.uint8).repeat(32, 0).repeat(32, 1)
    uv = np.column_stack([parts % 2, parts // 2]) / 2 + 0.25 + 0.2 * mesh.vertices[:, :2]
    textured = TexturedMesh(
        mesh.vertices, mesh.vertex_normals, parts, mesh.faces, uv, texture, parts >= 0, 1
    )
    return Model(textured, JOINTS, np.eye(4)[parts], [np.zeros((1, 1), bool)] * 8)


def write_folder(out):
    """The report has only the documented keys that readers of a scan need."""
    model = build_model()
    (out / "images").mkdir(parents=True)
    for frame in FRAMES:
        Image.new("RGB", (160, 120)).save(out / frame.image_path)
    write_results(model, FRAMES, CAMERAS, out)
    write_cloud(model.mesh.vertices, out)
    joints = [
        {"name": f"joint{k}", "type": j.kind, "parent": NAMES[j.parent], "child": NAMES[k]}
        | {"axis": j.axis.tolist(), "pivot": j.pivot.tolist()}
        for k, j in enumerate(JOINTS, 1)
    ]
    pose = translation_matrix(BOXES[0].mean(0)).tolist()
    box = {"object_from_box": pose, "size": np.ptp(BOXES[0], axis=0).tolist()}
    report = {"format": 1, "status": "done", "box": box, "joints": joints}
    (out / "report.json").write_text(json.dumps(report))
