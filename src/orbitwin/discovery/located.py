"""What the first stages found, moved into the support frame for the later ones."""

from dataclasses import dataclass

import numpy as np

from orbitwin.discovery.discover import Discovery
from orbitwin.discovery.segment import Segmentation
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.vision.footage import Footage
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask


@dataclass(frozen=True)
class Located:
    """A view is a position among the frames that have a camera."""

    footage: Footage
    trajectory: Trajectory
    cloud: Cloud
    segmentation: Segmentation
    found: Discovery

    def read(self, view: int) -> np.ndarray:
        return self.footage.read(self.trajectory.frames[view])

    def by_view(self, masks: dict[int, Mask]) -> dict[int, Mask]:
        frames = self.trajectory.frames.tolist()
        return {view: masks[frame] for view, frame in enumerate(frames) if frame in masks}


def locate(
    footage: Footage,
    trajectory: Trajectory,
    cloud: Cloud,
    segmentation: Segmentation,
    found: Discovery,
) -> Located:
    move, is_placed = found.support_from_world, ~np.isin(trajectory.frames, segmentation.misplaced)
    trajectory = trajectory.in_views(np.flatnonzero(is_placed))
    return Located(footage, trajectory.moved(move), cloud.moved(move), segmentation, found)
