"""Reads a GLB as a viewer shows it at rest, whatever a 3D editor has done to it since the scan.

trimesh's reader ignores skins, and gives zeros or no texture for what it cannot decode.
"""

import io
import struct
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pygltflib
from PIL import Image
from scipy.spatial.transform import Rotation
from trimesh import Trimesh
from trimesh.visual.material import PBRMaterial, pack

from orbitwin.errors import InputError
from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.trajectory import move_joint
from orbitwin.geometry.transforms import compose, transform_each, unit
from orbitwin.io.asset import Asset
from orbitwin.io.gltf import GLTF_FROM_OBJECT
from orbitwin.mesh.model import part_name
from orbitwin.settings import MAX_PARTS

_OBJECT_FROM_GLTF = compose(GLTF_FROM_OBJECT.T, np.zeros(3))
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_NUMBERS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_PARTS = {part_name(part): part for part in range(MAX_PARTS)}
_BONE_TOLERANCE = 1e-3  # of the model's size, or radians: an editor's rounding is far less
_DAMAGE = struct.error, OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError


def read_glb(path: Path, joints: Sequence[Joint] = ()) -> Asset:
    """In the object frame. The scan's `joints` follow the file's bones; with no bones left, or
    no `joints` given, the model is one part."""
    file, asset = _open(path)
    if not (joints and file.bones):
        return replace(asset, parts=0 * asset.parts)
    if (similarity := _follow_bones(file.bones, joints, asset)) is None:
        raise InputError(
            f"The parts in {path} no longer fit the scan's joints. Move, turn or scale the model "
            "as a whole, keep every part, and save it in its rest pose. OBJ, PLY and STL need no "
            "joints."
        )
    return replace(asset, joints=[move_joint(joint, similarity) for joint in joints])


def read_unmoved(path: Path) -> Asset:
    """Where the scan's cameras see it, though an editor has moved its node or its bones."""
    file, asset = _open(path)
    _, pose = max(file.placements, key=lambda placement: placement[0])
    return asset.moved(_OBJECT_FROM_GLTF @ np.linalg.inv(pose))


def _open(path: Path) -> tuple["_File", Asset]:
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            file = _File(pygltflib.GLTF2.load_binary(path))
            return file, file.merge_primitives()
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged, or cannot be read ({error}). Save it again as a plain GLB, or "
            "run the scan again to restore it."
        ) from None


def _follow_bones(
    bones: dict[int, np.ndarray], joints: Sequence[Joint], asset: Asset
) -> np.ndarray | None:
    """The similarity that takes the scan's bones to the file's, if there is one."""
    parts = list(range(len(joints) + 1))
    if not sorted(bones) == np.unique(asset.parts[asset.faces[:, 0]]).tolist() == parts:
        return None
    poses = np.array([bones[part] for part in parts])
    turn = unit(poses[0, :3, :3])
    pivots = np.array([joint.pivot for joint in joints]) @ turn.T
    found, length = poses[1:, :3, 3] - poses[0, :3, 3], np.linalg.norm(pivots)
    # An editor may have baked its scale into the bones' places.
    scale = np.linalg.norm(found) / length if length else np.linalg.norm(poses[0, :3, 0])
    errors = (
        (found - scale * pivots) / asset.longest_side,
        poses[:, :3, :3] / np.cbrt(np.linalg.det(poses))[:, None, None] - turn,
        turn @ turn.T - np.eye(3),
        np.linalg.det(turn) - 1,
    )
    fits = all(np.abs(error).max() < _BONE_TOLERANCE for error in errors)
    return compose(scale * turn, poses[0, :3, 3]) if fits else None


class _File:
    def __init__(self, gltf: Any) -> None:
        if gltf.extensionsRequired:
            raise ValueError(f"it needs {', '.join(gltf.extensionsRequired)}")
        self.gltf, self.blob = gltf, gltf.binary_blob()
        self.material = cache(self._read_material)
        self.placements = list[tuple[int, np.ndarray]]()  # each primitive's size and pose
        roots = gltf.scenes[gltf.scene or 0].nodes
        self.nodes = dict(self._place_nodes(roots, _OBJECT_FROM_GLTF, 0))
        self.bones = {
            self.nodes[node][1]: self.nodes[node][0] @ _OBJECT_FROM_GLTF.T
            for skin in gltf.skins
            for node in skin.joints
            if gltf.nodes[node].name in _PARTS
        }

    def merge_primitives(self) -> Asset:
        """Several materials become one atlas."""
        primitives = [
            self._read_primitive(primitive, node)
            for node in self.nodes
            if (mesh := self.gltf.nodes[node].mesh) is not None
            for primitive in self.gltf.meshes[mesh].primitives
            if primitive.mode >= pygltflib.TRIANGLES
        ]
        if not primitives:
            raise ValueError("it holds no triangles")
        vertices, normals, uvs, parts, faces, materials = zip(*primitives, strict=True)
        firsts = np.cumsum([0, *map(len, vertices[:-1])])
        material, uv = pack(materials, uvs)
        maps = {
            "texture": material.baseColorTexture,
            "normal": material.normalTexture,
            "occlusion": material.occlusionTexture,
        }
        asset = Asset(
            np.vstack(vertices),
            np.vstack(normals),
            uv,
            np.concatenate(parts),
            np.vstack([rows + first for rows, first in zip(faces, firsts, strict=True)]),
            {name: picture.convert("RGB") for name, picture in maps.items() if picture},
            [],
        )
        if not (np.isfinite(asset.vertices).all() and np.isfinite(uv).all() and asset.longest_side):
            raise ValueError("its vertices are not finite, or all in one spot")
        return asset

    def _place_nodes(
        self, nodes: list[int], above: np.ndarray, carrier: int
    ) -> Iterator[tuple[int, tuple[np.ndarray, int]]]:
        """Each node's pose in the object frame, and the part that carries it."""
        for index in nodes:
            node = self.gltf.nodes[index]
            turn = Rotation.from_quat(node.rotation or [0, 0, 0, 1]).as_matrix()
            local = compose(turn * (node.scale or 1), np.array(node.translation or 0))
            pose = above @ (np.reshape(node.matrix, (4, 4)).T if node.matrix else local)
            part = _PARTS.get(node.name, carrier)
            yield index, (pose, part)
            yield from self._place_nodes(node.children or [], pose, part)

    def _read_primitive(self, primitive: Any, node: int) -> tuple[Any, ...]:
        if primitive.mode != pygltflib.TRIANGLES:
            raise ValueError("it has triangle strips or fans")
        attributes = primitive.attributes
        vertices = self._read_rows(attributes.POSITION).astype(float)
        count = len(vertices)
        corners = self._read_rows(primitive.indices, np.arange(count))
        faces = corners.reshape(-1, 3).astype(int)
        if faces.max() >= count:
            raise ValueError("a triangle names a vertex that it lacks")
        poses, parts = self._pose_vertices(attributes, node, count)
        self.placements.append((count, poses[0]))
        normals = self._read_rows(attributes.NORMAL)
        if normals is None:
            normals = Trimesh(vertices, faces, process=False).vertex_normals
        normals = np.einsum("nji,nj->ni", np.linalg.inv(poses[:, :3, :3]), normals)
        faces = np.where(np.linalg.det(poses[faces[:, :1]]) < 0, faces[:, ::-1], faces)
        uv = self._read_rows(attributes.TEXCOORD_0, np.zeros(2)) * np.full((count, 2), (1, -1))
        uv[:, 1] += 1
        material = self.material(primitive.material)
        return transform_each(poses, vertices), unit(normals), uv, parts, faces, material

    def _pose_vertices(
        self, attributes: Any, node: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """[N, 4, 4] and [N]. Parts are rigid, so each vertex follows its heaviest bone."""
        if (index := self.gltf.nodes[node].skin) is None or attributes.JOINTS_0 is None:
            pose, part = self.nodes[node]
            return np.tile(pose, (count, 1, 1)), np.full(count, part)
        skin = self.gltf.skins[index]
        poses, parts = map(np.array, zip(*(self.nodes[bone] for bone in skin.joints), strict=True))
        unbind = self._read_rows(skin.inverseBindMatrices, np.eye(4)).reshape(-1, 4, 4).mT
        heaviest = self._read_rows(attributes.WEIGHTS_0).argmax(1)
        bones = self._read_rows(attributes.JOINTS_0)[np.arange(count), heaviest]
        return (poses @ unbind)[bones], parts[bones]

    def _read_material(self, index: int | None) -> PBRMaterial:
        material = pygltflib.Material() if index is None else self.gltf.materials[index]
        surface = material.pbrMetallicRoughness or pygltflib.PbrMetallicRoughness()
        colour = self._read_image(surface.baseColorTexture) or Image.new("RGB", (4, 4), "white")
        tint = np.power(surface.baseColorFactor or [1, 1, 1], 1 / 2.2)[:3]  # from linear light
        return PBRMaterial(
            baseColorTexture=colour.point(np.outer(tint, range(256)).round().ravel().tolist()),
            normalTexture=self._read_image(material.normalTexture),
            occlusionTexture=self._read_image(material.occlusionTexture),
        )

    def _read_image(self, slot: Any) -> Image.Image | None:
        if slot is None:
            return None
        if slot.texCoord or "KHR_texture_transform" in (slot.extensions or {}):
            raise ValueError("a texture has a transform, or a second UV map")
        image = self.gltf.images[self.gltf.textures[slot.index].source]
        return Image.open(io.BytesIO(self._read_view(image.bufferView))).convert("RGB")

    def _read_rows(self, index: int | None, default: np.ndarray | None = None) -> Any:
        if index is None:
            return default
        accessor = self.gltf.accessors[index]
        if accessor.sparse:
            raise ValueError("it has sparse accessors")
        number, width = np.dtype(_NUMBERS[accessor.componentType]), _WIDTHS[accessor.type]
        stride = self.gltf.bufferViews[accessor.bufferView].byteStride or width * number.itemsize
        data, strides = self._read_view(accessor.bufferView), (stride, number.itemsize)
        rows = np.ndarray((accessor.count, width), number, data, accessor.byteOffset or 0, strides)
        return rows / np.iinfo(number).max if accessor.normalized else rows

    def _read_view(self, index: int | None) -> bytes:
        if index is None or self.gltf.buffers[self.gltf.bufferViews[index].buffer].uri:
            raise ValueError("some of its data lie outside it")
        view = self.gltf.bufferViews[index]
        start = view.byteOffset or 0
        if len(self.blob) < start + view.byteLength:
            raise ValueError("it ends early")
        return bytes(self.blob[start : start + view.byteLength])
