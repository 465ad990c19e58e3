"""OBJ, PLY and STL."""

from pathlib import Path

import numpy as np
import trimesh

from orbitwin.io.folder import ScanFolder
from orbitwin.io.obj import write_material, write_obj
from orbitwin.runtime import store


def export_obj(scan: ScanFolder, folder: Path) -> Path:
    mesh = scan.mesh
    write_material(scan.texture, folder)
    write_obj(mesh.vertices, mesh.vertex_normals, scan.uv, mesh.faces, folder / "object.obj")
    return folder / "object.obj"


def export_ply(scan: ScanFolder, folder: Path) -> Path:
    colours = trimesh.visual.color.uv_to_interpolated_color(scan.uv, scan.texture)
    return _saved(_welded(scan, colours), folder / "object.ply")


def export_stl(scan: ScanFolder, folder: Path) -> Path:
    return _saved(_welded(scan, None), folder / "object.stl")


def _welded(scan: ScanFolder, colours: np.ndarray | None) -> trimesh.Trimesh:
    """Without the atlas's seams, so that it is closed."""
    vertices, first, numbers = np.unique(scan.mesh.vertices, True, True, axis=0)
    colours = None if colours is None else colours[first]
    return trimesh.Trimesh(vertices, numbers[scan.mesh.faces], vertex_colors=colours, process=False)


def _saved(mesh: trimesh.Trimesh, path: Path) -> Path:
    with store.replacing(path) as partial:
        mesh.export(partial)
    return path
