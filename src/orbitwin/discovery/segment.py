"""Masks of the object from the pictures, and the views' vote on which points they hold.

The salient points prompt SAM in a few views. Those masks vote on the cloud, and the points that win
prompt it again, in more views and closer. SAM is sometimes wrong, so no one mask decides anything.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import cv2
import numpy as np

from orbitwin.discovery.planes import find_support
from orbitwin.discovery.saliency import Saliency, grow, is_dense, need_points, tucked_under
from orbitwin.discovery.visual_hull import explained_shares
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.raster import silhouette, splat
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.visibility import Projection
from orbitwin.runtime import progress
from orbitwin.settings import MaskSettings
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import Foreground
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask, Promptable, spread
from orbitwin.vision.prompts import Prompts
from orbitwin.vision.stereo import DepthView

_SIDE = 480  # pixels, at which masks are compared with points
_MARGINS = 0.4, 0.15  # of a crop round the points, as shares of their extent: first, and later
_PROMPTS = 6  # points on the object; points beside it make SAM worse
_LEAST_FOUND, _LEAST_OVERLAP = 0.15, 0.8  # of the typical view's
_LEAST_ATTACHED = 0.05  # of the object's points; less is taken to be its own
_LEAST_FIT = 0.75  # IoU between the points in a mask and the object's


@dataclass(frozen=True)
class Segmentation:
    masks: dict[int, Mask]  # by key frame: all that were made
    fits: dict[int, float]  # how well each agrees with the vote, from 0 to 1
    hands: dict[int, Mask]
    cameras: dict[int, Camera]  # of those frames, small
    votes: np.ndarray  # [N]: for each point of the cloud, the share of the masks that hold it
    seeds: np.ndarray  # [N]: those that most masks hold, and that hang on the salient ones
    misplaced: list[int]  # the frames that do not show the object where their cameras put it

    @property
    def trusted(self) -> dict[int, Mask]:
        return _trusted(self.masks, self.fits)


@dataclass(frozen=True)
class CloudView:
    """The cloud in one view."""

    camera: Camera  # small
    points: np.ndarray
    voxel: float
    projection: Projection
    beyond: np.ndarray  # [N]: voxels by which stereo found a surface behind each point, or NaN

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
        self, footage: Footage, frame: int, weights: np.ndarray, possible: np.ndarray, margin: float
    ) -> Mask:
        """SAM's best reading of the points with `weights`, or of all that are `possible`."""
        if self.sides(weights)[0].sum() < 3:
            return Mask.empty()
        for growth in 1, 3:
            crop = footage.encode(footage.read(frame), self.window(possible, growth * margin))
            if not (best := self.read(crop, weights, possible)).is_cropped:
                break
        return best

    def window(self, among: np.ndarray, margin: float = 0) -> np.ndarray:
        """[2, 2]: round those points, in shares of the frame."""
        box = np.quantile(
            self.projection.pixels[among & self.projection.in_frame], [0.002, 0.998], 0
        )
        return (
            box + np.outer([-1, 1], [margin * np.ptp(box, axis=0).max()] * 2)
        ) / self.camera.size

    def read(self, crop: Promptable, weights: np.ndarray, possible: np.ndarray) -> Mask:
        on, places = self.sides(weights)[0], self.projection.pixels / self.camera.size
        sure = weights > 0.1 * np.median(weights[on])
        boxes = [self.window(among) for among in (sure, possible)[: 1 + (possible != sure).any()]]
        covered = silhouette(self.points[on], self.camera, self.voxel, 0).astype(np.uint8)
        merit = weights * self.projection.sample(cv2.distanceTransform(covered, cv2.DIST_L2, 3))
        inside = spread(places, on & (merit >= np.quantile(merit[on], 0.6)), merit, _PROMPTS)
        sides = on, self.sides(possible)[1]

        def rate(proposal: tuple[Mask, float]) -> float:
            # A part is as clear a segment as the whole, so size breaks ties.
            mask, score = proposal
            area = (mask.logits > 0).mean()
            return self.fit(mask, weights, sides) * score * mask.stability**0.25 * area**0.05

        proposals = crop.prompt(inside, inside[:0])
        for box, prompts in product(boxes, (inside[:1], inside)):
            proposals += crop.prompt(prompts, inside[:0], box)
        return max(proposals, key=rate)[0]


def segment_object(
    footage: Footage,
    trajectory: Trajectory,
    foreground: Foreground | None,
    cloud: Cloud,
    saliency: Saliency,
    prompts: Prompts,
    settings: MaskSettings,
    seed: int,
) -> Segmentation:
    cameras = dict(zip(trajectory.frames.tolist(), trajectory.cameras, strict=True))
    given = dict(enumerate(foreground.objects if foreground else [])) | prompts.masks
    masks = {frame: mask for frame, mask in given.items() if frame in cameras}
    if prompts.masks and not masks:
        raise ScanError("No frame with a mask has a camera. Give masks of other frames.")
    hands = dict(enumerate(foreground.hands if foreground else []))
    frames = np.array(list(cloud.views))
    first, later = (
        frames[orbit.spread_out(cloud.cameras, count)].tolist()
        for count in (settings.probes, settings.views)
    )
    in_view = {
        frame: CloudView.of(cloud.points, cloud.voxel, cameras[frame], cloud.views.get(frame))
        for frame in sorted({*masks, *later})
    }

    def vote(voters: dict[int, Mask]) -> tuple[np.ndarray, np.ndarray, dict[int, float]]:
        salient = saliency.weights > 0
        yes, no = np.sum(
            [in_view[k].ballot(m, hands.get(k), salient) for k, m in voters.items()], 0
        )
        votes = yes / np.maximum(yes + no, 0.15 * len(voters))
        seeds = grow(cloud.points, salient, votes > 0.5, cloud.voxel)
        need_points(seeds.sum())
        fits = {k: in_view[k].fit(m, seeds, in_view[k].sides(seeds)) for k, m in masks.items()}
        return votes, seeds, fits

    def probe(weights: np.ndarray, possible: np.ndarray) -> np.ndarray:
        views = progress.track(first, "first masks")
        return vote(
            {k: in_view[k].segment(footage, k, weights, possible, _MARGINS[0]) for k in views}
        )[1]

    if masks:
        _, seeds, fits = vote(masks)
    else:
        seeds, fits = probe(saliency.weights, saliency.weights > 0), {}
    if not (masks or prompts.any):
        # The cut may give a wing or a wheel to the background. SAM is offered them too.
        rng, above = np.random.default_rng(seed), is_dense(cloud)
        if support := find_support(cloud.points, seeds, trajectory.cameras, cloud.voxel, rng):
            above &= support.clears(cloud.points, seeds, cloud.voxel)
        attached = grow(cloud.points, seeds, above, cloud.voxel)
        if support:
            attached |= tucked_under(cloud.points, attached, above, support, cloud.voxel)
        if (attached & ~seeds).sum() > _LEAST_ATTACHED * seeds.sum():
            seeds = probe(1.0 * (seeds & above), attached)
        else:
            seeds = attached
        seeds &= above
    for frame in progress.track([] if trajectory.joints else in_view, "masks"):
        if frame not in prompts.masks and fits.get(frame, 0) < _LEAST_FIT:
            masks[frame] = in_view[frame].segment(footage, frame, 1.0 * seeds, seeds, _MARGINS[1])
    _, seeds, fits = vote(masks)
    masked = [(in_view[k].camera, mask) for k, mask in masks.items()]
    shares = dict(
        zip(masks, explained_shares(cloud.points[seeds], cloud.voxel, masked), strict=True)
    )
    votes, seeds, fits = vote(_trusted(masks, {k: fits[k] * shares[k] for k in masks}))
    fits = {k: fits[k] * shares[k] for k in masks}
    fits |= dict.fromkeys(prompts.masks.keys() & masks, 1.0)

    small = {frame: seen.camera for frame, seen in in_view.items()}
    wrong = [] if trajectory.joints else _misplaced(footage, cloud, cameras, masks, seeds)
    masks = {frame: mask for frame, mask in masks.items() if frame not in wrong}
    return Segmentation(masks, fits, hands, small, votes, seeds, wrong)


def _misplaced(
    footage: Footage,
    cloud: Cloud,
    cameras: dict[int, Camera],
    masks: dict[int, Mask],
    seeds: np.ndarray,
) -> list[int]:
    """A wrong camera finds no depth where the object is, and no mask of its shape. SAM may fail by
    itself, and so may stereo, so it takes both."""

    def overlap(frame: int) -> float:
        seen = CloudView.of(cloud.points, cloud.voxel, cameras[frame], cloud.views.get(frame))
        mask = masks.get(frame) or seen.segment(footage, frame, 1.0 * seeds, seeds, _MARGINS[0])
        inside = mask.at(seen.camera.size)
        drawn = silhouette(cloud.points[seeds], seen.camera, cloud.voxel, 0)
        return float((inside & drawn).sum() / max((inside | drawn).sum(), 1))

    found = {k: np.isfinite(v.beyond(cloud.points[seeds])).mean() for k, v in cloud.views.items()}
    if not (
        suspects := [k for k in found if found[k] < _LEAST_FOUND * np.median([*found.values()])]
    ):
        return []
    usual = np.median([overlap(frame) for frame in masks])
    return [frame for frame in suspects if overlap(frame) < _LEAST_OVERLAP * usual]


def _trusted(masks: dict[int, Mask], fits: dict[int, float]) -> dict[int, Mask]:
    least = min(_LEAST_FIT, float(np.median(list(fits.values()))))
    return {frame: mask for frame, mask in masks.items() if fits[frame] >= least}
