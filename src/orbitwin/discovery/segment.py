"""Masks of the object from the pictures, and the views' vote on which points they hold.

The salient points prompt SAM in a few views. Those masks vote on the cloud, and the points that win
teach DINOv2's tokens what else is the object. Both prompt SAM again, in more views and closer. SAM
is sometimes wrong, so no one mask decides anything.
"""

from dataclasses import dataclass

import numpy as np

from orbitwin.discovery.cloud_view import CloudView
from orbitwin.discovery.guides import ALIKE, point_odds
from orbitwin.discovery.planes import find_support
from orbitwin.discovery.poll import Poll
from orbitwin.discovery.saliency import LINK, Saliency, grow, is_dense, need_points, tucked_under
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import clusters
from orbitwin.geometry.raster import silhouette
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.settings import MaskSettings
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import Foreground
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask
from orbitwin.vision.prompts import Prompts

_MARGINS = 0.35, 0.15  # of a crop round the points, as shares of their extent: first, and later
_LEAST_FOUND, _LEAST_OVERLAP = 0.15, 0.8  # of the typical view's
_LEAST_ATTACHED = 0.05  # of the object's points; less is taken to be its own
_LEAST_EXPLAINED = 0.95  # of a mask, by the visual hull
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
    given = (
        dict(enumerate(foreground.objects if foreground and saliency.is_masked else []))
        | prompts.masks
    )
    masks = {frame: mask for frame, mask in given.items() if frame in cameras}
    if prompts.masks and not masks:
        raise ScanError("No frame with a mask has a camera. Give masks of other frames.")
    probes = [
        cloud.glanced[k]
        for k in orbit.spread_out([cameras[k] for k in cloud.glanced], settings.probes)
    ]
    views = {
        frame: CloudView.of(cloud.points, cloud.voxel, cameras[frame], cloud.views.get(frame))
        for frame in sorted({*masks, *cloud.described})
    }
    hands, salient = dict(enumerate(foreground.hands if foreground else [])), saliency.weights > 0
    poll, dense = Poll(footage, cloud, views, hands, salient), is_dense(cloud)

    first = masks or poll.ask(probes, saliency.weights, salient, _MARGINS[0], {})
    seeds = poll.vote(first, salient)[1]
    if not (masks or prompts.any):
        seeds = _complete(poll, probes, seeds, dense, np.random.default_rng(seed))
    fits = poll.fits(masks, seeds)
    # A foreground may hold a shadow, which has no points to tell by. A hand spoils the hull.
    bare = {k: mask for k, mask in masks.items() if k in hands and hands[k].logits.max() < 0}
    shares = poll.shares(bare, seeds) if len(bare) > len(masks) / 2 else {}
    good = {k for k in fits if fits[k] >= _LEAST_FIT and shares.get(k, 1) >= _LEAST_EXPLAINED}
    wanting = [k for k in views if k not in good and k not in prompts.masks]
    if wanting and not trajectory.joints:
        guides = poll.guides(cloud.described, seeds, seeds, dense & ~seeds)
        masks |= poll.ask(wanting, 1.0 * seeds, seeds, _MARGINS[1], guides)

    seeds = poll.vote(masks, seeds)[1]
    shares = poll.shares(masks, seeds)

    def rate(seeds: np.ndarray) -> dict[int, float]:
        return {k: fit * shares[k] for k, fit in poll.fits(masks, seeds).items()}

    votes, seeds = poll.vote(_trusted(masks, rate(seeds)), seeds)
    fits = rate(seeds) | dict.fromkeys(prompts.masks.keys() & masks, 1.0)
    small = {frame: seen.camera for frame, seen in views.items()}
    wrong = [] if trajectory.joints else _misplaced(footage, cloud, cameras, masks, seeds)
    masks = {frame: mask for frame, mask in masks.items() if frame not in wrong}
    return Segmentation(masks, fits, hands, small, votes, seeds, wrong)


def _complete(
    poll: Poll, probes: list[int], seeds: np.ndarray, dense: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The cut may give a wing or a wheel to the background, and stereo may miss a neck. What is
    like the points that both the cut and SAM chose joins them, and SAM is offered what else is
    attached."""
    points, voxel, frames = poll.cloud.points, poll.cloud.voxel, poll.cloud.glanced
    need_points((sure := seeds & poll.salient).sum())
    support = find_support(points, sure, poll.cloud.cameras, voxel, rng)
    above = dense & support.clears(points, seeds, voxel) if support else dense
    need_points((sure := sure & above).sum())
    attached = grow(points, seeds, above, voxel)
    if support:
        attached |= tucked_under(points, attached, above, support, voxel)
    guides = poll.guides(frames, sure, attached, dense & ~above)
    alike = point_odds(list(guides.values()), [poll.views[k] for k in frames]) > ALIKE
    pieces = clusters(points[above], LINK * voxel)
    attached[above] |= (np.bincount(pieces, alike[above]) > np.bincount(pieces) / 2)[pieces]
    seeds = attached & (seeds | alike)
    if (attached & ~seeds).sum() <= _LEAST_ATTACHED * seeds.sum():
        return attached
    masks = poll.ask(probes, 1.0 * seeds, attached, _MARGINS[0], guides)
    return poll.vote(masks, seeds)[1] & above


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
