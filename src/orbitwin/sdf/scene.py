"""What the fitter is given, and what stereo says once the ground is told from the object."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from orbitwin.geometry.box import Box
from orbitwin.sdf.field import Part, swept_points
from orbitwin.vision.stereo import DepthView

# Lengths in the spacing of the parts' points.
_ON_GROUND = 0.5
_ROUGH_GROUND = 5.0
_NEAR_OBJECT = 2.5


@dataclass(frozen=True)
class Scene:
    """The ground and the background stand still in the world; each part has a pose in each view."""

    views: list[DepthView]  # close round the object
    ignore: list[np.ndarray]  # for each view, at its depth map's size: pixels that say nothing
    parts: list[Part]
    wide_views: list[
        DepthView
    ]  # whole frames, for the background; none if that does not hold still
    has_ground: bool  # the plane z = 0
    scene_points: np.ndarray  # [M, 3], on anything but the object
    spacing: float  # of the points
    masks: list[np.ndarray | None]  # for each view, like `ignore`: the object, if that is known
    is_bounded: bool = False  # each part's points lie all round it, not only on the side in view

    def stands(self, part: int) -> bool:
        """Whether the part rests on the ground throughout."""
        return self.has_ground and np.allclose(self.parts[part].world_from_part, np.eye(4))


def depths_off_ground(scene: Scene) -> list[np.ndarray]:
    """The views' depth maps, infinite where they found the ground and 0 where they are ignored."""
    depths = [
        np.where(ignored, 0, view.depth)
        for view, ignored in zip(scene.views, scene.ignore, strict=True)
    ]
    if not scene.has_ground:
        return depths
    points = swept_points(scene.parts) / scene.spacing
    box = Box.around(points).grown(_NEAR_OBJECT + 2)
    clear = np.ones(np.ceil(box.size).astype(int), bool)
    clear[tuple((points - box.low).astype(int).T)] = False
    clear = ndimage.distance_transform_edt(clear) > _NEAR_OBJECT
    others = scene.scene_points / scene.spacing
    heights = others[
        box.grown(box.diagonal / 4).contains(others) & (np.abs(others[:, 2]) < _ROUGH_GROUND), 2
    ]
    rough = np.clip(1.5 * np.quantile(np.append(heights, 0), 0.95), _ON_GROUND, _ROUGH_GROUND)
    for view, depth in zip(scene.views, depths, strict=True):
        found = view.points() / np.float32(scene.spacing)
        cells = np.clip(
            (found - box.low.astype(np.float32)).astype(np.int32),
            0,
            np.array(clear.shape, np.int32) - 1,
        )
        limit = np.where(clear[cells[..., 0], cells[..., 1], cells[..., 2]], rough, _ON_GROUND)
        depth[(depth > 0) & (found[..., 2] < limit)] = np.inf
    return depths
