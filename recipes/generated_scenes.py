"""Varied scenes with known cameras and a true mesh, from procedural toys and scanned objects.

ASSETS holds objects/ (YCB scans; Calli et al., CC BY 4.0), and textures/ and envmaps/ (Poly Haven,
CC0).
"""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation
from skimage.measure import marching_cubes

from orbitwin.apps.synthetic import film, scenes
from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import OPENGL_FROM_OPENCV, compose, look_at, unit

# The second group are the objects of the benchmark's captures, and are never trained on.
TRAINING_SCANS = "banana", "bleach_cleanser", "bowl", "extra_large_clamp", "nine_hole_peg_test"
TEST_SCANS = "a_toy_airplane", "mug", "mustard_bottle", "power_drill"


@dataclass(frozen=True)
class Scanned:
    mesh: trimesh.Trimesh
    texture: np.ndarray


@cache
def _scan(assets: Path, name: str) -> Scanned:
    mesh = trimesh.load_mesh(assets / f"objects/ycb_{name}/textured.obj")
    texture = mesh.visual.material.image.convert("RGB").resize((512, 512), Image.Resampling.BOX)
    return Scanned(
        trimesh.Trimesh(
            mesh.vertices, mesh.faces, vertex_attributes={"uv": mesh.visual.uv}, process=False
        ),
        np.array(texture),
    )


@cache
def _picture(path: Path) -> np.ndarray:
    picture = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., ::-1].astype(np.float32)
    if path.suffix == ".hdr":
        return 255 * np.clip(0.25 * picture / np.median(picture), 0, 1) ** 0.45
    return cv2.resize(picture, (400, 400), interpolation=cv2.INTER_AREA)


def _stood(scan: Scanned, size: float, spot: np.ndarray, rng: np.random.Generator) -> Scanned:
    turn = Rotation.from_euler(
        "xz", [rng.choice([0, 0, 90, 180]), rng.uniform(0, 360)], degrees=True
    )
    mesh = scan.mesh.copy().apply_transform(
        compose(turn.as_matrix() * size / scan.mesh.extents.max(), np.zeros(3))
    )
    mesh.apply_translation([*(spot - mesh.bounds.mean(0)[:2]), -mesh.bounds[0, 2]])
    # Colours change with the scene, so that five scans teach more than five looks.
    return Scanned(
        mesh, (scan.texture[..., rng.permutation(3)] * rng.uniform(0.6, 1)).astype(np.float32)
    )


def _surface(shapes: tuple[scenes.Shape, ...]) -> trimesh.Trimesh:
    places = np.moveaxis(np.mgrid[-1.2:1.2:0.03, -1.2:1.2:0.03, -0.06:1.8:0.03], 0, -1)
    vertices, faces = marching_cubes(scenes.Stage(shapes).distance(places), 0)[:2]
    return trimesh.Trimesh(0.03 * vertices + places[0, 0, 0], faces)


def _cameras(bounds: np.ndarray, views: int, rng: np.random.Generator) -> list[Camera]:
    size, ratio = (
        np.array([(320, 240), (240, 320), (352, 200)][rng.integers(3)]),
        rng.uniform(1, 1.6),
    )
    distance = ratio * np.linalg.norm(bounds[1] - bounds[0]) * rng.uniform(0.9, 1.4)
    first, arc, rise = (
        rng.uniform(0, 360),
        min(views * rng.uniform(12, 18), 345),
        rng.uniform(18, 45),
    )
    cameras = []
    for done in np.linspace(0, 1, views):
        turn = Rotation.from_euler(
            "yz", [-rise - 8 * np.sin(7 * done), first + arc * done], degrees=True
        )
        target = bounds.mean(0) + rng.normal(0, 0.02 * distance, 3)
        pose = look_at(target + turn.apply([distance, 0, 0]), target)
        cameras.append(Camera(pose, np.full(2, ratio * size.min()), size / 2, np.zeros(2), size))
    return cameras


def _backdrop(
    camera: Camera,
    ground: np.ndarray,
    sky: np.ndarray,
    tile: float,
    edge: float,
    shadows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    rays = camera.slopes() @ camera.world_from_camera[:3, :3].T
    depth = camera.position[2] / np.maximum(-rays[..., 2], 1e-6)
    spot = (camera.position + depth[..., None] * rays)[..., :2]
    on_table, way = np.abs(spot).max(-1) < edge, unit(rays)
    shade = np.prod(
        [1 - 0.45 * np.exp(-(((spot - own[:2]) / own[2]) ** 2).sum(-1)) for own in shadows], 0
    )
    table = cv2.remap(
        ground,
        (spot * on_table[..., None] / tile % 1 * len(ground)).astype(np.float32),
        None,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_WRAP,
    )
    angles = np.dstack(
        [np.arctan2(way[..., 1], way[..., 0]) / np.pi + 1, np.arccos(way[..., 2]) / np.pi]
    )
    far = cv2.remap(
        sky,
        (angles * len(sky)).astype(np.float32),
        None,
        cv2.INTER_LINEAR,
        borderMode=cv2.BORDER_WRAP,
    )
    return np.where(on_table[..., None], table * shade[..., None], far), np.where(
        on_table, depth, np.inf
    )


def write_scene(assets: Path, seed: int, names: tuple[str, ...], views: int, folder: Path) -> None:
    """photos/, transforms.json and truth.ply. Two scenes in five show one of the scans `names`."""
    rng = np.random.default_rng(seed)
    shapes, scans = scenes.random_toy(rng), []
    if rng.random() < 0.4:
        shapes, scans = (), [_stood(_scan(assets, rng.choice(names)), 1, np.zeros(2), rng)]
    truth = (
        _surface(shapes) if shapes else trimesh.Trimesh(scans[0].mesh.vertices, scans[0].mesh.faces)
    )
    radius = np.linalg.norm(np.abs(truth.bounds).max(0)[:2])
    shadows = [[*truth.bounds.mean(0)[:2], 0.7 * radius]]
    for angle in rng.uniform(0, 2 * np.pi, rng.integers(0, 5)):
        size = rng.uniform(0.2, 0.6) * truth.extents.max()
        spot = (radius + size * rng.uniform(0.9, 2.5)) * np.array([np.cos(angle), np.sin(angle)])
        shadows.append([*spot, size / 2])
        if rng.random() < 0.5:
            scans.append(_stood(_scan(assets, rng.choice(TRAINING_SCANS)), size, spot, rng))
        else:
            half = size * rng.uniform(0.1, 0.4, 3)
            shapes += (
                replace(
                    scenes.random_toy(rng)[0],
                    centre=(*spot, half[2]),
                    half_size=tuple(half),
                    radius=0.01,
                ),
            )
    ground, sky = (
        _picture(rng.choice(sorted(assets.glob(own))))
        for own in ("textures/*/*.jpg", "envmaps/*/*.hdr")
    )
    ground = ground * np.float32(rng.uniform(80, 170) / ground.mean() * rng.uniform(0.85, 1.15, 3))
    tile, edge = truth.scale * rng.uniform(1.5, 4), radius * rng.uniform(2.5, 9)
    frames = []
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    for view, camera in enumerate(cameras := _cameras(truth.bounds, views, rng)):
        image, depth = _backdrop(camera, ground, sky, tile, edge, np.array(shadows))
        if shapes:
            shot = film.shoot(scenes.Stage(shapes, has_floor=False), camera)
            image[shot.mask], depth[shot.mask] = shot.image[shot.mask], shot.depth[shot.mask]
        for scan in scans:
            drawn = raster.render(scan.mesh.vertices, scan.mesh.faces, camera)
            values = np.column_stack(
                [scan.mesh.vertex_attributes["uv"], scan.mesh.vertex_normals @ film.SUN]
            )
            u, v, lit = drawn.blend(scan.mesh.faces, values)[(drawn.depth < depth)[drawn.covered]].T
            texels = scan.texture[((1 - v) * 511).astype(int), (u * 511).astype(int)]
            image[drawn.depth < depth] = texels * (0.75 + 0.45 * np.maximum(lit, 0))[:, None]
            depth = np.minimum(depth, drawn.depth)
        image = cv2.GaussianBlur(image, (3, 3), 0.6) * rng.uniform(0.95, 1.05) + rng.normal(
            0, 1, image.shape
        )
        Image.fromarray(np.clip(image, 0, 255).astype(np.uint8)).save(
            folder / f"photos/{view}.jpg", quality=92
        )
        pose = camera.world_from_camera @ OPENGL_FROM_OPENCV
        frames.append({"file_path": f"photos/{view}.jpg", "transform_matrix": pose.tolist()})
    truth.export(folder / "truth.ply")
    (folder / "transforms.json").write_text(
        json.dumps({"fl_x": cameras[0].focal[0], "frames": frames})
    )
