"""The frames that a texture is baked from, and what each shows of the surface."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.capture.originals import Originals
from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly
from orbitwin.geometry.transforms import transform_grouped, unit
from orbitwin.geometry.visibility import Projection
from orbitwin.mesh.tessellation import Tessellation
from orbitwin.runtime.threads import f32
from orbitwin.vision import pictures

_DEPTH_TOLERANCE = 0.5  # of the tessellation's edge
_DEPTH_STEP = 2.0  # in the same unit, within three pixels: one surface ends before another
_WORTH_DECODING = 1.5  # times the key frames' size, from which the input is read again
_MARGIN_PX = 8
_MIXED_PX = 2.5  # nearer than this to a depth edge, a pixel may hold background


@dataclass(frozen=True)
class Views:
    cameras: Sequence[Camera]
    world_from_parts: np.ndarray  # [P, V, 4, 4]
    read: Callable[[int], np.ndarray]
    occluders: Sequence[np.ndarray]  # small masks of what is not the object
    originals: Originals | None = None

    def choose_scales(self, wanted: float, most: int) -> np.ndarray:
        """[V]: how large to read each picture, against its key frame. Decoding the input is slow,
        so at `most` so many are larger."""
        scales = np.full(len(self.cameras), min(wanted, 1.0))
        if self.originals:
            for view in evenly(len(scales), most):
                spare = max(self.originals.frames[view].size) / self.cameras[view].size.max()
                if (scale := min(wanted, spare)) > _WORTH_DECODING:
                    scales[view] = scale
        return scales

    def read_scaled(self, views: list[int], scales: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each of the `views` with its picture, in any order."""
        sizes = {view: self.cameras[view].resized(scales[view]).size for view in views}
        larger = {view: int(sizes.pop(view).max()) for view in views if scales[view] > 1}
        if self.originals and larger:
            yield from self.originals.read(larger)
        for view, size in sizes.items():
            yield view, cv2.resize(self.read(view), size, interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class Sighting:
    """The tessellation's vertices in one view."""

    pixels: np.ndarray  # [N, 2]
    colours: np.ndarray  # [N, 3]
    clarity: np.ndarray  # [N]: 1 if face on and clear of depth edges, 0 if hidden
    merit: np.ndarray  # [N]: for detail, which also wants a close view
    sureness: np.ndarray  # [N]: that the colour is the object's; grows away from its outline
    to_edge: np.ndarray  # [N]: pixels to the nearest depth edge
    edge_px: float  # the tessellation's edge, in this view
    corner: np.ndarray  # [2]: of the window round the object
    grey: np.ndarray  # the window's picture


def sight(fine: Tessellation, views: Views, view: int) -> Sighting:
    camera, poses = views.cameras[view], views.world_from_parts[:, view]
    posed = transform_grouped(poses, fine.vertices, fine.parts)
    normals = transform_grouped(poses, fine.vertices + fine.normals, fine.parts) - posed
    whole = Projection.of(posed, camera)
    rows, columns = whole.index
    top, left = max(rows.min() - _MARGIN_PX, 0), max(columns.min() - _MARGIN_PX, 0)
    window = np.s_[top : rows.max() + _MARGIN_PX, left : columns.max() + _MARGIN_PX]
    corner, image = f32([left, top]), views.read(view)[window]
    index = rows - top, columns - left
    seen = Projection(whole.pixels - corner, whole.depth, whole.in_frame, index)

    buffer = raster.rasterise(seen.pixels, seen.depth, fine.faces, image.shape[:2]).depth
    buffer = np.minimum(buffer, 1e9)
    buffer[pictures.stretched(views.occluders[view], camera)[window]] = 0
    scale = f32(camera.focal[0]) / np.maximum(seen.depth, 1e-9)
    edge_px = float(fine.edge * np.median(scale))
    pixel = fine.edge / edge_px
    steps = cv2.morphologyEx(buffer, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    is_smooth = steps[1:-1, 1:-1] < max(_DEPTH_STEP * fine.edge, 10 * pixel)
    is_object = (buffer[1:-1, 1:-1] > 0) & (buffer[1:-1, 1:-1] < 1e9)
    to_edge, to_outline = (
        seen.sample(cv2.distanceTransform(np.pad(inside, 1).astype(np.uint8), cv2.DIST_L2, 3)) + 0.2
        for inside in (is_smooth, is_object)
    )
    facing = np.einsum("nc,nc->n", unit(f32(camera.position) - posed), normals).clip(0)
    facing *= seen.visible(buffer, max(_DEPTH_TOLERANCE * fine.edge, 2 * pixel))
    # A triangle with a corner this near a depth edge may reach across it.
    merit = (facing * scale * np.minimum(to_edge / (edge_px + _MIXED_PX), 1)) ** 2
    return Sighting(
        whole.pixels,
        seen.sample(cv2.blur(image, (3, 3))),
        facing * np.minimum(to_edge / _MIXED_PX, 1) ** 2,
        merit,
        facing * np.clip(to_outline / _MIXED_PX - 0.5, 0, 3),
        to_edge,
        edge_px,
        corner,
        cv2.cvtColor(image, cv2.COLOR_RGB2GRAY),
    )
