"""The object frame: where the model stands, which way it faces, and how large it is."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import trimesh

from orbitwin.capture.choices import Crop
from orbitwin.discovery.discover import Discovery
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly, surface_normals
from orbitwin.geometry.squaring import level_up, square_axes
from orbitwin.geometry.transforms import compose, transform_points, unit
from orbitwin.mesh.texture import TexturedMesh
from orbitwin.motion.marker_scale import MarkerScale
from orbitwin.options import Options

_SAMPLES = 4000  # of the surface; they fix a face's direction to about 0.1 degrees


@dataclass(frozen=True)
class Placement:
    object_from_support: np.ndarray  # [4, 4], a similarity
    points: np.ndarray  # [N, 3]: those that discovery chose, in the object frame
    box: Box  # round them
    size: dict[str, Any]  # of the model, as the report gives it


def place(
    found: Discovery,
    mesh: TexturedMesh | None,
    cameras: dict[int, Camera],
    markers: MarkerScale | None,
    options: Options,
) -> Placement:
    """Stands the `mesh` on Z = 0, or with none the discovered points. `cameras` are by source
    index, and the model faces the first. All are in the support frame."""
    choices, first = options.choices.in_frame_of(cameras), next(iter(cameras.values()))
    points = _cropped(found.points, choices.crop)
    up, turn = (None, options.up) if options.up is None or not options.known else (found.up, None)
    axes = orient(found, mesh, first, up if choices.up is None else choices.up, turn)
    extent = Box.around((mesh.vertices if mesh else points) @ axes.T)
    if not mesh and found.has_ground and np.allclose(axes[2], [0, 0, 1]):
        extent.low[2] = 0  # the points stop short of the floor

    longest = float(extent.size.max())
    # A surface, and a click on it, is good to about a pixel.
    pixel = orbit.distance_to([*cameras.values()], points.mean(0)) / first.focal.mean()
    size: dict[str, Any] = {"source": "size" if options.size else None, "uncertainty": None}
    scale = (options.size or 1) / longest
    if markers:
        scale, share = markers.metres, markers.uncertainty
        size |= {"source": "markers", "markers": markers.count, "dictionary": markers.dictionary}
    elif length := choices.length:
        scale, size["source"] = length.metres_per_unit, "length"
        share = np.sqrt(2) * pixel * scale / length.metres
    if markers or choices.length:
        size["uncertainty"] = float(scale * np.hypot(share * longest, pixel))

    move = compose(scale * axes, -scale * np.array([*extent.centre[:2], extent.low[2]]))
    box = Box.around(points := transform_points(move, points))
    box.low[2] = 0
    return Placement(move, points, box, {"extent": (scale * extent.size).tolist(), **size})


def orient(
    found: Discovery,
    mesh: TexturedMesh | None,
    first: Camera,
    up: np.ndarray | None = None,
    turn: np.ndarray | None = None,
) -> np.ndarray:
    """The object frame's axes, as rows. `up` is the user's, in the support frame; `turn` is another
    up, in the object frame that there would be without it."""
    if mesh:
        points, normals = _sample(mesh.vertices, mesh.faces)
        # It stands on its root, whatever the angle of a lid.
        root_normals = _sample(mesh.vertices, mesh.faces[mesh.parts[mesh.faces[:, 0]] == 0])[1]
    else:
        points = found.points[evenly(len(found.points), _SAMPLES)]
        # No point lies on the side that is against the support, one of six.
        hidden = np.tile([0.0, 0, 1], (found.has_ground * len(points) // 5, 1))
        normals = root_normals = np.vstack([surface_normals(points), hidden])
    if up is None:
        is_on_floor = found.has_ground and np.allclose(found.up, [0, 0, 1])
        up = found.up if is_on_floor else level_up(root_normals, found.up)
    # A camera that looks straight down has the far side at the top of its picture.
    away = unit(points.mean(0) - first.position) - 0.05 * first.world_from_camera[:3, 1]
    axes = square_axes(points, normals, up, away)
    return axes if turn is None else square_axes(points, normals, turn @ axes, away)


def _sample(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points that are spread evenly by area, and their normals."""
    surface = trimesh.Trimesh(vertices, faces, process=False)
    points, chosen = trimesh.sample.sample_surface(surface, _SAMPLES, seed=0)[:2]
    return points, surface.face_normals[chosen]


def _cropped(points: np.ndarray, crop: Crop | None) -> np.ndarray:
    """All of them, if the box holds only surface that no point lies on."""
    if not crop:
        return points
    inside = crop.box.contains(transform_points(np.linalg.inv(crop.frame_from_box), points))
    return points[inside] if inside.any() else points
