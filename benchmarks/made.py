"""The project's procedural scenes as captures, with truth in the forms that `evaluate` reads."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from skimage.measure import marching_cubes

import orbitwin
from orbitwin.apps.synthetic import film, scenes
from orbitwin.capture.source import Frame
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.io.nerfstudio import write_transforms

FRAMES, SIZE, VOXEL = 120, (800, 600), 0.005
SCENES = {
    "robot": (scenes.robot_on_table(), film.walk_round),
    "chest": (scenes.chest_on_table(FRAMES), film.walk_round),
    "arm": (scenes.arm_on_table(FRAMES), film.walk_round),
    "turned": (scenes.toy_in_hand(FRAMES), film.on_tripod),
    "pliers": (scenes.pliers_in_hand(FRAMES), film.on_tripod),
}
TRUTH = {"mesh": "mesh.ply", "masks": "masks", "cameras": "cameras.json", "urdf": "joints.urdf"}


def make_capture(folder: Path) -> None:
    """The scene that `folder` is named after. The video comes last, and marks it as complete."""
    stage, path = SCENES[folder.name]
    cameras, truth = path(FRAMES, SIZE), folder / "truth"
    (truth / "masks").mkdir(parents=True, exist_ok=True)
    for k in range(0, FRAMES, 3):
        Image.fromarray(film.shoot(stage, cameras[k], k).mask).save(truth / f"masks/{k}.png")
    places = np.moveaxis(np.mgrid[-0.5:0.5:VOXEL, -0.35:0.35:VOXEL, -0.1:1.1:VOXEL], 0, -1)
    cells, faces = marching_cubes(np.array([stage.distance(plane) for plane in places]), 0)[:2]
    trimesh.Trimesh(places[0, 0, 0] + VOXEL * cells, faces).export(truth / TRUTH["mesh"])

    # Joints above the object's first part are those of the hand that carries it.
    root = min(shape.part for shape in stage.shapes)
    joints = [replace(joint, parent=joint.parent - root) for joint in stage.joints[root:]]
    poses = np.linalg.inv(world_from_parts(stage.joints, FRAMES)[root])
    moved = [camera.moved(pose) for camera, pose in zip(cameras, poses, strict=True)]
    write_transforms([Frame(k, 0.0) for k in range(FRAMES)], moved, None, truth / TRUTH["cameras"])
    document = json.loads((truth / TRUTH["cameras"]).read_text())
    for k, frame in enumerate(document["frames"]):
        frame["joints"] = {str(j): joint.values[k] for j, joint in enumerate(joints, 1)}
    (truth / TRUTH["cameras"]).write_text(json.dumps(document))
    (truth / TRUTH["urdf"]).write_text(urdf(joints))
    film.write_video(stage, cameras, folder / "partial.mp4")
    (folder / "partial.mp4").rename(folder / "video.mp4")


def urdf(joints: list[Joint]) -> str:
    origins = [np.zeros(3), *(joint.pivot for joint in joints)]
    elements = (
        f'<joint name="{j}" type="{joint.kind}"><parent link="{joint.parent}"/><child link="{j}"/>'
        f'<origin xyz="{" ".join(map(str, joint.pivot - origins[joint.parent]))}"/>'
        f'<axis xyz="{" ".join(map(str, joint.axis))}"/></joint>'
        for j, joint in enumerate(joints, 1)
    )
    return f'<robot name="truth">{"".join(elements)}</robot>'


def score(out: Path, capture: Path) -> dict[str, Any]:
    truth = {kind: capture / "truth" / name for kind, name in TRUTH.items()}
    return orbitwin.evaluate(out, **truth)["scans"][0]
