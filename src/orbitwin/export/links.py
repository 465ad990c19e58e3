"""What a simulator needs of each part: a visual mesh, convex pieces to collide with, and mass."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from orbitwin import progress, store
from orbitwin.errors import ScanError
from orbitwin.geometry.triangles import Triangles
from orbitwin.model import Model, part_name

DENSITY = 500.0  # kg/m^3, about wood's, with the model's unit taken as a metre
TEXTURE = "meshes/texture.png"
_MATERIAL = "material.mtl"
_COLLISION_TRIANGLES = 3000


@dataclass(frozen=True)
class Link:
    name: str
    visual: str  # paths relative to the output folder
    collisions: list[str]
    mass: float
    centre_of_mass: np.ndarray  # [3], from the link's origin
    inertia: np.ndarray  # [3, 3], about the centre of mass


def write_links(model: Model, out: Path) -> list[Link]:
    mesh, links = model.mesh, []
    with store.replacing(out / TEXTURE) as partial:
        Image.fromarray(mesh.texture).save(partial, compress_level=3)
    _write(
        out / "meshes" / _MATERIAL,
        f"newmtl object\nKd 1 1 1\nKs 0 0 0\nmap_Kd {Path(TEXTURE).name}\n",
    )
    for part, origin in enumerate(progress.track(list(model.origins), "collision shapes")):
        name = part_name(part)
        used, faces = np.unique(
            mesh.faces[mesh.parts[mesh.faces[:, 0]] == part], return_inverse=True
        )
        uv = trimesh.visual.TextureVisuals(
            mesh.uv[used] * (1, -1) + (0, 1), trimesh.visual.material.SimpleMaterial(name="object")
        )
        visual = trimesh.Trimesh(
            mesh.vertices[used] - origin,
            faces,
            vertex_normals=mesh.normals[used],
            visual=uv,
            process=False,
        )
        _write(
            out / f"meshes/{name}.obj",
            trimesh.exchange.obj.export_obj(visual, include_normals=True, mtl_name=_MATERIAL),
        )
        solid = trimesh.Trimesh(visual.vertices, visual.faces)
        solid.density = DENSITY
        collisions = []
        for number, piece in enumerate(_convex_pieces(Triangles(solid.vertices, solid.faces))):
            collisions.append(f"meshes/{name}_collision{number:02}.obj")
            _write(
                out / collisions[-1],
                trimesh.exchange.obj.export_obj(trimesh.Trimesh(piece.vertices, piece.faces)),
            )
        links.append(
            Link(
                name,
                f"meshes/{name}.obj",
                collisions,
                float(solid.mass),
                solid.center_mass,
                solid.moment_inertia,
            )
        )
    return links


def remove_links(out: Path) -> None:
    """Remove an earlier run's files, and nothing that a user put beside them."""
    for name in "base", "part[0-9]":
        for pattern in (
            f"{name}.obj",
            f"{name}_collision[0-9][0-9].obj",
            _MATERIAL,
            Path(TEXTURE).name,
        ):
            for path in (out / "meshes").glob(pattern):
                path.unlink()


def _write(path: Path, text: str) -> None:
    with store.replacing(path) as partial:
        partial.write_text(text)


def _convex_pieces(solid: Triangles) -> list[Triangles]:
    with tempfile.TemporaryDirectory(prefix="orbitwin-") as name:
        store.save(Path(name, "solid.npz"), solid.simplified(_COLLISION_TRIANGLES))
        ended = subprocess.run(
            [sys.executable, "-m", "orbitwin.export.convex_process"],
            cwd=name,
            capture_output=True,
            text=True,
        )
        if ended.returncode:
            raise ScanError(
                "A part could not be split into convex pieces "
                f"({ended.stderr[-200:].strip()}). Try another --seed."
            )
        return store.load(Path(name, "pieces.npz"), list[Triangles])
