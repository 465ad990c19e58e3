"""A COLMAP model in text form, whose images are those in the scan's `images` folder."""

from pathlib import Path, PurePosixPath

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from orbitwin.io.folder import ScanFolder
from orbitwin.runtime import store

_POINTS = 50_000


def export_colmap(scan: ScanFolder, folder: Path) -> Path:
    lenses, images = dict[str, int](), []
    for number, (frame, camera) in enumerate(zip(scan.frames, scan.cameras, strict=True), 1):
        terms = _words(*camera.size, *camera.focal, *camera.centre, *camera.distortion)
        lens = f"{camera.model} {terms}"
        pose = camera.camera_from_world
        turn = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
        name = PurePosixPath(frame["file_path"]).name
        numbers = _words(number, *turn, *pose[:3, 3], lenses.setdefault(lens, len(lenses) + 1))
        images.append(f"{numbers} {name}\n\n")
    store.write_text(folder / "cameras.txt", "".join(f"{k} {lens}\n" for lens, k in lenses.items()))
    store.write_text(folder / "images.txt", "".join(images))
    rows = enumerate(_coloured_points(scan).tolist(), 1)
    store.write_text(folder / "points3D.txt", "".join(f"{_words(k, *row, 0)}\n" for k, row in rows))
    return folder


def _coloured_points(scan: ScanFolder) -> np.ndarray:
    """[N, 6]: on the model, as a start for splatting. They have no tracks."""
    if not scan.has("object.glb"):
        return np.column_stack([scan.cloud, np.full(scan.cloud.shape, 128)])
    points, faces = trimesh.sample.sample_surface(scan.mesh, _POINTS, seed=0)[:2]
    shares = trimesh.triangles.points_to_barycentric(scan.mesh.triangles[faces], points)
    uv = np.nan_to_num((scan.uv[scan.mesh.faces[faces]] * shares[..., None]).sum(1))
    return np.column_stack([points, trimesh.visual.color.uv_to_color(uv, scan.texture)[:, :3]])


def _words(*numbers: float) -> str:
    return " ".join(f"{number:.12g}" for number in numbers)
