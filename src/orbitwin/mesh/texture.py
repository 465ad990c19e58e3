"""Unwrap a mesh and bake its texture from the frames.

Each vertex first picks the few frames that see it best: visible, face on, away from depth edges,
and near the frames' consensus colour, which leaves out highlights and occluders. Texels then blend
those frames, each levelled to a common exposure.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import trimesh
import xatlas
from scipy.spatial import KDTree

from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import transform_grouped, unit
from orbitwin.geometry.triangles import Triangles
from orbitwin.geometry.visibility import Projection
from orbitwin.runtime import progress
from orbitwin.runtime.threads import in_parallel, in_ranges, kernel
from orbitwin.vision import pictures
from orbitwin.vision.exposure import exposure_gain

_BLENDED_VIEWS = 7
_DEPTH_TOLERANCE = 0.006  # of the mesh's diagonal
_EDGE_PX = 3.0  # nearer than this to a depth edge, a pixel may hold background
_COLOUR_TOLERANCE = 30.0  # grey levels, of the Cauchy weights
_GUTTER = 3  # texels


@dataclass(frozen=True)
class TexturedMesh:
    vertices: np.ndarray  # [N, 3]; those on the atlas's seams are repeated
    normals: np.ndarray  # [N, 3]
    parts: np.ndarray  # [N]: the part that each vertex belongs to
    faces: np.ndarray  # [F, 3]
    uv: np.ndarray  # [N, 2], from the texture's top left
    texture: np.ndarray  # [S, S, 3], sRGB bytes
    seen_share: float  # of the surface's area, that some frame shows
    # [V]: each frame's NCC with the colours that the frames agree on; NaN if hidden
    ncc: np.ndarray
    psnr: np.ndarray  # [V]: the same in decibels, allowing for its exposure
    normal_map: np.ndarray | None = None  # [M, M, 3], bytes, in the tangent frames
    occlusion: np.ndarray | None = None  # [M, M], bytes; 255 is open to the whole sky


def bake(
    meshes: Sequence[Triangles],
    world_from_parts: np.ndarray,
    cameras: Sequence[Camera],
    read: Callable[[int], np.ndarray],
    occluders: Sequence[np.ndarray],
    held_out: np.ndarray,
    side: int,
) -> TexturedMesh:
    """One mesh and one atlas for all parts, posed by [P, V, 4, 4]. `read` gives the pictures.

    The frames that are `held_out` give no colour, and are only compared with the result.
    """
    mesh: Any = trimesh.util.concatenate(
        [trimesh.Trimesh(m.vertices, m.faces, process=False) for m in meshes]
    )
    parts = np.repeat(np.arange(len(meshes)), [len(m.vertices) for m in meshes])
    vertices, faces, normals = map(np.array, (mesh.vertices, mesh.faces, mesh.vertex_normals))
    tolerance = _DEPTH_TOLERANCE * mesh.scale

    def observe(view: int) -> tuple[np.ndarray, np.ndarray]:
        poses = world_from_parts[:, view]
        posed = transform_grouped(poses, vertices, parts)
        turned = transform_grouped(poses, vertices + normals, parts) - posed
        hidden = pictures.stretched(occluders[view], cameras[view])
        return _observe_vertices(posed, faces, turned, cameras[view], read(view), hidden, tolerance)

    observed = in_parallel(observe, range(len(cameras)))
    progress.say("  unwrapping")
    originals, atlas_faces, uv = _unwrap(vertices, faces, side)
    colours, merits = (np.array(column) for column in zip(*observed, strict=True))
    gains, consensus, weights = _find_consensus(colours, merits * ~held_out[:, None])
    seen = np.count_nonzero(weights, axis=0) > 0
    ncc = _ncc(colours.mean(2), consensus.mean(1), merits * seen)
    # By place and by normal, or the back of a wall would take the colour of its other side.
    keys = np.hstack([vertices, 0.1 * mesh.scale * normals])
    nearest_seen = KDTree(keys[seen]).query(keys[~seen], 16, eps=0.5)[1]
    consensus[~seen] = consensus[seen][np.minimum(nearest_seen, seen.sum() - 1)].mean(1)

    texels = raster.rasterise(uv * side, np.ones(len(uv)), atlas_faces, (side, side))
    owner, shares = texels.face[texels.covered], texels.weights[texels.covered]
    corners = originals[atlas_faces].astype(np.int32)
    sums = 1e-4 * texels.blend(corners, np.column_stack([consensus, np.ones(len(vertices))]))
    for view in progress.track(np.flatnonzero(weights.any(1)).tolist(), "baking"):
        camera = cameras[view]
        posed = transform_grouped(world_from_parts[:, view], vertices, parts)
        local = trimesh.transform_points(posed, camera.camera_from_world)
        lens = np.concatenate([camera.focal, camera.centre, camera.distortion, [camera.is_fisheye]])
        depth = raster.render(posed, faces, camera).depth + np.float32(2 * tolerance)
        used = weights[view][corners].any(1)
        in_ranges(
            _gather,
            len(owner),
            owner,
            shares,
            corners,
            used,
            local,
            weights[view],
            lens,
            depth,
            read(view),
            gains[view],
            sums,
        )
    texture = np.zeros((side, side, 3), np.float32)
    texture[texels.covered] = sums[:, :3] / sums[:, 3:]
    texture = _spread_into_gutters(texture, texels.covered)
    seen_share = float(mesh.area_faces @ seen[faces].mean(1) / mesh.area)
    return TexturedMesh(
        vertices[originals],
        normals[originals],
        parts[originals],
        atlas_faces,
        uv,
        texture,
        seen_share,
        ncc,
        _psnr(colours, consensus, merits * seen),
    )


def _unwrap(
    vertices: np.ndarray, faces: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    atlas, packing, charting = xatlas.Atlas(), xatlas.PackOptions(), xatlas.ChartOptions()
    # xatlas drops faces below a fixed area, so the mesh goes in at a size where none is that small.
    scaled = vertices * 1000 / np.ptp(vertices, axis=0).max()
    atlas.add_mesh(scaled.astype(np.float32), faces.astype(np.uint32))
    packing.resolution, packing.padding = side // 2, _GUTTER // 2  # packing is slow at full size
    charting.max_chart_area = 300**2  # large charts take most of the time
    atlas.generate(charting, packing)
    originals, atlas_faces, uv = atlas[0]
    return originals, atlas_faces.astype(np.int32), uv


def _observe_vertices(
    vertices: np.ndarray,
    faces: np.ndarray,
    normals: np.ndarray,
    camera: Camera,
    image: np.ndarray,
    hidden: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's colour in one frame, and how well the frame shows it."""
    seen = Projection.of(vertices, camera)
    buffer = np.minimum(raster.rasterise(seen.pixels, seen.depth, faces, camera.shape).depth, 1e9)
    buffer[hidden] = 0
    edges = cv2.morphologyEx(buffer, cv2.MORPH_GRADIENT, np.ones((3, 3))) > 5 * tolerance
    to_edge = cv2.distanceTransform(np.pad(~edges[1:-1, 1:-1], 1).astype(np.uint8), cv2.DIST_L2, 3)
    facing = np.maximum((unit(camera.position - vertices) * normals).sum(1), 0)
    merit = seen.visible(buffer, tolerance) * np.clip(seen.sample(to_edge) / _EDGE_PX, 0.1, 1) ** 2
    merit *= (facing * camera.focal[0] / np.maximum(seen.depth, 1e-9)) ** 2
    return seen.sample(cv2.blur(image, (3, 3))).astype(np.float32), merit.astype(np.float32)


def _gains(colours: np.ndarray, consensus: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[V, 3]"""
    pairs = zip(colours, weights, strict=True)
    return np.array([exposure_gain(seen, consensus, weight, np.inf) for seen, weight in pairs])


def _find_consensus(
    colours: np.ndarray, merits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each frame's gain [V, 3], each vertex's colour [N, 3], and the frames' weights [V, N]."""
    merits = merits / np.maximum(merits.max(0), 1e-20)
    gains, weights = np.ones((len(colours), 3), np.float32), merits
    for _ in range(6):
        levelled = colours / gains[:, None]
        consensus = np.einsum("vn,vnc->nc", _shares(weights, 0), levelled)
        squared_error = ((levelled - consensus) ** 2).sum(-1) / _COLOUR_TOLERANCE**2
        weights = merits / (1 + squared_error)
        gains = _gains(colours, consensus, weights)
        gains /= np.median(gains, 0)
    # Less the weight of the first frame left out, so that frames fade in and out with no seam.
    if len(weights) > _BLENDED_VIEWS:
        cut = np.sort(weights, 0)[-_BLENDED_VIEWS - 1]
        weights = (weights - 0.95 * cut) * (weights > cut)
    return gains, consensus, _shares(weights, 0)


def _shares(weights: np.ndarray, axis: int) -> np.ndarray:
    return weights / np.maximum(weights.sum(axis, keepdims=True), 1e-20)


def _ncc(greys: np.ndarray, consensus: np.ndarray, merits: np.ndarray) -> np.ndarray:
    shares = _shares(merits, 1)
    seen, agreed = (grey - (shares * grey).sum(1, keepdims=True) for grey in (greys, consensus))
    spread = (shares * seen**2).sum(1) * (shares * agreed**2).sum(1)
    shows_enough = np.count_nonzero(merits, 1) > 0.2 * np.median(np.count_nonzero(merits, 1))
    return np.where(shows_enough, (shares * seen * agreed).sum(1) / np.sqrt(spread + 1e-6), np.nan)


def _psnr(colours: np.ndarray, consensus: np.ndarray, merits: np.ndarray) -> np.ndarray:
    shares = _shares(merits, 1)
    gains = _gains(colours, consensus, merits)
    squares = (shares * ((colours - gains[:, None] * consensus) ** 2).mean(2)).sum(1)
    return 10 * np.log10(255**2 / (squares + 1e-3))


@kernel
def _gather(
    first: int,
    last: int,
    owner: np.ndarray,
    shares: np.ndarray,
    corners: np.ndarray,
    used: np.ndarray,
    local: np.ndarray,
    weights: np.ndarray,
    lens: np.ndarray,
    depth: np.ndarray,
    image: np.ndarray,
    gain: np.ndarray,
    sums: np.ndarray,
) -> None:
    for n in range(first, last):
        if not used[owner[n]]:
            continue
        x, y, z, weight = 0.0, 0.0, 0.0, 0.0
        for k in range(3):
            vertex, share = corners[owner[n], k], shares[n, k]
            x, y, z = (
                x + share * local[vertex, 0],
                y + share * local[vertex, 1],
                z + share * local[vertex, 2],
            )
            weight += share * weights[vertex]
        if lens[8]:  # a fisheye
            off_axis = np.hypot(x, y) + 1e-12
            x, y = x * np.arctan2(off_axis, z) / off_axis, y * np.arctan2(off_axis, z) / off_axis
        else:
            x, y = x / z, y / z
        r2 = x * x + y * y
        bend = 1 + r2 * (lens[4] + r2 * lens[5]) + 2 * (lens[7] * x + lens[6] * y)
        u = lens[0] * (x * bend + lens[7] * r2) + lens[2] - 0.5
        v = lens[1] * (y * bend + lens[6] * r2) + lens[3] - 0.5
        if not (0 <= u < image.shape[1] - 1 and 0 <= v < image.shape[0] - 1):
            continue
        for k in range(4):
            i, j = int(v) + (k >> 1), int(u) + (k & 1)
            if 0 < z < depth[i, j] < np.inf:
                share = weight * (1 - abs(v - i)) * (1 - abs(u - j))
                for channel in range(3):
                    sums[n, channel] += share * image[i, j, channel] / gain[channel]
                sums[n, 3] += share


def _spread_into_gutters(texture: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Filtering reads past a chart's edge, and must find the chart's own colour there."""
    known = covered.astype(np.float32)
    for _ in range(2):
        around = cv2.blur(known, (3, 3))
        rim = (known == 0) & (around > 0.05)
        texture[rim] = cv2.blur(texture, (3, 3))[rim] / around[rim, None]
        known[rim] = 1
    return np.clip(pictures.filled(texture, known) + 0.5, 0, 255).astype(np.uint8)
