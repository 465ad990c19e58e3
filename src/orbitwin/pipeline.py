"""The stages in order. From discovery on, everything is in the object frame."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from orbitwin import checks
from orbitwin.devices import descent_on
from orbitwin.export.nerfstudio import write_transforms
from orbitwin.export.report import Report
from orbitwin.export.results import write_results
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.locating import Located, Locator
from orbitwin.modelling import Modelled, Modeller
from orbitwin.settings import SEGMENTERS, Device, Until
from orbitwin.surface import descent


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
        solution = locator.cameras(keys, self.report)
        frames = [keys.frames[k] for k in solution.placed]
        if options.stop is Until.CAMERAS:
            return write_transforms(frames, solution.cameras, None, transforms)
        located = locator.locate(frames, solution)
        self.report.add_discovery(located.found, frames, located.solution.cameras, located.read)
        segmenter = options.segmenter if options.segmenter in SEGMENTERS else "transformer"
        self.report.facts["segmenter"] = "user" if located.is_picked else segmenter
        cameras = self._resized(located, located.solution.cameras, options.size or 1)
        if options.stop is Until.DISCOVER:
            return write_transforms(frames, cameras, None, transforms)
        checks.check_arc(cameras)
        if options.device is Device.CUDA and descent_on(options.device) is descent.descend:
            self.report.warnings.append(
                "Numba finds no CUDA device, so the surface is fitted on the CPU. Install "
                "orbitwin's `cuda` extra."
            )
        modelled = Modeller(locator, located).run()
        with locator.stages.timed("export"):
            self._export(located, modelled)

    def _resized(self, located: Located, cameras: list[Camera], factor: float) -> list[Camera]:
        """The cameras, once the object frame has grown by `factor`; and the same for the report."""
        found, options, growth = located.found, self.locator.options, np.diag([*[factor] * 3, 1])
        self.report.add_frame(
            Box(factor * found.box.low, factor * found.box.high),
            growth @ found.object_from_world if options.known else None,
            options.size is not None,
        )
        return [camera.moved(growth) for camera in cameras]

    def _export(self, located: Located, modelled: Modelled) -> None:
        model, cameras, trusted = modelled.model, modelled.motion.cameras, modelled.trusted
        frames, report = located.frames, self.report
        report.add_model(model, cameras, located.read)
        verdict = checks.check_model(
            model, modelled.close, cameras, checks.held_out(trusted)[trusted]
        )
        report.facts["checks"] = asdict(verdict)
        report.warnings += verdict.warnings()

        factor = (self.locator.options.size or 1) / np.ptp(model.mesh.vertices, axis=0).max()
        model, cameras = model.scaled(factor), self._resized(located, cameras, factor)
        parts = [
            replace(part, joint=joint, pivot_error=factor * part.pivot_error)
            for part, joint in zip(modelled.motion.parts, model.joints, strict=True)
        ]
        report.add_motion(parts, trusted, frames)
        if modelled.lacks_a_part:
            report.add_missing_part()
        wrong = np.flatnonzero(trusted)[checks.mismatched_views(model.mesh)]
        kept = np.setdiff1d(np.arange(len(frames)), wrong).tolist()
        report.add_left_out([frames[k] for k in wrong.tolist()])
        write_results(
            model.in_views(kept),
            [frames[k] for k in kept],
            [cameras[k] for k in kept],
            self.locator.stages.out,
        )
