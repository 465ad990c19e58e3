"""Locating an object that moves against its background: turned on a turntable, or held in a hand.

The cameras are then the object's own view of the camera, so the later stages see a still object.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np

from orbitwin.capture import selection
from orbitwin.capture.key_frames import MIN_FRAMES, KeyFrames, image_size, read_image
from orbitwin.capture.source import fitted_size
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly
from orbitwin.geometry.raster import outline
from orbitwin.io.report import Report
from orbitwin.locating import Held, Located, Locator
from orbitwin.motion.sfm.problem import USUAL_FOCAL_RATIO, Solution
from orbitwin.motion.sfm.solve import lost_frames_note, solve_object
from orbitwin.runtime import progress
from orbitwin.tools import ToolFinder
from orbitwin.vision.held import BACKGROUND, HOLDER, OBJECT, cut_out, held_patches

_SIDE = 960  # pixels of the labels
_PROBED_FRAMES = 6
_LEAST_PLACED = 0.6
_LEAST_TURN_DEG = 120  # a lid that swings before a fixed camera turns by less
_LEAST_MIDDLE, _LEAST_MET = 0.12, 0.25
FILM_AGAIN = (
    "Turn the object slowly and all the way round, close to the camera, with your fingers at one "
    "end of it. Stickers help a plain one. Or put it down and walk round it."
)


@dataclass(frozen=True)
class Holding:
    locator: Locator
    keys: KeyFrames

    @cached_property
    def is_fixed(self) -> bool:
        """The camera, before a background with some pattern."""
        small = (self._small(k, selection.THUMBNAIL) for k in evenly(len(self.keys.frames), 12))
        return selection.is_fixed([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in small])

    @property
    def shows_a_hand(self) -> bool:
        return self._probe is not None

    def is_elsewhere(self, located: Located) -> bool:
        """Whether a hand holds something in the middle of the frames, and `located` is not that."""
        cameras, found = located.solution.cameras, located.found

        def covered(view: int, shape: tuple[int, ...]) -> np.ndarray:
            return outline(
                found.points, cameras[view].at_size(np.array(shape[::-1])), found.spacing, 0
            )

        middles = [covered(k, (100, 100))[30:70, 30:70].mean() for k in evenly(len(cameras), 12)]
        if located.is_picked or np.median(middles) > _LEAST_MIDDLE or self._probe is None:
            return False
        probed = zip(evenly(len(self.keys.frames), _PROBED_FRAMES), self._probe, strict=True)
        views = {frame: view for view, frame in enumerate(located.solution.placed.tolist())}
        met = [
            covered(views[k], own.shape)[own].mean()
            for k, own in probed
            if k in views and own.any()
        ]
        return bool(np.median([*met, 1]) < _LEAST_MET)

    def locate(self, lens: Camera | None, report: Report) -> Located:
        """`lens` is any camera of a solve on the background, if one was sound."""
        options, frames, stage = self.locator.options, self.keys.frames, self.locator.stages.stage
        if len(self._sizes) > 1:
            raise ScanError("Photos of an object that is turned must all be of one size.")
        (self.locator.stages.cache.folder / "discover.npz").unlink(missing_ok=True)
        labels = stage("cut-outs", np.ndarray, options.hints.key, self._labels)
        report.facts["object_moves"] = True
        if self.keys.is_video and options.joints in (None, 1):
            read_small = partial(self._small, side=_SIDE)
            finder = ToolFinder(
                self.locator, frames, labels, read_small, lens or self._usual_lens()
            )
            if located := finder.locate():
                self._check_placed(located.solution)
                self._note(located.solution, None, report)
                return located

        def solve() -> Solution:
            out, settings = self.locator.stages.out, options.preset.cameras
            solution = solve_object(self.keys, out, list(labels == OBJECT), settings, options.seed)
            self._check_placed(solution)
            return solution

        solution = stage("held-cameras", Solution, (options.preset.cameras, options.seed), solve)
        self._note(solution, solution.error_px, report)
        turn = orbit.angles_deg(solution.cameras, np.median(solution.points, 0)).max()
        if turn < _LEAST_TURN_DEG:
            raise ScanError(f"The object turns by only {turn:.0f} degrees. {FILM_AGAIN}")
        labels = labels[solution.placed]
        held = Held(labels == OBJECT, labels == HOLDER)
        return self.locator.locate([frames[k] for k in solution.placed], solution, held)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.unique([image_size(self.locator.stages.out, f) for f in self.keys.frames], axis=0)

    def _small(self, view: int, side: int) -> np.ndarray:
        image = read_image(self.locator.stages.out, self.keys.frames[view])
        size = fitted_size(image.shape[1], image.shape[0], side)
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)

    @cached_property
    def _probe(self) -> np.ndarray | None:
        if len(self._sizes) > 1:
            return None
        images = (self._small(k, _SIDE) for k in evenly(len(self.keys.frames), _PROBED_FRAMES))
        return held_patches([self.locator.describe(image).tokens for image in images])

    def _labels(self) -> np.ndarray:
        frames, hints = self.keys.frames, self.locator.options.hints
        images = [self._small(view, _SIDE) for view in range(len(frames))]
        tokens = [
            self.locator.describe(image).tokens for image in progress.track(images, "features")
        ]
        views = {frame.source_index: view for view, frame in enumerate(frames)}
        pointed = {
            views[p.source_index]: p.place_in(frames[views[p.source_index]]) for p in hints.points
        }
        labels = cut_out(tokens, images, pointed, self.is_fixed)
        for own, frame in zip(labels, frames, strict=True):
            if (mask := hints.mask_of(frame, self.locator.source)) is not None:
                own[own == OBJECT] = BACKGROUND
                own[cv2.resize(mask * np.uint8(255), own.shape[::-1]) > 127] = OBJECT
        return labels

    def _check_placed(self, solution: Solution) -> None:
        if len(solution.placed) < max(MIN_FRAMES, _LEAST_PLACED * len(self.keys.frames)):
            raise ScanError(
                f"The object moves before the camera, and could be followed in only "
                f"{len(solution.placed)} of {len(self.keys.frames)} key frames. {FILM_AGAIN}"
            )

    def _note(self, solution: Solution, error_px: float | None, report: Report) -> None:
        report.warnings += filter(None, [lost_frames_note(self.keys, solution)])
        report.facts["cameras"] = {"placed": len(solution.placed), "error_px": error_px}

    def _usual_lens(self) -> Camera:
        size = self._sizes[0]
        focal = (self.keys.frames[0].focal_ratio or USUAL_FOCAL_RATIO) * np.hypot(*size)
        return Camera(np.eye(4), np.full(2, focal), size / 2, np.zeros(2), size)
