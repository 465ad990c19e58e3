"""Unwrap a mesh, and bake its colour from the frames and its maps from the full surface."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
import trimesh

from orbitwin.geometry.triangles import Triangles, joined, planar_areas
from orbitwin.mesh import blending, maps
from orbitwin.mesh.alignment import align
from orbitwin.mesh.tessellation import FullSurface, Tessellation, tessellate, vertex_normals
from orbitwin.mesh.texels import Texels
from orbitwin.mesh.unwrap import unwrap
from orbitwin.mesh.views import Views, sight
from orbitwin.runtime import progress
from orbitwin.runtime.threads import ahead, f32, in_background, with_progress

_LARGEST_MAP = 2048  # texels; the full surface holds no more
_SIDE_PER_ORIGINAL = 64  # texels; so 32 frames are read from the input for a texture of 2,048
_SHARPENING, _SHARPENING_PX = 0.5, 0.8  # undoes the blur of interpolating and averaging frames


@dataclass(frozen=True)
class UnwrappedMesh:
    vertices: np.ndarray  # [N, 3]; those on the atlas's seams are repeated
    normals: np.ndarray  # [N, 3]
    parts: np.ndarray  # [N]: the part that each vertex belongs to
    faces: np.ndarray  # [F, 3]
    uv: np.ndarray  # [N, 2], from the texture's top left


@dataclass(frozen=True)
class TexturedMesh(UnwrappedMesh):
    texture: np.ndarray  # [S, S, 3], sRGB bytes
    seen: np.ndarray  # [N]: whether some frame shows the vertex
    seen_share: float  # of the surface's area, that some frame shows
    normal_map: np.ndarray | None = None  # [M, M, 3], bytes, in the tangent frames
    occlusion: np.ndarray | None = None  # [M, M], bytes; 255 is open to the whole sky
    shading: np.ndarray | None = None  # [N, 1]: a side light that was taken out of the texture


def unwrap_parts(meshes: Sequence[Triangles], side: int) -> UnwrappedMesh:
    """One mesh and one atlas for all parts."""
    progress.say("  unwrapping")
    whole = joined(meshes)
    originals, faces, uv = unwrap(whole, side)
    vertices, normals = whole.vertices[originals], vertex_normals(whole)[originals]
    parts = np.repeat(np.arange(len(meshes)), [len(mesh.vertices) for mesh in meshes])[originals]
    return UnwrappedMesh(vertices, normals, parts, faces, uv)


def bake(
    mesh: UnwrappedMesh, surfaces: Sequence[FullSurface], views: Views, side: int
) -> TexturedMesh:
    """The `mesh` stands for the `surfaces` of its parts."""
    tangents = maps.compute_tangents(mesh.vertices, mesh.normals, mesh.uv, mesh.faces)
    frames = np.hstack([mesh.normals, tangents])
    fine = tessellate(Triangles(mesh.vertices, mesh.faces), mesh.parts, mesh.uv, frames, surfaces)
    shading = in_background(partial(_bake_maps, fine, surfaces, min(side // 2, _LARGEST_MAP)))
    texture, seen, lift = _bake_colour(fine, views, side)
    normal_map, occlusion = shading.result()
    areas = trimesh.triangles.area(fine.vertices[fine.faces])
    own = fine.welded[: len(mesh.vertices)]
    return TexturedMesh(
        **vars(mesh),
        texture=texture,
        seen=seen[own],
        seen_share=float(np.average(seen[fine.faces].mean(1), weights=areas)),
        normal_map=normal_map,
        occlusion=occlusion,
        shading=None if (lift == 1).all() else 1 / lift[own, None],
    )


def _bake_maps(
    fine: Tessellation, surfaces: Sequence[FullSurface], side: int
) -> tuple[np.ndarray, np.ndarray]:
    texels = Texels.of(fine.uv, fine.atlas_faces, side)
    return maps.bake_normals(texels, fine, surfaces), maps.bake_occlusion(texels, fine)


def _bake_colour(fine: Tessellation, views: Views, side: int) -> tuple[np.ndarray, ...]:
    """The texture, which vertices are seen, and by how much each was brightened."""
    sightings = with_progress(
        partial(sight, fine, views), range(len(views.cameras)), "weighing frames"
    )
    colours, clarity, merits, sureness = (
        np.array([getattr(each, name) for each in sightings])
        for name in ("colours", "clarity", "merit", "sureness")
    )
    tone = blending.find_tone(fine, colours, clarity)
    merits *= tone.agreement / np.maximum(merits.max(0), 1e-20)
    flow, contrast = align(sightings, merits**2)
    edge_texels = side * _uv_per_length(fine) * fine.edge
    wanted = edge_texels / np.median([each.edge_px for each in sightings])
    scales = views.choose_scales(wanted, side // _SIDE_PER_ORIGINAL)
    merits *= scales[:, None] ** 2
    trusted = blending.trust(sureness)
    weights = blending.choose_views(merits * contrast**2) * trusted
    base = blending.fill_unseen(fine, tone.colours, trusted) * (1 - weights.sum(0))[:, None]
    base += np.einsum("vn,vnc->nc", weights, tone.offsets)
    lift = blending.even_backlight(fine, tone.colours, trusted)
    base, weights = base * lift[:, None], weights * lift

    texels = Texels.of(fine.uv, fine.atlas_faces, side)
    sums = texels.new_sums(base[fine.welded])
    used = np.flatnonzero(weights.any(1)).tolist()
    for view, image in progress.track(ahead(views.read_scaled(used, scales)), "baking", len(used)):
        scale = f32(image.shape[1::-1] / views.cameras[view].size)
        low = (sightings[view].corner * scale).astype(int)
        high = low + (sightings[view].grey.shape[::-1] * scale).astype(int) + 1
        picture = image[low[1] : high[1], low[0] : high[0]].astype(np.float32)
        blurred = cv2.GaussianBlur(picture, (0, 0), _SHARPENING_PX)
        picture = cv2.addWeighted(picture, 1 + _SHARPENING, blurred, -_SHARPENING, 0)
        picture = cv2.transform(picture, np.diag(1 / tone.gains[view]))
        pixels = (sightings[view].pixels + flow[view]) * scale - low
        texels.add_picture(sums, picture, pixels[fine.welded], weights[view, fine.welded])
    return texels.texture(sums), clarity.max(0) > 0, lift


def _uv_per_length(fine: Tessellation) -> float:
    covered = planar_areas(fine.uv[fine.atlas_faces]).sum()
    return float(np.sqrt(covered / trimesh.triangles.area(fine.vertices[fine.faces]).sum()))
