"""The peer: OpenMVS on the cameras that the yardstick solved, cut out as a user would by hand."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pycolmap
import trimesh

from orbitwin.geometry.transforms import OPENGL_FROM_OPENCV
from orbitwin.io.gltf import GLTF_FROM_OBJECT

# Its quick setting: depth maps at half size, and no refinement of the mesh.
STEPS = (
    "InterfaceCOLMAP -i . -o scene.mvs",
    "DensifyPointCloud scene.mvs -o dense.mvs --resolution-level 1 --min-resolution 320",
    "ReconstructMesh dense.mvs -p dense.ply -o mesh.ply",
    "TextureMesh dense.mvs -m mesh.ply -o textured.ply",
)
MARGIN = 0.01  # of the diagonal: round the true box, and above the table


def is_installed() -> bool:
    return all(shutil.which(step.split()[0]) for step in STEPS)


def run(yardstick: Path, truth: Path, out: Path) -> float:
    """Leaves in `out` what score.py reads, and gives the seconds that OpenMVS took."""
    began = time.perf_counter()
    pycolmap.undistort_images(out, yardstick, yardstick / "images")
    for step in STEPS:
        subprocess.run(step.split(), cwd=out, stdout=sys.stderr, check=True)
    seconds = time.perf_counter() - began
    write_cut_out(pycolmap.Reconstruction(yardstick), truth, out)
    return seconds


def write_cut_out(model: pycolmap.Reconstruction, truth: Path, out: Path) -> None:
    images = [model.image(k) for k in model.reg_image_ids()]
    shown = [int(Path(image.name).stem) for image in images]
    poses = np.array([[*i.cam_from_world().inverse().matrix(), [0, 0, 0, 1]] for i in images])
    true_eyes = np.load(truth / "frames.npz")["world_from_camera"][shown, :3, 3]
    to_truth = trimesh.registration.procrustes(poses[:, :3, 3], true_eyes, reflection=False)[0]
    mesh = trimesh.load(out / "mesh.ply")
    low, high = trimesh.load(truth / "part0.ply").bounds
    points = trimesh.transform_points(mesh.triangles_center, to_truth)
    inside = (points > low - MARGIN * np.array([1, 1, -1])) & (points < high + MARGIN)
    mesh.update_faces(inside.all(1))
    mesh.remove_unreferenced_vertices()
    mesh.vertices = mesh.vertices @ GLTF_FROM_OBJECT.T
    mesh.export(out / "object.glb")
    frames = [
        {"source_index": index, "transform_matrix": (pose @ OPENGL_FROM_OPENCV).tolist()}
        for index, pose in zip(shown, poses, strict=True)
    ]
    (out / "transforms.json").write_text(json.dumps({"frames": frames}))
