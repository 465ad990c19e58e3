"""Masks from many views, and how they and the cloud's points rate one another."""

from dataclasses import dataclass

import numpy as np

from orbitwin.discovery.cloud_view import CloudView, Guide
from orbitwin.discovery.guides import find_guides
from orbitwin.discovery.saliency import grow, need_points
from orbitwin.discovery.visual_hull import explained_shares
from orbitwin.runtime.threads import in_parallel, with_progress
from orbitwin.vision.footage import Footage
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask


@dataclass(frozen=True)
class Poll:
    """The key frames that are asked for masks, and that vote with them."""

    footage: Footage
    cloud: Cloud
    views: dict[int, CloudView]
    hands: dict[int, Mask]
    salient: np.ndarray  # [N]

    def guides(
        self, frames: list[int], on: np.ndarray, possible: np.ndarray, off: np.ndarray
    ) -> dict[int, Guide]:
        views = [(self.views[k], self.cloud.views[k]) for k in frames]
        found = find_guides(self.footage.tokens(frames), views, on, possible, off)
        return dict(zip(frames, found, strict=True))

    def ask(
        self,
        frames: list[int],
        weights: np.ndarray,
        possible: np.ndarray,
        margin: float,
        guides: dict[int, Guide],
    ) -> dict[int, Mask]:
        def segment(k: int) -> Mask:
            return self.views[k].segment(self.footage, k, weights, possible, margin, guides.get(k))

        return dict(zip(frames, with_progress(segment, frames, "masks"), strict=True))

    def vote(self, masks: dict[int, Mask], anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N] each: the share of the masks that hold a point, and the winners. Those must hang on
        the `anchors` or on the salient points."""
        ballots = in_parallel(
            lambda k: self.views[k].ballot(masks[k], self.hands.get(k), self.salient), masks
        )
        yes, no = np.sum(list(ballots), 0)
        votes = yes / np.maximum(yes + no, 0.15 * len(masks))
        seeds = grow(self.cloud.points, self.salient | anchors, votes > 0.5, self.cloud.voxel)
        need_points(seeds.sum())
        return votes, seeds

    def fits(self, masks: dict[int, Mask], seeds: np.ndarray) -> dict[int, float]:
        def fit(k: int) -> float:
            return self.views[k].fit(masks[k], seeds, self.views[k].sides(seeds))

        return dict(zip(masks, in_parallel(fit, masks), strict=True))

    def shares(self, masks: dict[int, Mask], seeds: np.ndarray) -> dict[int, float]:
        masked = [(self.views[k].camera, mask) for k, mask in masks.items()]
        found = explained_shares(self.cloud.points[seeds], self.cloud.voxel, masked)
        return dict(zip(masks, found, strict=True))
