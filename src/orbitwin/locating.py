"""The first stages: key frames, their cameras, and where the object is."""

import hashlib
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np

from orbitwin.capture.key_frames import (
    MIN_FRAMES,
    KeyFrames,
    extract_key_frames,
    fingerprint,
    image_size,
    read_image,
)
from orbitwin.capture.source import Frame, Source
from orbitwin.discovery.discover import Discovery, discover
from orbitwin.discovery.picks import Picks
from orbitwin.errors import ScanError
from orbitwin.geometry.points import evenly
from orbitwin.geometry.triangles import Triangles
from orbitwin.io.report import Report
from orbitwin.motion.joints.observe import Motion
from orbitwin.motion.sfm.known import known_solution
from orbitwin.motion.sfm.problem import Solution
from orbitwin.motion.sfm.solve import lost_frames_note, solve_scene
from orbitwin.options import Options
from orbitwin.runtime.cache import Cache
from orbitwin.runtime.devices import torch_device
from orbitwin.runtime.threads import in_background
from orbitwin.settings import SEGMENTERS, Until
from orbitwin.vision.features import Patches
from orbitwin.vision.fusion import Cloud, build_cloud

Value = TypeVar("Value")


@dataclass
class Store:
    """Runs stages in order. A stage's key covers its settings and the keys of all before it."""

    out: Path
    cache: Cache
    key: str = ""

    def stage(
        self,
        name: str,
        kind: type[Value],
        settings: object,
        compute: Callable[[], Value],
        *check: Any,
    ) -> Value:
        self.depend_on(f"{name} {settings!r}")
        return self.cache.get(name, self.key, kind, compute, *check)

    def depend_on(self, fact: object) -> None:
        self.key = hashlib.sha256(f"{self.key} {fact!r}".encode()).hexdigest()


@dataclass(frozen=True)
class Tool:
    """A plain tool, whose shape came with its poses."""

    motion: Motion
    meshes: list[Triangles]


@dataclass(frozen=True)
class Held:
    masks: np.ndarray  # [V, h, w]: the object
    holders: np.ndarray  # [V, h, w]: what holds it
    tool: Tool | None = None

    def beside(self, view: int) -> np.ndarray:
        """What may not colour the model. Poses are loose enough to take in the background."""
        return cv2.erode(self.masks[view].astype(np.uint8), np.ones((3, 3))) == 0

    def alone(self, read: Callable[[int], np.ndarray]) -> Callable[[int], np.ndarray]:
        """`read`, with all else blanked, since that does not move with the object."""

        def blanked(view: int) -> np.ndarray:
            image = read(view)
            inside = cv2.resize(self.masks[view] * np.uint8(255), image.shape[1::-1]) > 0
            return np.where(inside[..., None], image, np.uint8(128))

        return blanked


@dataclass(frozen=True)
class Located:
    """In the object frame. A view is a position among the frames that have a camera."""

    frames: list[Frame]
    read: Callable[[int], np.ndarray]  # gives a view's picture
    masks: dict[int, np.ndarray]  # the user's, by view
    solution: Solution
    cloud: Cloud
    found: Discovery
    is_picked: bool  # by the user
    held: Held | None = None  # for an object that moves against its background


@dataclass(frozen=True)
class Locator:
    source: Source
    stages: Store
    options: Options

    def describe(self, image: np.ndarray) -> Patches:
        return self._describer.result()(image)

    @cached_property
    def _describer(self) -> Future[Callable[[np.ndarray], Patches]]:
        """PyTorch and the model take seconds to load, which can pass while cameras are solved."""

        def load() -> Callable[[np.ndarray], Patches]:
            from orbitwin.vision.dino import Dino

            return Dino(torch_device(self.options.device)).describe

        return in_background(load)

    def key_frames(self, digest: str, report: Report) -> KeyFrames:
        out, settings, needs = self.stages.out, self.options.preset.frames, self.options.needs
        keys = self.stages.stage(
            "frames",
            KeyFrames,
            (digest, settings, sorted(needs.only)),
            partial(extract_key_frames, self.source, out, settings, needs),
            lambda keys: keys.serve(out, needs),
        )
        self.stages.depend_on([frame.source_index for frame in keys.frames])
        report.warnings += keys.warnings
        report.facts["frames"] = {"source": keys.source_count, "key": len(keys.frames)}
        return keys

    def cameras(self, keys: KeyFrames, report: Report) -> Solution:
        out, options = self.stages.out, self.options
        if options.known:
            solution = known_solution(
                options.known, keys.frames, [image_size(out, f) for f in keys.frames]
            )
            self.stages.depend_on(
                [
                    (c.world_from_camera.tolist(), c.matrix.tolist(), c.distortion.tolist())
                    for c in solution.cameras
                ]
            )
            report.facts["cameras"] = {"placed": len(solution.placed), "error_px": None}
            return solution

        def solve() -> Solution:
            if options.stop is not Until.CAMERAS:
                _ = self._describer
            solution = solve_scene(keys, out, self.source, options.preset.cameras, options.seed)
            if len(solution.placed) < max(MIN_FRAMES, 0.4 * len(keys.frames)):
                raise ScanError(
                    f"{lost_frames_note(keys, solution)} Walk slowly round the object in good "
                    "light, with a patterned surface under it in view."
                )
            return solution

        solution = self.stages.stage(
            "cameras", Solution, (options.preset.cameras, options.seed), solve
        )
        report.warnings += filter(None, [lost_frames_note(keys, solution)])
        report.facts["cameras"] = {"placed": len(solution.placed), "error_px": solution.error_px}
        return solution

    def reader(self, frames: list[Frame]) -> Callable[[int], np.ndarray]:
        return lambda view: read_image(self.stages.out, frames[view])

    def locate(self, frames: list[Frame], solution: Solution, held: Held | None = None) -> Located:
        options, cameras, read = self.options, solution.cameras, self.reader(frames)
        name, read_own = ("held-{}", held.alone(read)) if held else ("{}", read)
        masks = {
            view: mask
            for view, frame in enumerate(frames)
            if (mask := options.hints.mask_of(frame, self.source)) is not None
        }
        views, picks = {frame.source_index: view for view, frame in enumerate(frames)}, Picks()
        for point in options.hints.points:
            if (view := views.get(point.source_index)) is None:
                raise ScanError(
                    f"Frame {point.source_index} has no camera. Point in another frame."
                )
            picks.pointed.append((cameras[view], point.place_in(frames[view]) * cameras[view].size))
        picks.masks.extend((cameras[view], mask) for view, mask in masks.items())
        # With no holder it may stand on a turntable, which the cut leaves out.
        if held and held.holders.any():
            picks = Picks(
                masks=[
                    (cameras[k], held.masks[k] | held.holders[k]) for k in evenly(len(frames), 20)
                ]
            )
        if options.hints.masks and not masks:
            raise ScanError("No frame with a mask has a camera. Give masks of other frames.")

        cloud = self.stages.stage(
            name.format("cloud"),
            Cloud,
            (options.preset.cloud, options.seed),
            lambda: build_cloud(
                cameras, read_own, self.describe, options.preset.cloud, options.seed
            ),
        )
        weights = None if options.segmenter in SEGMENTERS else Path(options.segmenter)

        def find() -> Discovery:
            learned = None
            if options.segmenter != "ncut" and not picks:
                from orbitwin.discovery.transformer import PointTransformer

                seen_from = [view.camera for view in cloud.views]
                network = PointTransformer.load(weights).to(torch_device(options.device))
                learned = network.salient(cloud.points, cloud.features, cloud.summary, seen_from)
            return discover(cloud, cameras, picks, options.up, learned, options.seed)

        settings = (
            options.hints.key,
            options.up,
            fingerprint(weights) if weights else options.segmenter,
        )
        found = self.stages.stage(name.format("discover"), Discovery, settings, find)
        move = found.object_from_world
        is_picked = bool(options.hints.points or masks)
        return Located(
            frames, read, masks, solution.moved(move), cloud.moved(move), found, is_picked, held
        )
