"""A cloud as one view shows it: its points prompt SAM there, and SAM's mask votes on them."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.raster import silhouette, splat
from orbitwin.geometry.visibility import Projection
from orbitwin.vision.footage import Footage
from orbitwin.vision.masks import Mask, Promptable, pixel_places, spread, with_limbs
from orbitwin.vision.stereo import DepthView

_SIDE = 480  # pixels, at which masks are compared with points
_PROMPTS = 6  # points on the object; points beside it make SAM worse
_SLACK, _WIDER = 0.05, 1.5  # of a window: by which a crop may fall short of it, and exceed it


@dataclass(frozen=True)
class Guide:
    """What the picture says where no point does. Each is [h, w], over the whole frame."""

    drawn: np.ndarray  # the silhouette of the object's points
    bare: np.ndarray  # where much that is like the object goes on beyond it
    foreign: np.ndarray  # outside it, and like the background
    joined: np.ndarray  # the silhouette, with all that is like the object and hangs on it
    odds: np.ndarray  # logarithmic, of the object

    @property
    def size(self) -> np.ndarray:
        return np.array(self.drawn.shape[::-1])

    def fit(self, mask: Mask) -> float:
        """What is bare may be a shadow too, so it only widens a box, and SAM decides."""
        area = self.drawn.sum() + 1
        return float(area / (area + self.foreign[mask.at(self.size)].sum()))


@dataclass(frozen=True)
class CloudView:
    """The cloud in one view."""

    camera: Camera  # small
    points: np.ndarray
    voxel: float
    projection: Projection
    beyond: np.ndarray  # [N]: voxels by which stereo found a surface behind each point, or NaN
    _crops: list[Promptable] = field(default_factory=list)  # that SAM has encoded

    @staticmethod
    def of(points: np.ndarray, voxel: float, camera: Camera, view: DepthView | None) -> "CloudView":
        camera = camera.resized(_SIDE / camera.size.max())
        beyond = view.beyond(points) / voxel if view else np.full(len(points), np.nan)
        return CloudView(camera, points, voxel, Projection.of(points, camera), beyond)

    @cached_property
    def covered(self) -> np.ndarray:
        """[N]: behind other points, where stereo says nothing, as the floor behind a plain door."""
        front = splat(self.points, self.camera, self.voxel)
        return np.isnan(self.beyond) & ~self.projection.visible(front, 4 * self.voxel)

    def ballot(
        self, mask: Mask, hand: Mask | None, salient: np.ndarray | bool = False
    ) -> np.ndarray:
        """[2, N]: the weight for each point, and against it. One that is hidden has little say; one
        that is `salient` is taken for hidden only on stereo's word."""
        inside = cv2.dilate(mask.at(self.camera.size).astype(np.uint8), np.ones((3, 3)))
        inside, hidden = self.projection.sample(inside) > 0, self.beyond < -2
        doubtful = hidden | (self.covered & np.logical_not(salient))
        ballot = np.array([inside * np.where(doubtful, 0.03, 1), ~inside * ~hidden])
        if hand:  # a point that is always under the hand is a finger's
            ballot[:, self.projection.sample(hand.at(self.camera.size))] = [[0], [0.4]]
        return ballot * self.projection.in_frame

    def sides(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N] each: the points in view that are the object's, and those that are not."""
        on, camera = weights > 0, self.camera
        front = self.projection.visible(splat(self.points[on], camera, self.voxel), 3 * self.voxel)
        covered = self.projection.sample(silhouette(self.points[on], camera, self.voxel, 0.5))
        return on & front & ~(np.abs(self.beyond) > 3), ~covered & (np.abs(self.beyond) < 2)

    def fit(self, mask: Mask, weights: np.ndarray, sides: tuple[np.ndarray, np.ndarray]) -> float:
        """A pixel with no point says nothing: it may be a plain patch, or a part that moves."""
        inside, (on, off) = self.projection.sample(mask.at(self.camera.size)), sides
        held = weights[on & inside].sum() / max(weights[on].sum(), 1e-9)
        return float(held * on.sum() / max(on.sum() + (off & inside).sum(), 1))

    def segment(
        self,
        footage: Footage,
        frame: int,
        weights: np.ndarray,
        possible: np.ndarray,
        margin: float,
        guide: Guide | None = None,
    ) -> Mask:
        """SAM's best reading of the points with `weights`, or of all that are `possible`."""
        if self.sides(weights)[0].sum() < 3:
            return Mask.empty()
        for growth in 1, 3:
            crop = self._crop(footage, frame, self.window(possible, growth * margin, guide))
            if not (best := self.read(crop, weights, possible, guide)).is_cropped:
                break
        return best

    def _crop(self, footage: Footage, frame: int, window: np.ndarray) -> Promptable:
        """An earlier one, if that holds the `window` in nearly as much detail."""
        (low, high), slack = np.clip(window, 0, 1), _SLACK * np.ptp(window, axis=0)
        for crop in self._crops:
            holds = (crop.window[0] < low + slack).all() and (crop.window[1] > high - slack).all()
            if holds and (np.ptp(crop.window, axis=0) < _WIDER * (high - low)).all():
                return crop
        self._crops.append(footage.encode(footage.read(frame), window))
        return self._crops[-1]

    def window(
        self, among: np.ndarray, margin: float = 0, guide: Guide | None = None
    ) -> np.ndarray:
        """[2, 2]: round those points and what the `guide` adds, in shares of the frame."""
        pixels, size = self.projection.pixels[among & self.projection.in_frame], self.camera.size
        corners = np.quantile(pixels, [0.002, 0.998], 0)
        if guide:
            corners = np.vstack([corners, pixel_places(guide.bare.shape)[guide.bare] * size])
        reach = margin * np.ptp(corners, axis=0).max()
        return np.array([corners.min(0) - reach, corners.max(0) + reach]) / size

    def read(
        self,
        crop: Promptable,
        weights: np.ndarray,
        possible: np.ndarray,
        guide: Guide | None = None,
    ) -> Mask:
        on, places = self.sides(weights)[0], self.projection.pixels / self.camera.size
        sure = weights > 0.1 * np.median(weights[on])
        boxes = np.unique([self.window(sure), self.window(possible, 0, guide)], axis=0)
        covered = silhouette(self.points[on], self.camera, self.voxel, 0)
        merit = weights * self.projection.sample(_inland(covered))
        inside = spread(places, on & (merit >= np.quantile(merit[on], 0.6)), merit, _PROMPTS)
        sides = on, self.sides(possible)[1]

        def rate(proposal: tuple[Mask, float]) -> float:
            # A part is as clear a segment as the whole, so size breaks ties.
            mask, score = proposal
            fit = self.fit(mask, weights, sides) * (guide.fit(mask) if guide else 1)
            return fit * score * mask.stability**0.25 * (mask.logits > 0).mean() ** 0.05

        proposals = crop.prompt(inside, inside[:0])
        for box, prompts in product(boxes, (inside[:1], inside)):
            proposals += crop.prompt(prompts, inside[:0], box)
        best = max(proposals, key=rate)[0]
        if not guide:
            return best
        return with_limbs(best, crop, _inland(guide.drawn) > 2, guide.bare | guide.drawn)


def _inland(inside: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform(np.pad(inside, 1).astype(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
