"""A closed mesh cut to a box, and still closed."""

import manifold3d
import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.triangles import Triangles


def crop_mesh(mesh: Triangles, mesh_from_box: np.ndarray, box: Box) -> Triangles:
    """With no faces, if the box holds none of it."""
    block = manifold3d.Manifold.cube(box.size).translate(box.low).transform(mesh_from_box[:3])
    cut = (mesh.to_manifold() ^ block).to_mesh()
    return Triangles(np.array(cut.vert_properties, float), np.array(cut.tri_verts, int))
