"""The stages in order. From discovery on, everything is in the object frame."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from orbitwin import verify
from orbitwin.capture.key_frames import KeyFrames
from orbitwin.errors import ScanError
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.holding import Holding
from orbitwin.io.nerfstudio import write_transforms
from orbitwin.io.report import Report
from orbitwin.io.results import write_cloud, write_results
from orbitwin.locating import Located, Locator
from orbitwin.modelling import Modelled, Modeller
from orbitwin.runtime import progress
from orbitwin.sdf import descent
from orbitwin.sdf.backend import descent_on
from orbitwin.settings import SEGMENTERS, Device, Until


@dataclass(frozen=True)
class Pipeline:
    locator: Locator
    report: Report

    def run(self, digest: str) -> None:
        locator, options = self.locator, self.locator.options
        transforms = locator.stages.out / "transforms.json"
        keys = locator.key_frames(digest, self.report)
        if options.stop is Until.FRAMES:
            return
        if (located := self._located(keys)) is None:
            return
        frames = located.frames
        self.report.add_discovery(located.found, frames, located.solution.cameras, located.read)
        segmenter = options.segmenter if options.segmenter in SEGMENTERS else "transformer"
        self.report.facts["segmenter"] = "user" if located.is_picked else segmenter
        cameras = self._resized(located, located.solution.cameras, options.size or 1)
        if options.stop:
            return write_transforms(frames, cameras, None, transforms)
        if not located.held:
            verify.check_arc(cameras)
        if options.device is Device.CUDA and descent_on(options.device) is descent.descend:
            self.report.warnings.append(
                "Numba finds no CUDA device, so the surface is fitted on the CPU. Install "
                "orbitwin's `cuda` extra."
            )
        modelled = Modeller(locator, located).run()
        with locator.stages.cache.timed("export"):
            self._export(located, modelled)

    def _located(self, keys: KeyFrames) -> Located | None:
        """As a thing that stands still or, where that fails, as one that is turned or carried.
        None if the scan is to stop at the cameras."""
        locator, report, options = self.locator, self.report, self.locator.options
        holding, lens, warnings = Holding(locator, keys), None, list(report.warnings)
        if not options.known and holding.is_fixed:
            return holding.locate(None, report)
        try:
            solution = locator.cameras(keys, report)
            frames = [keys.frames[k] for k in solution.placed]
            if options.stop is Until.CAMERAS:
                write_transforms(
                    frames, solution.cameras, None, locator.stages.out / "transforms.json"
                )
                return None
            lens = None if solution.fits_loosely else solution.cameras[0]
            located = locator.locate(frames, solution)
            if not options.known and holding.is_elsewhere(located):
                raise ScanError("The object in the middle of the frames does not stand still.")
            if (
                not (options.known or verify.has_arc(located.solution.cameras))
                and holding.shows_a_hand
            ):
                verify.check_arc(located.solution.cameras)
            return located
        except ScanError as standing:
            if options.known or not holding.shows_a_hand:
                raise
            progress.say("  a hand may be carrying the object; following it as such")
            report.warnings[:] = warnings
            try:
                return holding.locate(lens, report)
            except ScanError as carried:
                raise ScanError(f"{standing} If a hand carries it: {carried}") from None

    def _resized(self, located: Located, cameras: list[Camera], factor: float) -> list[Camera]:
        """The cameras, once the object frame has grown by `factor`; and the same for the report."""
        found, options, growth = located.found, self.locator.options, np.diag([*[factor] * 3, 1])
        self.report.add_frame(
            Box(factor * found.box.low, factor * found.box.high),
            growth @ found.object_from_world if options.known else None,
            options.size is not None,
        )
        write_cloud(factor * found.points, self.locator.stages.out)
        return [camera.moved(growth) for camera in cameras]

    def _export(self, located: Located, modelled: Modelled) -> None:
        model, cameras, trusted = modelled.model, modelled.motion.cameras, modelled.trusted
        frames, report = located.frames, self.report
        report.add_model(model, cameras, located.read)
        if held := located.held:
            verify.check_outlines(model, cameras, held.masks, located.found.has_ground)
        verdict = verify.check_model(
            model, modelled.close, cameras, verify.held_out(trusted)[trusted]
        )
        report.facts["checks"] = asdict(verdict)
        report.warnings += verdict.warnings(located.held is not None)

        wrong = np.flatnonzero(trusted)[verify.mismatched_views(model.mesh)]
        kept = np.setdiff1d(np.arange(len(frames)), wrong).tolist()
        report.add_left_out([frames[k] for k in wrong.tolist()])
        model, frames, cameras = (
            model.in_views(kept),
            [frames[k] for k in kept],
            [cameras[k] for k in kept],
        )
        factor = (self.locator.options.size or 1) / np.ptp(model.mesh.vertices, axis=0).max()
        model, cameras = model.scaled(factor), self._resized(located, cameras, factor)
        parts = [
            replace(part, joint=joint, pivot_error=factor * part.pivot_error)
            for part, joint in zip(modelled.motion.parts, model.joints, strict=True)
        ]
        report.add_motion(parts, trusted[kept], frames)
        if modelled.lacks_a_part:
            report.add_missing_part()
        write_results(model, frames, cameras, self.locator.stages.out)
