"""The stages in order. From discovery on, everything is in the object frame."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache, partial

import numpy as np

from orbitwin import checks, progress
from orbitwin.cameras.problem import Solution
from orbitwin.cameras.solve import lost_frames_note, solve_cameras
from orbitwin.capture.key_frames import KeyFrames, extract_key_frames, read_image
from orbitwin.capture.source import Frame, Source
from orbitwin.discovery.discover import Discovery, discover
from orbitwin.export.nerfstudio import write_transforms
from orbitwin.export.report import Report
from orbitwin.export.results import write_results
from orbitwin.geometry.camera import Camera
from orbitwin.model import Model
from orbitwin.motion.joints import world_from_parts
from orbitwin.motion.leftovers import find_leftovers
from orbitwin.motion.observe import Motion, observe_motion, with_plain_part
from orbitwin.motion.steady import steadied
from orbitwin.motion.tracks import track_object
from orbitwin.perception.cloud import Cloud, build_cloud
from orbitwin.perception.depth import DepthView, view_from
from orbitwin.perception.looks import Look, Patches, looks_of
from orbitwin.settings import Device, Preset, Until
from orbitwin.store import Store
from orbitwin.surface.backdrop import Backdrop
from orbitwin.surface.field import Part
from orbitwin.surface.fit import fit_surface
from orbitwin.surface.meshing import Surfaces, mesh_parts, within_budget
from orbitwin.surface.posing import Posing, pose_parts, posed_scene
from orbitwin.surface.scene import Scene
from orbitwin.surface.skin import skin_weights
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
        solution = self._cameras(keys)
        frames = [keys.frames[k] for k in solution.placed]
        if stop is Until.CAMERAS:
            return write_transforms(frames, solution.cameras, None, out / "transforms.json")

        def read(view: int) -> np.ndarray:
            return read_image(out, frames[view])

        found, cloud = self._discover(solution.cameras, read)
        solution = solution.moved(found.object_from_world)
        self.report.add_discovery(found, frames, solution.cameras, read)
        if stop is Until.DISCOVER:
            return write_transforms(frames, solution.cameras, None, out / "transforms.json")

        checks.check_arc(solution.cameras)
        motion = self._motion(keys, frames, solution, found, cloud)
        cameras = motion.cameras
        cloud = cloud.following(solution.cameras, cameras)
        looks = cache(partial(self._looks, cameras, read))
        if keys.is_video and self.joints != 0 and not motion.parts:
            motion = self._plain_motion(motion, found, cloud, looks, read)
        checks.check_part_count(len(motion.parts), self.joints)
        close, posing, scene = self._scene(found, motion, cloud.views, looks, read)
        model = self._model(scene, posing, cameras, read)

        with self.stages.timed("export"):
            self.report.add_model(model, cameras, read)
            pairs = zip(motion.parts, model.joints, strict=True)
            parts = [replace(part, joint=joint) for part, joint in pairs]
            self.report.add_motion(parts, posing.trusted, frames)
            verdict = checks.check_model(model, close, cameras)
            self.report.facts["checks"] = asdict(verdict)
            self.report.warnings += verdict.warnings()
            wrong = np.flatnonzero(posing.trusted)[checks.mismatched_views(model.mesh)]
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

    def _cameras(self, keys: KeyFrames) -> Solution:
        def solve() -> Solution:
            solution = solve_cameras(keys, self.stages.out, self.preset.cameras, self.seed)
            return steadied(solution, self.source, keys, self.seed) if keys.is_video else solution

        solution = self.stages.stage("cameras", Solution, (self.preset.cameras, self.seed), solve)
        self.report.warnings += filter(None, [lost_frames_note(keys, solution)])
        self.report.facts["cameras"] = {
            "placed": len(solution.placed),
            "error_px": solution.error_px,
        }
        return solution

    def _discover(self, cameras: list[Camera], read: Reader) -> tuple[Discovery, Cloud]:
        def build() -> Cloud:
            return build_cloud(cameras, read, self._describer(), self.preset.cloud, self.seed)

        cloud = self.stages.stage("cloud", Cloud, self.preset.cloud, build)
        found = self.stages.stage(
            "discover", Discovery, (), partial(discover, cloud, cameras, self.seed)
        )
        return found, cloud.moved(found.object_from_world)

    def _describer(self) -> Callable[[np.ndarray], Patches]:
        from orbitwin.perception.dino import Dino  # PyTorch takes seconds to import

        return Dino(self.device).describe

    def _motion(
        self,
        keys: KeyFrames,
        frames: list[Frame],
        solution: Solution,
        found: Discovery,
        cloud: Cloud,
    ) -> Motion:
        if not keys.is_video or self.joints == 0:
            return Motion([], solution.cameras, found.points)

        def observe() -> Motion:
            tracks = track_object(self.source, frames, solution.cameras, cloud.views, found.box)
            return observe_motion(tracks, solution, found, self.joints, self.seed)

        return self.stages.stage("motion", Motion, self.joints, observe)

    def _looks(self, cameras: list[Camera], read: Reader) -> list[Look]:
        def describe() -> list[Look]:
            patches_of, views = self._describer(), progress.track(range(len(cameras)), "features")
            return looks_of(cameras, [patches_of(read(view)).tokens for view in views], self.seed)

        return self.stages.stage("features", list[Look], (), describe)

    def _plain_motion(
        self,
        motion: Motion,
        found: Discovery,
        cloud: Cloud,
        looks: Callable[[], list[Look]],
        read: Reader,
    ) -> Motion:
        """The few frames that have features tell whether the rest are worth a look."""
        images = [
            view.image for look in cloud.looks if (view := view_from(look.camera, cloud.views))
        ]
        few = find_leftovers(cloud.looks, images.__getitem__, found, cloud.views)
        print("SHARES", np.quantile(few.shares, [0.5, 0.75, 0.9]))
        if not (self.joints == 1 or few.are_large):
            return motion
        every = looks()
        return self.stages.stage(
            "outlines",
            Motion,
            (),
            lambda: with_plain_part(
                motion, find_leftovers(every, read, found, cloud.views), self.seed
            ),
        )

    def _scene(
        self,
        found: Discovery,
        motion: Motion,
        wide_views: list[DepthView],
        looks: Callable[[], list[Look]],
        read: Reader,
    ) -> tuple[CloseUps, Posing, Scene]:
        stage, cameras = self.stages.stage, motion.cameras
        joints, stretches = [p.joint for p in motion.parts], [p.stretches for p in motion.parts]
        clouds = [motion.still_points, *(part.points for part in motion.parts)]
        everywhere = np.ones(len(cameras), bool)

        described = looks() if joints else []

        def cut() -> CloseUps:
            parts = Part.hung_on(joints, clouds, np.arange(len(cameras)), everywhere)
            return close_ups(
                cameras, read, parts, stretches, wide_views, self.preset.views, self.seed
            )

        close = stage("depth", CloseUps, self.preset.views, cut)
        scene = Scene(
            close.views,
            [np.zeros(view.depth.shape, bool) for view in close.views],
            Part.hung_on(joints, clouds, close.chosen, everywhere),
            wide_views,
            found.has_ground,
            found.scene_points,
            found.spacing,
        )
        if not joints:
            return close, Posing.rigid(found.points, len(cameras)), scene

        posing = stage(
            "poses",
            Posing,
            (),
            partial(pose_parts, scene, close, motion.parts, described, read, self.seed),
        )
        return close, posing, posed_scene(scene, close, posing, described)

    def _model(self, scene: Scene, posing: Posing, cameras: list[Camera], read: Reader) -> Model:
        preset = self.preset

        def fit() -> Surfaces:
            backdrop = Backdrop.of(scene, np.random.default_rng(self.seed))
            return mesh_parts(*fit_surface(backdrop, preset.fit, self.seed), scene)

        surfaces = self.stages.stage("surface", Surfaces, preset.fit, fit)

        def texture() -> TexturedMesh:
            used = np.flatnonzero(posing.trusted).tolist()
            return bake(
                within_budget(surfaces.meshes, preset.mesh.triangles),
                world_from_parts(posing.joints, len(cameras))[:, used],
                [cameras[k] for k in used],
                lambda k: read(used[k]),
                [posing.occluders[k] for k in used],
                preset.mesh.texture_side,
            )

        mesh = self.stages.stage("texture", TexturedMesh, preset.mesh, texture)
        weights = skin_weights(mesh.vertices, mesh.parts, surfaces.bones, posing.joints)
        return Model(mesh, posing.joints, weights, posing.occluders)
