"""object.glb: a textured mesh; with joints, skinned to one bone a part and animated as filmed."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pygltflib
from PIL import Image
from scipy.spatial.transform import Rotation

from orbitwin.geometry.transforms import compose, unit
from orbitwin.mesh.maps import compute_tangents
from orbitwin.mesh.model import Model, part_name
from orbitwin.runtime import store

GLTF_FROM_OBJECT = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
_JPEG_QUALITY = 92
_SHAPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
_COMPONENTS = {
    "uint8": pygltflib.UNSIGNED_BYTE,
    "uint16": pygltflib.UNSIGNED_SHORT,
    "uint32": pygltflib.UNSIGNED_INT,
    "float32": pygltflib.FLOAT,
}


class _Buffer:
    def __init__(self) -> None:
        self.data = bytearray()
        self.views: list[dict[str, Any]] = []
        self.accessors: list[dict[str, Any]] = []

    def view(self, data: bytes, target: int | None = None) -> int:
        self.views.append(
            {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data), "target": target}
        )
        self.data += data + bytes(-len(data) % 4)
        return len(self.views) - 1

    def accessor(self, rows: np.ndarray, kind: str = "float32", target: int | None = None) -> int:
        rows = rows.reshape(len(rows), -1).astype(kind)
        self.accessors.append(
            {
                "bufferView": self.view(rows.tobytes(), target),
                "componentType": _COMPONENTS[kind],
                "count": len(rows),
                "type": _SHAPES[rows.shape[1]],
                "min": rows.min(0).tolist(),
                "max": rows.max(0).tolist(),
            }
        )
        return len(self.accessors) - 1

    def attribute(self, rows: np.ndarray, kind: str = "float32") -> int:
        return self.accessor(rows, kind, pygltflib.ARRAY_BUFFER)


def jpeg(picture: np.ndarray) -> bytes:
    """With colour at full resolution, which print and normals both need."""
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return file.getvalue()


def write_glb(model: Model, times: Sequence[float], path: Path) -> None:
    """`times` are the views' time stamps."""
    mesh, buffer = model.mesh, _Buffer()
    vertices, normals = (v @ GLTF_FROM_OBJECT.T for v in (mesh.vertices, unit(mesh.normals + 1e-9)))
    attributes = {
        "POSITION": buffer.attribute(vertices),
        "NORMAL": buffer.attribute(normals),
        "TEXCOORD_0": buffer.attribute(mesh.uv),
    }
    index_kind = "uint16" if len(vertices) < 2**16 else "uint32"
    indices = buffer.accessor(mesh.faces.ravel(), index_kind, pygltflib.ELEMENT_ARRAY_BUFFER)
    surface = {"baseColorTexture": {"index": 0}, "metallicFactor": 0.0, "roughnessFactor": 0.9}
    material: dict[str, Any] = {"name": "object", "pbrMetallicRoughness": surface}
    images = {"colour": mesh.texture}
    if mesh.normal_map is not None:
        material["normalTexture"], images["normal"] = {"index": len(images)}, mesh.normal_map
        tangents = compute_tangents(vertices, normals, mesh.uv, mesh.faces)
        attributes["TANGENT"] = buffer.attribute(tangents)
    if mesh.occlusion is not None:
        material["occlusionTexture"], images["occlusion"] = {"index": len(images)}, mesh.occlusion
    document: dict[str, Any] = {
        "asset": {"version": "2.0", "generator": "orbitwin"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": "object", "mesh": 0}],
        "meshes": [
            {
                "name": "object",
                "primitives": [{"attributes": attributes, "indices": indices, "material": 0}],
            }
        ],
        "materials": [material],
        "textures": [{"source": k} for k in range(len(images))],
        "images": [
            {"name": name, "bufferView": buffer.view(jpeg(image)), "mimeType": "image/jpeg"}
            for name, image in images.items()
        ],
    }
    if model.joints:
        padded = np.pad(model.weights, ((0, 0), (0, 2))).astype(np.float32)
        bones = np.argsort(-padded, axis=1)[:, :4]
        weights = np.take_along_axis(padded, bones, 1)
        attributes["JOINTS_0"] = buffer.attribute(bones * (weights > 0), "uint8")
        attributes["WEIGHTS_0"] = buffer.attribute(weights)
        _add_skeleton(document, model, np.array(times), buffer)
    document |= {
        "buffers": [{"byteLength": len(buffer.data)}],
        "bufferViews": buffer.views,
        "accessors": buffer.accessors,
    }
    gltf = pygltflib.GLTF2.gltf_from_json(json.dumps(document))
    gltf.set_binary_blob(bytes(buffer.data))
    with store.replacing(path) as partial:
        gltf.save_binary(partial)


def _add_skeleton(
    document: dict[str, Any], model: Model, times: np.ndarray, buffer: _Buffer
) -> None:
    """Part k's bone is node k + 1."""
    origins = model.origins @ GLTF_FROM_OBJECT.T
    bones: list[dict[str, Any]] = [{"name": part_name(part)} for part in range(len(origins))]
    clock, samplers, channels = buffer.accessor(times), [], []
    for part, joint in enumerate(model.joints, 1):
        offset, motion = (
            origins[part] - origins[joint.parent],
            np.outer(joint.values, GLTF_FROM_OBJECT @ joint.axis),
        )
        bones[part]["translation"] = offset.tolist()
        bones[joint.parent].setdefault("children", []).append(part + 1)
        keys = Rotation.from_rotvec(motion).as_quat() if joint.is_hinge else offset + motion
        samplers.append({"input": clock, "output": buffer.accessor(keys)})
        channels.append(
            {
                "sampler": part - 1,
                "target": {
                    "node": part + 1,
                    "path": "rotation" if joint.is_hinge else "translation",
                },
            }
        )
    unbind = np.array([compose(np.eye(3), -origin).T for origin in origins])
    document["nodes"][0]["skin"] = 0
    document["nodes"] += bones
    document["scenes"][0]["nodes"].append(1)
    document["skins"] = [
        {"joints": list(range(1, len(bones) + 1)), "inverseBindMatrices": buffer.accessor(unbind)}
    ]
    document["animations"] = [{"name": "as filmed", "samplers": samplers, "channels": channels}]
