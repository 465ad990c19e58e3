"""A scan as radiance fields and stereo want it: undistorted pictures, masks and first points."""

import json
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
import trimesh
from PIL import Image

from orbitwin.errors import InputError
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import compose, unit
from orbitwin.io import nerfstudio
from orbitwin.io.folder import ScanFolder
from orbitwin.runtime import progress, store
from orbitwin.runtime.threads import in_parallel

_POINTS = 50_000
_MOST_GROWTH = 1.5  # of a picture's side: the rim of a fisheye would stretch without end


@dataclass(frozen=True)
class Picture:
    view: int  # its position in the scan's frames
    camera: Camera  # a centred pinhole
    image: PurePosixPath  # in the export's folder
    mask: PurePosixPath | None


@dataclass(frozen=True)
class Points:
    positions: np.ndarray  # [N, 3], with every joint at 0
    normals: np.ndarray  # [N, 3]
    colours: np.ndarray  # [N, 3], sRGB bytes
    parts: np.ndarray  # [N]

    def write_ply(self, path: Path) -> None:
        """3DGS needs the normals, and OpenSplat misreads any other type, order or property."""
        names = "x y z nx ny nz red green blue"
        kinds = [("float", "<f4")] * 6 + [("uchar", "u1")] * 3
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(self.parts)}"]
        header += [f"property {k[0]} {name}" for k, name in zip(kinds, names.split(), strict=True)]
        columns = [*self.positions.T, *self.normals.T, *self.colours.T]
        rows = np.rec.fromarrays(columns, np.dtype(",".join(kind[1] for kind in kinds)))
        with store.replacing(path) as partial:
            partial.write_bytes("\n".join([*header, "end_header\n"]).encode() + rows.tobytes())


def export_nerfstudio(scan: ScanFolder, folder: Path) -> Path:
    pictures, points = write_pictures(scan, folder), sample_points(scan)
    entries = [
        {"file_path": str(picture.image)}
        | ({"mask_path": str(picture.mask)} if picture.mask else {})
        for picture in pictures
    ]
    document = nerfstudio.describe_cameras([picture.camera for picture in pictures], entries)
    if "box" in scan.report:  # Z is up already
        document["orientation_override"] = "none"
    if len(points.positions):
        document["ply_file_path"] = "points.ply"
        points.write_ply(folder / "points.ply")
    store.write_text(folder / "transforms.json", json.dumps(document, indent=1))
    return folder


def sample_points(scan: ScanFolder) -> Points:
    """On the model, in random order; with no model, those that discovery chose."""
    if not scan.has("object.glb"):
        zeros = np.zeros(scan.cloud.shape, np.uint8)
        return Points(scan.cloud, zeros, zeros + 128, zeros[:, 0])
    mesh = scan.mesh
    points, faces = trimesh.sample.sample_surface(mesh, _POINTS, seed=0)[:2]
    shares = trimesh.triangles.points_to_barycentric(mesh.triangles[faces], points)
    uv = np.nan_to_num((scan.uv[mesh.faces[faces]] * shares[..., None]).sum(1))
    colours = trimesh.visual.color.uv_to_color(uv, scan.texture)[:, :3]
    return Points(points, mesh.face_normals[faces], colours, scan.parts[mesh.faces[faces, 0]])


def write_pictures(scan: ScanFolder, folder: Path) -> list[Picture]:
    """`images/` and `masks/`, of the frames whose files the user has not deleted."""
    keys = "file_path", "object_mask_path"
    names = [[PurePosixPath(frame[key]) for key in keys if key in frame] for frame in scan.frames]
    views = [view for view, own in enumerate(names) if all(scan.has(str(name)) for name in own)]
    if not views:
        raise InputError(f"{scan.out} has lost its images or masks. Run the scan again.")
    cameras = scan.cameras
    lenses = [replace(camera, world_from_camera=np.eye(4)) for camera in cameras]
    shared = _undistortion(lenses[0]) if nerfstudio.share_a_lens(cameras) else None

    def write(view: int) -> Picture:
        pinhole, lookup = shared or _undistortion(lenses[view])
        image, *mask = (
            PurePosixPath(kind, name.name)
            for kind, name in zip(("images", "masks"), names[view], strict=False)
        )
        for name, target in zip(names[view], (image, *mask), strict=True):
            with Image.open(scan.out / name) as file:
                fitted = file.convert("RGB" if target is image else "L").resize(cameras[view].size)
            pixels = cv2.remap(
                np.asarray(fitted), lookup, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
            )
            pixels = pixels if target is image else (pixels > 127) * np.uint8(255)
            nerfstudio.write_picture(pixels, folder / target)
        pose = cameras[view].world_from_camera @ pinhole.world_from_camera
        return Picture(
            view, replace(pinhole, world_from_camera=pose), image, next(iter(mask), None)
        )

    return list(progress.track(in_parallel(write, views), "undistorting", len(views)))


def _centred_pinhole(lens: Camera) -> Camera:
    """The widest pinhole that the picture of a camera at the origin fills. 3DGS ignores a principal
    point, so it is turned to face the picture's middle."""
    middles = np.array([(1, 1), (0, 1), (2, 1), (1, 0), (1, 2)]) * lens.size / 2
    forward, *sides = lens.directions(middles)
    right = unit(np.cross([0, 1, 0], forward))
    axes = np.column_stack([right, np.cross(forward, right), forward])
    reach = np.tan(np.arccos(np.array(sides) @ forward)).reshape(2, 2).min(1)
    widest = np.minimum(2 * lens.focal * reach, _MOST_GROWTH * lens.size)
    grid = np.mgrid[-1:1:9j, -1:1:9j].reshape(2, -1).T
    for share in np.linspace(1, 0.5, 251):  # a pincushion's corners leave the picture first
        size = np.round(share * widest).astype(int)
        rays = np.column_stack([grid * (size - 1) / 2 / lens.focal, np.ones(len(grid))])
        if lens.contains(*lens.project(rays @ axes.T)).all():
            break
    return Camera(compose(axes, np.zeros(3)), lens.focal, size / 2, np.zeros(2), size)


def _undistortion(lens: Camera) -> tuple[Camera, np.ndarray]:
    """The pinhole for a camera at the origin, and where its pixels lie [H, W, 2] for `remap`."""
    pinhole = _centred_pinhole(lens)
    rays = pinhole.slopes().reshape(-1, 3) @ pinhole.world_from_camera[:3, :3].T.astype(np.float32)
    return pinhole, lens.project(rays)[0].reshape(*pinhole.shape, 2) - 0.5
