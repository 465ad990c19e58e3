"""The files of a finished scan."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import trimesh

from orbitwin.capture.source import Frame
from orbitwin.geometry.camera import Camera
from orbitwin.io import gltf, mjcf, nerfstudio, urdf
from orbitwin.io.gltf_reader import read_glb
from orbitwin.io.links import RobotOptions
from orbitwin.io.robot import write_meshes
from orbitwin.mesh.model import Model

CLOUD = "cloud.ply"


def write_results(
    model: Model, frames: Sequence[Frame], cameras: Sequence[Camera], out: Path
) -> list[tuple[float, float]]:
    """Gives each joint's limits."""
    nerfstudio.write_masks(model, frames, cameras, out)
    nerfstudio.write_transforms(frames, cameras, model, out / "transforms.json")
    gltf.write_glb(model, [frame.time for frame in frames], out / "object.glb")
    if not model.joints:
        return []
    robot = write_meshes(read_glb(out / "object.glb", model.joints), out, RobotOptions())
    urdf.write_urdf(robot, out)
    mjcf.write_mjcf(robot, out)
    return [dynamics.limits for dynamics in robot.dynamics]


def write_cloud(points: np.ndarray, out: Path) -> None:
    """The points [N, 3] that discovery chose, in the object frame and the results' unit."""
    trimesh.PointCloud(points).export(out / CLOUD)
