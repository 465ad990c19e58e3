"""OBJ, PLY and STL."""

from pathlib import Path

import trimesh

from orbitwin.io.asset import Asset
from orbitwin.io.obj import write_material, write_obj
from orbitwin.runtime import store


def export_obj(asset: Asset, folder: Path) -> Path:
    write_material(asset.maps, folder)
    write_obj(asset, folder / "object.obj")
    return folder / "object.obj"


def export_ply(asset: Asset, folder: Path) -> Path:
    solid, kept = asset.welded()
    colours = trimesh.visual.color.uv_to_interpolated_color(asset.uv[kept], asset.maps["texture"])
    mesh = trimesh.Trimesh(solid.vertices, solid.faces, vertex_colors=colours, process=False)
    return _save(mesh, folder / "object.ply")


def export_stl(asset: Asset, folder: Path) -> Path:
    return _save(trimesh.Trimesh(asset.vertices, asset.faces, process=False), folder / "object.stl")


def _save(mesh: trimesh.Trimesh, path: Path) -> Path:
    with store.replacing(path) as partial:
        mesh.export(partial)
    return path
