"""`export`, the public entry."""

import os
from pathlib import Path

from orbitwin.errors import InputError
from orbitwin.io import colmap, meshes, usdz
from orbitwin.io.folder import ScanFolder
from orbitwin.settings import Format, choice

_WRITERS = {
    Format.OBJ: meshes.export_obj,
    Format.PLY: meshes.export_ply,
    Format.STL: meshes.export_stl,
    Format.USDZ: usdz.export_usdz,
    Format.COLMAP: colmap.export_colmap,
}


def convert(
    out: str | os.PathLike[str], format: Format | str, to: str | os.PathLike[str] | None = None
) -> Path:
    """Write the scan in the folder `out` in another format, and give the path to open.

    The files go to `out`/exports/`format`, or to the new or empty folder `to`.
    """
    kind, scan = choice(Format, format), ScanFolder.opened(Path(out))
    if to is not None and Path(to).exists() and (Path(to).is_file() or any(Path(to).iterdir())):
        raise InputError(f"{to} is not an empty folder. Choose a new one with -o.")
    return _WRITERS[kind](scan, scan.out / "exports" / kind if to is None else Path(to))
