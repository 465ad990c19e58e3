"""object.glb"""

from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from orbitwin import store
from orbitwin.surface.texturing import TexturedMesh

GLTF_FROM_OBJECT = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


def write_glb(mesh: TexturedMesh, path: Path) -> None:
    material = trimesh.visual.material.PBRMaterial(
        "object",
        baseColorTexture=Image.fromarray(mesh.texture),
        metallicFactor=0.0,
        roughnessFactor=0.9,
    )
    model = trimesh.Trimesh(
        mesh.vertices @ GLTF_FROM_OBJECT.T,
        mesh.faces,
        vertex_normals=mesh.normals @ GLTF_FROM_OBJECT.T,
        # trimesh counts V from the bottom.
        visual=trimesh.visual.TextureVisuals(mesh.uv * (1, -1) + (0, 1), material),
        process=False,
    )
    with store.replacing(path) as partial:
        partial.write_bytes(
            trimesh.exchange.gltf.export_glb(trimesh.Scene({"object": model}), include_normals=True)
        )
