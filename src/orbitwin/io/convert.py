"""`export`, the public entry."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from orbitwin.errors import InputError
from orbitwin.geometry.transforms import compose
from orbitwin.io import colmap, dataset, meshes, mjcf, urdf
from orbitwin.io.folder import ScanFolder
from orbitwin.io.gltf import GLTF_FROM_OBJECT
from orbitwin.io.gltf_reader import read_glb
from orbitwin.io.links import RobotOptions
from orbitwin.io.robot import write_meshes
from orbitwin.settings import Format, Units, Up, choice

_DATASETS = {Format.COLMAP: colmap.export_colmap, Format.NERFSTUDIO: dataset.export_nerfstudio}
_MESHES = {
    Format.OBJ: meshes.export_obj,
    Format.PLY: meshes.export_ply,
    Format.STL: meshes.export_stl,
}
_ROBOTS = {Format.URDF: urdf.write_urdf, Format.MJCF: mjcf.write_mjcf}
_TAKEN_BY = {
    "up": [*_MESHES, Format.USDZ],
    "units": [*_MESHES, Format.USDZ],
    "size": [*_MESHES, Format.USDZ, *_ROBOTS],
    "mass": [Format.USDZ, *_ROBOTS],
    "name": [Format.USDZ, *_ROBOTS],
    "fixed_base": [Format.USDZ, *_ROBOTS],
    "actuators": [*_ROBOTS],
    "ros_package": [Format.URDF],
}
_PRINT_SIZE_M = 0.1  # for millimetres and no known size: it fits any printer's bed


def convert(
    out: str | os.PathLike[str],
    format: Format | str,
    to: str | os.PathLike[str] | None = None,
    *,
    up: Up | str | None = None,
    units: Units | str | None = None,
    size: float | None = None,
    mass: float | None = None,
    name: str | None = None,
    fixed_base: bool = False,
    actuators: bool = False,
    ros_package: str | None = None,
) -> Path:
    """Write the scan in the folder `out` in another format, and give the path to open.

    The files go to `out`/exports/`format`, or to the new or empty folder `to`. The keywords are
    the options of `orbitwin export`; `size` is in metres and `mass` in kilograms.
    """
    kind, options = (
        choice(Format, format),
        RobotOptions(name, mass, fixed_base, actuators, ros_package),
    )
    _check_options(kind, {"up": up, "units": units, "size": size, **vars(options)})
    up = choice(Up, up or ("y" if kind in (Format.OBJ, Format.USDZ) else "z"))
    units = choice(Units, units or ("mm" if kind is Format.STL else "m"))
    scan = ScanFolder.opened(Path(out))
    if to is not None and Path(to).exists() and (Path(to).is_file() or any(Path(to).iterdir())):
        raise InputError(f"{to} is not an empty folder. Choose a new one with -o.")
    folder = scan.out / "exports" / kind if to is None else Path(to)
    if kind in _DATASETS:
        return _DATASETS[kind](scan, folder)

    asset = read_glb(scan.needed("object.glb"), [] if kind in _MESHES else scan.joints)
    if units is Units.MM and scan.report.get("scale") != "metres":
        size = size or _PRINT_SIZE_M
    if size:
        asset = asset.scaled(size / asset.longest_side)
    if kind in _ROBOTS:
        robot = write_meshes(asset, folder, options)
        if kind is Format.MJCF:
            mjcf.write_scene(robot, folder)
        return _ROBOTS[kind](robot, folder)
    axes = GLTF_FROM_OBJECT if up is Up.Y else np.eye(3)
    file_from_object = compose(axes * (1000 if units is Units.MM else 1), np.zeros(3))
    if kind in _MESHES:
        return _MESHES[kind](asset.moved(file_from_object), folder)
    try:
        from orbitwin.io.usdz import export_usdz
    except ModuleNotFoundError:
        raise InputError('USDZ needs OpenUSD. In a checkout, run: pip install ".[usd]"') from None
    return export_usdz(asset, folder, options, file_from_object, scan.frames)


def _check_options(kind: Format, given: dict[str, Any]) -> None:
    for key, value in given.items():
        flag = "--" + key.replace("_", "-")
        if value is not None and value is not False and kind not in _TAKEN_BY[key]:
            raise InputError(f"{flag} is for {', '.join(_TAKEN_BY[key])}, not for {kind}.")
        if key in ("size", "mass") and value is not None and not 0 < value < np.inf:
            raise InputError(f"{flag} is {value}. Give a number above 0.")
