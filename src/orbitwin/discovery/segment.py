"""Masks of the object from the pictures, and the views' vote on which points they hold.

The salient points prompt SAM in a few views. Those masks vote on the cloud, and the points that win
prompt it again, in more views and closer. SAM is sometimes wrong, so no one mask decides anything.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from orbitwin.discovery.saliency import Saliency, grow, need_points
from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import farthest_points
from orbitwin.geometry.raster import outline, splat
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.visibility import Projection
from orbitwin.runtime import progress
from orbitwin.settings import MaskSettings
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import Foreground
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask
from orbitwin.vision.prompts import Prompts
from orbitwin.vision.stereo import DepthView

_SIDE = 480  # pixels, at which masks are compared with points
_MARGINS = 0.4, 0.15  # of a crop round the points, as shares of their extent: first, and later
_PROMPTS = 6  # points on the object, and as many beside it
_LEAST_FIT = 0.75  # IoU between the points in a mask and the object's


@dataclass(frozen=True)
class Segmentation:
    masks: dict[int, Mask]  # by key frame: all that were made
    fits: dict[int, float]  # how well each agrees with the vote, from 0 to 1
    hands: dict[int, Mask]
    cameras: dict[int, Camera]  # of those frames, small
    votes: np.ndarray  # [N]: for each point of the cloud, the share of the masks that hold it
    seeds: np.ndarray  # [N]: those that most masks hold, and that hang on the salient ones

    @property
    def trusted(self) -> dict[int, Mask]:
        least = min(_LEAST_FIT, float(np.median(list(self.fits.values()))))
        return {frame: mask for frame, mask in self.masks.items() if self.fits[frame] >= least}


@dataclass(frozen=True)
class Sight:
    """The cloud in one view."""

    camera: Camera  # small
    points: np.ndarray
    voxel: float
    projection: Projection
    beyond: np.ndarray  # [N]: voxels by which stereo found a surface behind each point, or NaN

    @staticmethod
    def of(points: np.ndarray, voxel: float, camera: Camera, view: DepthView | None) -> "Sight":
        camera = camera.resized(_SIDE / camera.size.max())
        beyond = view.beyond(points) / voxel if view else np.full(len(points), np.nan)
        return Sight(camera, points, voxel, Projection.of(points, camera), beyond)

    def ballot(self, mask: Mask, hand: Mask | None) -> np.ndarray:
        """[2, N]: the weight for each point, and against it. One that is hidden has little say."""
        inside = cv2.dilate(mask.at(self.camera.size).astype(np.uint8), np.ones((3, 3)))
        inside, counts = self.projection.sample(inside) > 0, self.projection.in_frame.copy()
        if hand:
            counts &= ~self.projection.sample(hand.at(self.camera.size))
        hidden = self.beyond < -2
        return counts * np.array([inside * np.where(hidden, 0.1, 1), ~inside * ~hidden])

    def sides(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N] each: the points in view that are the object's, and those that are not."""
        on, camera = weights > 0, self.camera
        front = self.projection.visible(splat(self.points[on], camera, self.voxel), 3 * self.voxel)
        covered = self.projection.sample(outline(self.points[on], camera, self.voxel, 0.5))
        return on & front & ~(np.abs(self.beyond) > 3), ~covered & (np.abs(self.beyond) < 2)

    def fit(self, mask: Mask, weights: np.ndarray, sides: tuple[np.ndarray, np.ndarray]) -> float:
        """A pixel with no point says nothing: it may be a plain patch, or a part that moves."""
        inside, (on, off) = self.projection.sample(mask.at(self.camera.size)), sides
        held = weights[on & inside].sum() / max(weights[on].sum(), 1e-9)
        return float(held * on.sum() / max(on.sum() + (off & inside).sum(), 1))

    def segment(self, footage: Footage, frame: int, weights: np.ndarray, margin: float) -> Mask:
        (on, off), size = (sides := self.sides(weights)), self.camera.size
        if on.sum() < 3:
            return Mask.empty()
        places, image = self.projection.pixels / size, footage.read(frame)
        framed = places[(weights > 0.1 * np.median(weights[on])) & self.projection.in_frame]
        box = np.quantile(framed, [0.002, 0.998], 0)
        covered = outline(self.points[on], self.camera, self.voxel, 0).astype(np.uint8)
        merit = weights * self.projection.sample(cv2.distanceTransform(covered, cv2.DIST_L2, 3))
        inside = _spread(places, on & (merit >= np.quantile(merit[on], 0.6)), merit)
        reach = np.outer([-1, 1], margin * (np.ptp(box, axis=0) * size).max() / size)
        for growth in 1, 3:
            crop = footage.encode(image, box + growth * reach)
            near = off & ((places > crop.window[0]) & (places < crop.window[1])).all(1)
            outside = _spread(places, near, -np.linalg.norm(places - box.mean(0), axis=1))
            proposals = crop.prompt(inside, outside[:0]) + crop.prompt(inside, outside[:0], box)
            proposals += crop.prompt(inside, outside, box)
            areas = np.array([np.mean(mask.logits > 0) for mask, _ in proposals]) + 1e-9
            merits = [self.fit(mask, weights, sides) * np.sqrt(score) for mask, score in proposals]
            best = proposals[np.argmax(merits * areas**0.05)][0]
            if not best.is_cropped:
                break
        return best


def segment_object(
    footage: Footage,
    trajectory: Trajectory,
    foreground: Foreground | None,
    cloud: Cloud,
    saliency: Saliency,
    prompts: Prompts,
    settings: MaskSettings,
) -> Segmentation:
    cameras = dict(zip(trajectory.frames.tolist(), trajectory.cameras, strict=True))
    given = dict(enumerate(foreground.objects if foreground else [])) | prompts.masks
    masks = {frame: mask for frame, mask in given.items() if frame in cameras}
    hands = dict(enumerate(foreground.hands if foreground else []))
    frames = np.array(list(cloud.views))
    first, later = (
        frames[orbit.spread_out(cloud.cameras, count)].tolist()
        for count in (settings.probes, settings.views)
    )
    sights = {
        frame: Sight.of(cloud.points, cloud.voxel, cameras[frame], cloud.views.get(frame))
        for frame in sorted({*masks, *later})
    }

    def vote(voters: dict[int, Mask]) -> tuple[np.ndarray, np.ndarray, dict[int, float]]:
        yes, no = np.sum([sights[k].ballot(m, hands.get(k)) for k, m in voters.items()], 0)
        votes = yes / np.maximum(yes + no, 0.15 * len(voters))
        seeds = grow(cloud.points, saliency.weights > 0, votes > 0.5, cloud.voxel)
        need_points(seeds.sum())
        fits = {k: sights[k].fit(m, seeds, sights[k].sides(seeds)) for k, m in masks.items()}
        return votes, seeds, fits

    probes = masks or {
        frame: sights[frame].segment(footage, frame, saliency.weights, _MARGINS[0])
        for frame in progress.track(first, "first masks")
    }
    _, seeds, fits = vote(probes)
    for frame in progress.track(sights, "masks"):
        if frame not in prompts.masks and fits.get(frame, 0) < _LEAST_FIT:
            masks[frame] = sights[frame].segment(footage, frame, seeds * 1.0, _MARGINS[1])
    small = {frame: sight.camera for frame, sight in sights.items()}
    found = Segmentation(masks, vote(masks)[2], hands, small, seeds, seeds)
    votes, seeds, fits = vote(found.trusted)
    return replace(
        found,
        fits=fits | dict.fromkeys(prompts.masks.keys() & masks, 1.0),
        votes=votes,
        seeds=seeds,
    )


def _spread(places: np.ndarray, chosen: np.ndarray, merit: np.ndarray) -> np.ndarray:
    """A few of the `chosen` places, far apart, starting with the one of most `merit`."""
    ranked = places[chosen][np.argsort(-merit[chosen])]
    return ranked[farthest_points(np.pad(ranked, ((0, 0), (0, 1))), _PROMPTS)]
