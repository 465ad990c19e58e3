"""The stages in order. From discovery on, everything is in the object frame."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np

from orbitwin import checks
from orbitwin.cameras.problem import Solution
from orbitwin.cameras.solve import lost_frames_note, solve_cameras
from orbitwin.capture.key_frames import KeyFrames, extract_key_frames, read_image
from orbitwin.capture.source import Frame, Source
from orbitwin.discovery.discover import Discovery, discover
from orbitwin.export.nerfstudio import write_transforms
from orbitwin.export.report import Report
from orbitwin.export.results import write_results
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.triangles import Triangles
from orbitwin.model import Model
from orbitwin.motion.joints import world_from_parts
from orbitwin.motion.observe import Motion, observe_motion
from orbitwin.motion.steady import steadied
from orbitwin.perception.cloud import Cloud, build_cloud
from orbitwin.settings import Device, Preset, Until
from orbitwin.store import Store
from orbitwin.surface.field import Part
from orbitwin.surface.fit import fit_surface
from orbitwin.surface.meshing import mesh_parts, within_budget
from orbitwin.surface.scene import Scene
from orbitwin.surface.texturing import TexturedMesh, bake
from orbitwin.surface.views import CloseUps, close_ups

Reader = Callable[[int], np.ndarray]  # gives a camera's picture


@dataclass(frozen=True)
class Pipeline:
    source: Source
    stages: Store
    report: Report
    preset: Preset
    joints: int | None  # if the user gave the number of parts
    device: Device
    seed: int

    def run(self, digest: str, stop: Until | None) -> None:
        out = self.stages.out
        keys = self._frames(digest)
        if stop is Until.FRAMES:
            return
        frames, cameras = self._cameras(keys)
        if stop is Until.CAMERAS:
            return write_transforms(frames, cameras, None, out / "transforms.json")

        def read(view: int) -> np.ndarray:
            return read_image(out, frames[view])

        found, cloud = self._discover(cameras, read)
        cameras = [camera.moved(found.object_from_world) for camera in cameras]
        self.report.add_discovery(found, frames, cameras, read)
        if stop is Until.DISCOVER:
            return write_transforms(frames, cameras, None, out / "transforms.json")

        checks.check_arc(cameras)
        motion = Motion.none(len(cameras))
        if keys.is_video and self.joints != 0:
            observe = partial(
                observe_motion,
                self.source,
                frames,
                cameras,
                cloud.views,
                found,
                self.joints,
                self.seed,
            )
            motion = self.stages.stage("motion", Motion, self.joints, observe)
        model, close = self._model(found, motion, cameras, cloud, read)

        with self.stages.timed("export"):
            self.report.add_model(model, cameras, read)
            self.report.add_motion(motion, frames)
            verdict = checks.check_model(model, close, cameras)
            self.report.facts["checks"] = asdict(verdict)
            self.report.warnings += verdict.warnings()
            wrong = np.flatnonzero(motion.trusted)[checks.mismatched_views(model.mesh)]
            kept = np.setdiff1d(np.arange(len(frames)), wrong).tolist()
            self.report.add_left_out([frames[k] for k in wrong.tolist()])
            write_results(
                model.in_views(kept), [frames[k] for k in kept], [cameras[k] for k in kept], out
            )

    def _frames(self, digest: str) -> KeyFrames:
        out, settings = self.stages.out, self.preset.frames
        extract = partial(extract_key_frames, self.source, out, settings)
        keys = self.stages.stage(
            "frames", KeyFrames, (digest, settings), extract, lambda keys: keys.are_in(out)
        )
        self.report.warnings += keys.warnings
        self.report.facts["frames"] = {"source": keys.source_count, "key": len(keys.frames)}
        return keys

    def _cameras(self, keys: KeyFrames) -> tuple[list[Frame], list[Camera]]:
        def solve() -> Solution:
            solution = solve_cameras(keys, self.stages.out, self.preset.cameras, self.seed)
            return steadied(solution, self.source, keys, self.seed) if keys.is_video else solution

        solution = self.stages.stage("cameras", Solution, (self.preset.cameras, self.seed), solve)
        self.report.warnings += filter(None, [lost_frames_note(keys, solution)])
        self.report.facts["cameras"] = {
            "placed": len(solution.placed),
            "error_px": solution.error_px,
        }
        return [keys.frames[k] for k in solution.placed], solution.cameras

    def _discover(self, cameras: list[Camera], read: Reader) -> tuple[Discovery, Cloud]:
        def build() -> Cloud:
            from orbitwin.perception.dino import Dino  # PyTorch takes seconds to import

            return build_cloud(cameras, read, Dino(self.device).keys, self.preset.cloud, self.seed)

        cloud = self.stages.stage("cloud", Cloud, self.preset.cloud, build)
        found = self.stages.stage(
            "discover", Discovery, (), partial(discover, cloud, cameras, self.seed)
        )
        return found, cloud.moved(found.object_from_world)

    def _model(
        self, found: Discovery, motion: Motion, cameras: list[Camera], cloud: Cloud, read: Reader
    ) -> tuple[Model, CloseUps]:
        stage, preset = self.stages.stage, self.preset
        joints = [part.joint for part in motion.parts]
        poses = world_from_parts(joints, len(cameras))
        clouds = [found.points, *(part.points for part in motion.parts)]
        parts = [Part(points, pose) for points, pose in zip(clouds, poses, strict=True)]
        cut = partial(
            close_ups,
            cameras,
            motion.trusted,
            read,
            parts,
            cloud.views,
            cloud.outskirts,
            found.spacing,
            preset.views,
            self.seed,
        )
        close = stage("depth", CloseUps, preset.views, cut)

        def fit() -> list[Triangles]:
            ignore = [np.zeros(view.depth.shape, bool) for view in close.views]
            scene = Scene(
                close.views,
                ignore,
                close.parts,
                cloud.views,
                found.has_ground,
                found.scene_points,
                found.spacing,
            )
            return mesh_parts(fit_surface(scene, preset.fit, self.seed), scene)

        surfaces = stage("surface", list[Triangles], preset.fit, fit)

        def texture() -> TexturedMesh:
            meshes = within_budget(surfaces, preset.mesh.triangles)
            used = np.flatnonzero(motion.trusted).tolist()
            return bake(
                meshes,
                poses[:, used],
                [cameras[k] for k in used],
                lambda k: read(used[k]),
                preset.mesh.texture_side,
            )

        return Model(
            stage("texture", TexturedMesh, preset.mesh, texture), joints, len(cameras)
        ), close
