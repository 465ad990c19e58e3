"""Wavefront OBJ with a texture. Seams repeat texture coordinates but no vertex, so it is closed."""

from pathlib import Path

import numpy as np
from PIL import Image

from orbitwin.io.asset import Asset
from orbitwin.runtime import store

# Blender takes a normal map from map_Bump; readers of MTL's PBR extension take it from norm.
_STATEMENTS = {"texture": ["map_Kd"], "normal": ["map_Bump", "norm"], "occlusion": ["map_Ka"]}


def write_material(maps: dict[str, Image.Image], folder: Path, prefix: str = "") -> None:
    lines = [f"newmtl {prefix}object", "Kd 1 1 1", "Ks 0 0 0"]
    for name, picture in maps.items():
        with store.replacing(folder / f"{prefix}{name}.png") as partial:
            picture.save(partial, compress_level=3)
        lines += [f"{statement} {prefix}{name}.png" for statement in _STATEMENTS[name]]
    store.write_text(folder / f"{prefix}material.mtl", "\n".join(lines) + "\n")


def write_obj(asset: Asset, path: Path, prefix: str = "") -> None:
    """The material of that `prefix` must lie beside `path`."""
    solid, _ = asset.welded()
    corners = np.stack([solid.faces, asset.faces, asset.faces], -1).reshape(-1, 9) + 1
    with store.replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.write(f"mtllib {prefix}material.mtl\nusemtl {prefix}object\n")
        np.savetxt(file, solid.vertices, "v %.9g %.9g %.9g")
        np.savetxt(file, asset.normals, "vn %.5f %.5f %.5f")
        np.savetxt(file, asset.uv, "vt %.6f %.6f")
        np.savetxt(file, corners, "f" + 3 * " %d/%d/%d")
