"""`retexture`, the public entry: a mesh that the user edited, textured from a scan's frames."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial import KDTree

from orbitwin.arguments import PathName
from orbitwin.errors import InputError
from orbitwin.geometry import raster
from orbitwin.geometry.kinematics import world_from_parts
from orbitwin.geometry.points import evenly
from orbitwin.geometry.transforms import compose, transform_grouped, unit
from orbitwin.geometry.triangles import Triangles, joined
from orbitwin.io.asset import Asset
from orbitwin.io.folder import ScanFolder
from orbitwin.io.gltf import GLTF_FROM_OBJECT, write_glb
from orbitwin.io.gltf_reader import read_glb, read_unmoved
from orbitwin.mesh.maps import compute_tangents, decode_normals
from orbitwin.mesh.model import Model, part_name
from orbitwin.mesh.tessellation import FullSurface
from orbitwin.mesh.texels import Texels
from orbitwin.mesh.texture import UnwrappedMesh, bake
from orbitwin.mesh.unwrap import is_bakeable, unwrap
from orbitwin.mesh.views import Views
from orbitwin.runtime import progress
from orbitwin.settings import PRESETS, TEXTURE_SIDES, Quality
from orbitwin.vision import pictures

_SAMPLE_SIDE = 768  # of the scan's atlas, at which its surface is sampled
_MOST_OFF = 0.03  # of the scan's longest side, at the mesh's median point
_STL_LENGTH = 100  # that `export` gives a model of unknown size


def retexture(
    out: PathName,
    mesh: PathName,
    to: PathName,
    *,
    texture_size: int = PRESETS[Quality.STANDARD].mesh.texture_side,
    normal_map: bool = False,
    show_progress: bool = False,
) -> Path:
    """Texture `mesh`, an edit of the model in the folder `out`, and write it as the new GLB `to`.

    With `normal_map` it also shades like the scan's surface, as a lighter copy of it should.
    """
    to, (least, most) = Path(to), TEXTURE_SIDES
    if to.suffix.lower() != ".glb" or to.exists():
        raise InputError(f"{to} exists, or does not end in .glb. Choose a new file with -o.")
    if not least <= texture_size <= most:
        raise InputError(f"The texture's size must be from {least} to {most}.")
    scan, readings = ScanFolder.opened(Path(out)), _read_mesh(Path(mesh))
    scanned = read_unmoved(scan.needed("object.glb"))
    views = _open_views(scan, scanned)
    surfaces = [_sample_surface(scanned, part) for part in range(len(scan.joints) + 1)]
    edited = _in_object_frame(readings, scanned, surfaces, Path(mesh))
    edited = replace(edited, parts=_find_parts(edited, surfaces))
    with progress.shown(show_progress):
        baked = bake(_unwrapped(edited, texture_size), surfaces, views, texture_size)
    baked = baked if normal_map else replace(baked, normal_map=None)
    model = Model(baked, scan.joints, np.eye(len(surfaces))[baked.parts], [])
    write_glb(model, [frame.get("time", 0) for frame in scan.frames], to)
    return to


def _read_mesh(path: Path) -> list[Asset]:
    """A GLB is read twice: its node's transform may be an exporter's axes, or the user's move."""
    if not path.is_file() or path.suffix.lower() not in (".glb", ".obj", ".ply", ".stl"):
        raise InputError(f"{path} is not a GLB, OBJ, PLY or STL file.")
    if path.suffix.lower() == ".glb":
        return [read_glb(path), read_unmoved(path)]
    try:
        # Piece by piece, since trimesh drops the file's normals when it joins them.
        scene = trimesh.load_scene(path, process=False, skip_materials=True)
        pieces = [each for each in scene.geometry.values() if isinstance(each, trimesh.Trimesh)]
        area = sum(piece.area for piece in pieces)
    except Exception as error:  # trimesh's readers fail in any way
        raise InputError(f"{path} cannot be read ({error}). Export it again.") from None
    if not 0 < area < np.inf:
        raise InputError(f"{path} holds no triangles, or their corners are not finite.")
    mesh = joined([Triangles(piece.vertices, piece.faces) for piece in pieces])
    normals = np.vstack([piece.vertex_normals for piece in pieces])
    uvs: list[Any] = [getattr(piece.visual, "uv", None) for piece in pieces]
    uv = 0 * normals[:, :2] if any(each is None for each in uvs) else np.vstack(uvs)
    return [Asset(mesh.vertices, normals, uv, np.zeros(len(uv), int), mesh.faces, {}, [])]


def _open_views(scan: ScanFolder, scanned: Asset) -> Views:
    """What a mask lacks of the scan's silhouette is a hand, or something else in front."""
    kept = [k for k, frame in enumerate(scan.frames) if scan.has(frame["file_path"])]
    if not kept:
        raise InputError(f"{scan.out} has none of its images. Run the scan again.")
    kept = [kept[k] for k in evenly(len(kept), PRESETS[Quality.STANDARD].frames.most)]
    poses, occluders = world_from_parts(scan.joints, len(scan.frames)), []
    for k in kept:
        camera, name = scan.cameras[k].resized(0.5), scan.frames[k].get("object_mask_path", "")
        posed = transform_grouped(poses[:, k], scanned.vertices, scanned.parts)
        mask = (
            _read_picture(scan.out / name, "L") > 127 if scan.has(name) else np.ones((1, 1), bool)
        )
        covered = raster.render(posed, scanned.faces, camera).covered
        occluders.append(covered & ~pictures.stretched(mask, camera))
    return Views(
        [scan.cameras[k] for k in kept],
        poses[:, kept],
        lambda view: _read_picture(scan.out / scan.frames[kept[view]]["file_path"], "RGB"),
        occluders,
    )


def _read_picture(path: Path, mode: str) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.convert(mode))


def _sample_surface(scanned: Asset, part: int) -> FullSurface:
    """With the detail of its normal map."""
    uv = scanned.uv * (1, -1) + (0, 1)
    faces = scanned.faces[scanned.parts[scanned.faces[:, 0]] == part]
    if not len(faces):
        raise InputError(f"The scan's object.glb has lost {part_name(part)}. Run the scan again.")
    tangents = compute_tangents(scanned.vertices, scanned.normals, uv, faces)
    table = np.hstack([scanned.vertices, uv, scanned.normals, tangents])
    points, uv, frames = np.hsplit(Texels.of(uv, faces, _SAMPLE_SIDE).interpolate(table), [3, 5])
    if not (image := scanned.maps.get("normal")):
        return FullSurface(points, unit(frames[:, :3]))
    colours = pictures.sample_bilinear(np.asarray(image), uv * image.size)
    return FullSurface(points, decode_normals(frames, colours))


def _in_object_frame(
    readings: list[Asset], scanned: Asset, surfaces: list[FullSurface], path: Path
) -> Asset:
    """Of the axes and units that `export` and editors write, those that put it on the scan."""
    tree, length = KDTree(np.vstack([each.points for each in surfaces])), scanned.longest_side
    # A symmetric object fits in several ways, so the format's usual one goes first.
    turns = [np.eye(3), GLTF_FROM_OBJECT.T][:: -1 if path.suffix.lower() == ".obj" else 1]
    found = []
    for asset in readings:
        mesh = trimesh.Trimesh(asset.vertices, asset.faces, process=False)
        points = trimesh.sample.sample_surface(mesh, 500, seed=0)[0]
        scales = 1, 0.001, length / _STL_LENGTH, length / asset.longest_side
        for scale, turn in product(scales, [*turns, GLTF_FROM_OBJECT]):
            moved, reach = scale * points @ turn.T, _MOST_OFF * length
            # Shrunk to a dot, any mesh lies on a surface that passes the origin.
            if scale * asset.longest_side > 3 * reach:
                off = np.median(tree.query(moved, distance_upper_bound=reach)[0]) / length
                found.append((off, asset, compose(scale * turn, np.zeros(3))))
    if not (best := min(off for off, _, _ in found)) <= _MOST_OFF:
        raise InputError(
            f"{path} does not lie on the scanned object. Export it again without moving or "
            "turning it."
        )
    return next(asset.moved(move) for off, asset, move in found if off <= 1.5 * best)


def _find_parts(edited: Asset, surfaces: list[FullSurface]) -> np.ndarray:
    """[N]: each connected piece goes to the part that it lies nearest to."""
    welded = np.unique(edited.vertices, return_inverse=True, axis=0)[1]
    edges = trimesh.geometry.faces_to_edges(welded[edited.faces])
    pieces = trimesh.graph.connected_component_labels(edges, welded.max() + 1)[welded]
    distances = [KDTree(each.points[::8]).query(edited.vertices, eps=1)[0] for each in surfaces]
    parts = np.argmin([np.bincount(pieces, each) for each in distances], 0)[pieces]
    if lost := set(range(len(surfaces))) - set(parts[edited.faces[:, 0]]):
        raise InputError(
            f"No piece of the mesh is {part_name(min(lost))}. Keep each moving part, as a separate "
            "piece, and save the model in its rest pose."
        )
    return parts


def _unwrapped(edited: Asset, side: int) -> UnwrappedMesh:
    """With the user's own normals, and their texture coordinates if a texture fits them."""
    uv = edited.uv * (1, -1) + (0, 1)
    if is_bakeable(Triangles(edited.vertices, edited.faces), uv):
        progress.say("  keeping the mesh's UV map")
        return UnwrappedMesh(edited.vertices, edited.normals, edited.parts, edited.faces, uv)
    progress.say("  unwrapping")
    _, atlas_faces, uv = unwrap(edited.welded()[0], side)
    _, first, faces = np.unique(edited.faces * len(uv) + atlas_faces, True, True)
    kept, uv = edited.faces.ravel()[first], uv[atlas_faces.ravel()[first]]
    return UnwrappedMesh(edited.vertices[kept], edited.normals[kept], edited.parts[kept], faces, uv)
