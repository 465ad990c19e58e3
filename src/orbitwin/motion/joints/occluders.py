"""The pixels in which a hand, or anything else from outside, hides the object.

The model has a field of features and colours: each vertex's median over the frames. An occluder is
of a kind that reaches in from the frame's edge, and unlike the model in both features and colour.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from orbitwin.discovery.discover import Discovery
from orbitwin.geometry import raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly, median_of_known
from orbitwin.geometry.transforms import unit
from orbitwin.geometry.visibility import Projection
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.proxy import ProxyMesh
from orbitwin.vision.exposure import exposure_gain
from orbitwin.vision.features import FeatureMap

_SIDE = 480
_LEAST_COSINE = 0.5
_ODD_COLOUR = 0.12
_FEATURE_VIEWS = 30


def find_occluders(
    proxy: ProxyMesh,
    world_from_parts: np.ndarray,
    looks: Sequence[FeatureMap],
    read: Callable[[int], np.ndarray],
) -> list[np.ndarray]:
    """A small mask of each whole frame. The parts' poses are [P, V, 4, 4]."""
    cameras = [look.camera.resized(min(_SIDE / look.camera.size.max(), 1)) for look in looks]
    spread = evenly(len(looks), _FEATURE_VIEWS)
    images = list(
        in_parallel(
            lambda k: cv2.resize(read(k), cameras[k].size, interpolation=cv2.INTER_AREA),
            range(len(looks)),
        )
    )

    def appearance(view: int) -> np.ndarray:
        return np.dstack(
            [images[view] / np.float32(255), cv2.resize(looks[view].features, cameras[view].size)]
        )

    seen = in_parallel(
        lambda k: _at_vertices(appearance(k), proxy, world_from_parts[:, k], cameras[k]), spread
    )
    usual = median_of_known(np.array(list(seen)))

    def find(view: int) -> np.ndarray:
        camera, look = cameras[view], looks[view]
        drawn = raster.render(proxy.placed(world_from_parts[:, view]), proxy.faces, camera, True)
        expected = usual[proxy.faces[drawn.face, 0]]
        known = drawn.covered & np.isfinite(expected[..., 0])
        (image, features), (colour, own) = (np.dsplit(a, [3]) for a in (appearance(view), expected))
        foreign = known & ((unit(features) * unit(own)).sum(-1) < _LEAST_COSINE)
        foreign &= cv2.resize(look.reaching_in.astype(np.float32), camera.size) > 0.5
        difference = exposure_gain(image, colour, known & ~foreign) * colour - image
        odd = known & (np.linalg.norm(difference, axis=-1) > _ODD_COLOUR)
        return _around(foreign, odd, drawn.covered, camera.size[0] / look.features.shape[1])

    return list(in_parallel(find, range(len(looks))))


def other_things(found: Discovery, cameras: Sequence[Camera]) -> list[np.ndarray]:
    """Small masks of the still things that stand before the object."""
    near = found.scene_points[found.scene_points[:, 2] > 3 * found.spacing]
    others = near[KDTree(found.points).query(near, distance_upper_bound=1)[0] > 3 * found.spacing]

    def find(camera: Camera) -> np.ndarray:
        camera = camera.resized(min(_SIDE / camera.size.max(), 1))
        theirs, own = (
            raster.splat(points, camera, found.spacing) for points in (others, found.points)
        )
        rim = int(np.ceil(found.spacing * camera.focal[0] / np.linalg.norm(camera.position)))
        hidden = ndimage.binary_erosion(theirs < 1e6, iterations=rim + 1, border_value=1)
        return (
            hidden
            & (theirs < own - 3 * found.spacing)
            & ndimage.binary_dilation(own < 1e6, iterations=2)
        )

    return list(in_parallel(find, cameras))


def _at_vertices(
    picture: np.ndarray, proxy: ProxyMesh, poses: np.ndarray, camera: Camera
) -> np.ndarray:
    """[N, C]; NaN for the vertices that the view does not show."""
    seen = Projection.of(proxy.placed(poses), camera)
    front = raster.rasterise(seen.pixels, seen.depth, proxy.faces, camera.shape, True).depth
    return np.where(seen.visible(front, 2 * proxy.voxel)[:, None], seen.sample(picture), np.nan)


def _around(foreign: np.ndarray, odd: np.ndarray, covered: np.ndarray, patch: float) -> np.ndarray:
    """Features are known only patch by patch; the `odd` colours near them give the edges."""

    def disc(radius: float) -> np.ndarray:
        return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius) + 1,) * 2)

    near = odd & (cv2.dilate((foreign & odd).astype(np.uint8), disc(1.5 * patch)) > 0)
    # A sliver along the outline is only the sketch's own error.
    near = cv2.morphologyEx(near.astype(np.uint8), cv2.MORPH_OPEN, disc(patch / 5))
    labels = ndimage.label(near)[0]
    sure = np.bincount(labels[foreign], minlength=labels.max() + 1) > patch**2
    found = (sure[labels] & (labels > 0)).astype(np.uint8)
    found |= cv2.dilate(found, disc(patch / 2)) & ~covered
    return cv2.morphologyEx(found, cv2.MORPH_CLOSE, disc(patch / 2)) > 0
