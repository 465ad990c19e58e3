"""A COLMAP project, as its undistorter leaves one: pictures and a binary model of pinholes.

The files are written here, since pycolmap would need a process of its own and an object for each
of a million observations.
"""

import shutil
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from orbitwin.geometry import raster
from orbitwin.geometry.kinematics import world_from_parts
from orbitwin.geometry.points import neighbour_distance
from orbitwin.geometry.transforms import transform_grouped
from orbitwin.geometry.visibility import Projection
from orbitwin.io.dataset import Picture, Points, sample_points, write_pictures
from orbitwin.io.folder import ScanFolder
from orbitwin.runtime import store
from orbitwin.runtime.threads import in_parallel

_PINHOLE = 1  # COLMAP's number for the model
_SIDE = 640  # pixels, of the depth buffers
_TOLERANCE_PX = 3  # of a depth buffer: how far behind it a visible point may lie
_MOST_IN_ADDED = 500  # observations in a frame that is no key frame, of which there are thousands


def export_colmap(scan: ScanFolder, folder: Path) -> Path:
    pictures, points = write_pictures(scan, folder), sample_points(scan)
    seen = _observe(scan, pictures, points)
    is_tracked = np.bincount(np.concatenate(seen), minlength=len(points.parts)) >= 2
    points = Points(*(column[is_tracked] for column in vars(points).values()))
    numbers = np.cumsum(is_tracked) - 1
    seen = [numbers[own[is_tracked[own]]] for own in seen]
    lenses = [
        struct.pack("<iQQ4d", _PINHOLE, *p.camera.size, *p.camera.focal, *p.camera.centre)
        for p in pictures
    ]
    lens_ids = {lens: k for k, lens in enumerate(dict.fromkeys(lenses), 1)}
    images = (
        _pack_image(k, picture, lens_ids[lens], points, own)
        for k, (picture, lens, own) in enumerate(zip(pictures, lenses, seen, strict=True), 1)
    )
    cameras = (struct.pack("<I", k) + lens for lens, k in lens_ids.items())
    _write(folder / "sparse/0/cameras.bin", len(lens_ids), cameras)
    _write(folder / "sparse/0/images.bin", len(pictures), images)
    _write(folder / "sparse/0/points3D.bin", len(points.parts), _pack_points(points, seen))
    # 3DGS keeps its own copy under this name, and would go on reading an earlier export's.
    points.write_ply(folder / "sparse/0/points3D.ply")
    return folder


def _observe(scan: ScanFolder, pictures: list[Picture], points: Points) -> list[np.ndarray]:
    """For each picture, the points that it shows within a pixel of where the model has them."""
    if not len(points.parts):
        return [np.zeros(0, int) for _ in pictures]
    poses = world_from_parts(scan.joints, len(scan.frames))
    mesh = scan.mesh if scan.has("object.glb") else None
    spacing = 0.0 if mesh else float(np.median(neighbour_distance(points.positions, 4)))

    def observe(picture: Picture) -> np.ndarray:
        camera, pose = picture.camera, poses[:, picture.view]
        small = camera.resized(_SIDE / camera.size.max())
        if mesh:
            vertices = transform_grouped(pose, np.asarray(mesh.vertices), scan.parts)
            front = raster.render(vertices, mesh.faces, small).depth
        else:
            front = raster.splat(points.positions, small, spacing)
        at_rest = Projection.of(points.positions, small)
        moved = small.project(transform_grouped(pose, points.positions, points.parts))[0]
        shown = np.abs(moved - at_rest.pixels).max(1) < _SIDE / camera.size.max()
        gap = np.abs(at_rest.behind(front))
        shown &= gap < 2 * spacing + _TOLERANCE_PX * at_rest.depth / small.focal[0]
        is_key = scan.frames[picture.view].get("is_key", True)
        return np.flatnonzero(shown)[: None if is_key else _MOST_IN_ADDED].copy()

    return list(in_parallel(observe, pictures))


def _pack_image(
    number: int, picture: Picture, lens: int, points: Points, seen: np.ndarray
) -> bytes:
    pose = picture.camera.camera_from_world
    turn = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
    pixels = picture.camera.project(points.positions[seen])[0]
    return (
        struct.pack("<I7dI", number, *turn, *pose[:3, 3], lens)
        + picture.image.name.encode()
        + struct.pack("<xQ", len(seen))
        + np.rec.fromarrays([*pixels.T, seen + 1], np.dtype("<f8,<f8,<u8")).tobytes()
    )


def _pack_points(points: Points, seen: list[np.ndarray]) -> Iterator[bytes]:
    """A track's element is an image's number, and a position among its observations."""
    elements = [(np.full(len(own), k), np.arange(len(own))) for k, own in enumerate(seen, 1)]
    owners = np.concatenate(seen)
    ordered = np.hstack(elements).T.astype("<u4")[np.argsort(owners, kind="stable")]
    tracks = np.split(ordered, np.cumsum(np.bincount(owners)))
    rows = zip(points.positions.tolist(), points.colours.tolist(), tracks, strict=False)
    for number, (position, colour, track) in enumerate(rows, 1):
        yield struct.pack("<Q3d3BdQ", number, *position, *colour, 0, len(track)) + track.tobytes()


def _write(path: Path, count: int, records: Iterable[bytes]) -> None:
    with store.replacing(path) as partial, partial.open("wb") as file:
        file.write(struct.pack("<Q", count))
        file.writelines(records)
    shutil.copyfile(path, path.parents[1] / path.name)  # where OpenMVS and COLMAP's stereo look
