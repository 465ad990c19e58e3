"""Film the procedural toy as a hand turns it before a fixed camera, with truth for score.py."""

import json
from pathlib import Path

import numpy as np
import trimesh
from skimage.measure import marching_cubes

from orbitwin.apps.synthetic import film, scenes
from orbitwin.geometry.kinematics import world_from_parts
from orbitwin.geometry.transforms import compose

FRAMES, SIZE, VOXEL = 120, (800, 600), 0.004


def make_capture(folder: Path) -> None:
    stage, cameras = scenes.toy_in_hand(FRAMES), film.on_tripod(FRAMES, SIZE)
    (folder / "truth").mkdir(parents=True, exist_ok=True)
    low = np.array([-0.45, -0.2, -0.03])
    places = low + VOXEL * np.moveaxis(np.indices((226, 100, 270), np.float32), 0, -1)
    cells, faces = marching_cubes(stage.distance(places), 0)[:2]
    mesh = trimesh.Trimesh(low + VOXEL * cells, faces)
    shrink = compose(np.eye(3) / mesh.scale, np.zeros(3))  # the truth's diagonal is 1
    mesh.apply_transform(shrink).export(folder / "truth/part0.ply")
    poses = shrink @ np.linalg.inv(world_from_parts(stage.joints, FRAMES)[2])
    np.savez_compressed(
        folder / "truth/frames.npz",
        labels=[film.shoot(stage, camera, frame).mask for frame, camera in enumerate(cameras)],
        world_from_part=np.tile(np.eye(4), (FRAMES, 1, 1, 1)),
        world_from_camera=[cameras[0].moved(pose).world_from_camera for pose in poses],
    )
    (folder / "truth/scene.json").write_text(json.dumps({"parts": 1, "joints": []}))
    film.write_video(stage, cameras, folder / "video.mp4")
