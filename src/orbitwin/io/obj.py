"""Wavefront OBJ with a texture. Seams repeat texture coordinates but no vertex, so it is closed."""

from pathlib import Path

import numpy as np
from PIL import Image

from orbitwin.runtime import store

MATERIAL, TEXTURE = "material.mtl", "texture.png"


def write_material(texture: Image.Image, folder: Path) -> None:
    with store.replacing(folder / TEXTURE) as partial:
        texture.save(partial, compress_level=3)
    store.write_text(folder / MATERIAL, f"newmtl object\nKd 1 1 1\nKs 0 0 0\nmap_Kd {TEXTURE}\n")


def write_obj(
    vertices: np.ndarray, normals: np.ndarray, uv: np.ndarray, faces: np.ndarray, path: Path
) -> None:
    """`uv` is from the texture's bottom left. The material must lie beside `path`."""
    places, first, numbers = np.unique(vertices, True, True, axis=0)
    corners = np.stack([numbers[faces], faces, numbers[faces]], -1).reshape(-1, 9) + 1
    with store.replacing(path) as partial, partial.open("w") as file:
        file.write(f"mtllib {MATERIAL}\nusemtl object\n")
        np.savetxt(file, places, "v %.9g %.9g %.9g")
        np.savetxt(file, normals[first], "vn %.5f %.5f %.5f")
        np.savetxt(file, uv, "vt %.6f %.6f")
        np.savetxt(file, corners, "f" + 3 * " %d/%d/%d")
