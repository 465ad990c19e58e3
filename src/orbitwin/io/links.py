"""What a simulator needs of each part: a visual mesh, convex pieces to collide with, and mass."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from orbitwin.geometry.box import Box
from orbitwin.geometry.triangles import Triangles
from orbitwin.io import obj
from orbitwin.mesh.clearance import cleared
from orbitwin.mesh.model import Model, part_name
from orbitwin.runtime import progress, store
from orbitwin.runtime.processes import run_child
from orbitwin.runtime.threads import in_parallel

DENSITY = 500.0  # kg/m^3, about wood's
TEXTURE = f"meshes/{obj.TEXTURE}"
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
    mesh, solids = model.mesh, []
    obj.write_material(Image.fromarray(mesh.texture), out / "meshes")
    for part, origin in enumerate(model.origins):
        used, faces = np.unique(
            mesh.faces[mesh.parts[mesh.faces[:, 0]] == part], return_inverse=True
        )
        uv, path = mesh.uv[used] * (1, -1) + (0, 1), out / f"meshes/{part_name(part)}.obj"
        obj.write_obj(mesh.vertices[used] - origin, mesh.normals[used], uv, faces, path)
        vertices, numbers = np.unique(mesh.vertices[used], return_inverse=True, axis=0)
        solids.append(Triangles(vertices, numbers[faces]))
    pieces = progress.track(in_parallel(_convex_pieces, solids), "collision shapes", len(solids))
    trimmed = cleared(list(pieces), model.joints, Box.around(mesh.vertices).diagonal)
    return [
        _link(part_name(part), solid, own, origin, out)
        for part, (solid, own, origin) in enumerate(
            zip(solids, trimmed, model.origins, strict=True)
        )
    ]


def _link(
    name: str, solid: Triangles, pieces: list[Triangles], origin: np.ndarray, out: Path
) -> Link:
    collisions = [f"meshes/{name}_collision{number:02}.obj" for number in range(len(pieces))]
    for path, piece in zip(collisions, pieces, strict=True):
        bare = trimesh.Trimesh(piece.vertices - origin, piece.faces, process=False)
        store.write_text(out / path, trimesh.exchange.obj.export_obj(bare))
    body = trimesh.Trimesh(solid.vertices - origin, solid.faces, process=False)
    body.density = DENSITY
    return Link(
        name,
        f"meshes/{name}.obj",
        collisions,
        float(body.mass),
        body.center_mass,
        body.moment_inertia,
    )


def _convex_pieces(solid: Triangles) -> list[Triangles]:
    coarse = solid.simplified(_COLLISION_TRIANGLES)
    return run_child("orbitwin.mesh.convex_process", coarse, list[Triangles])
