"""The later stages: from the object's place to its joints, surface and texture."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from orbitwin import verify
from orbitwin.capture.video import Video
from orbitwin.errors import ScanError
from orbitwin.geometry.kinematics import world_from_parts
from orbitwin.geometry.points import evenly
from orbitwin.locating import Located, Locator, Tool
from orbitwin.mesh.extraction import Surfaces, mesh_parts, within_budget
from orbitwin.mesh.model import Model
from orbitwin.mesh.texture import TexturedMesh, bake
from orbitwin.motion.joints.observe import Motion, observe_motion, with_plain_part
from orbitwin.motion.joints.occluders import other_things
from orbitwin.motion.joints.refine import Posing, pose_parts, posed_scene
from orbitwin.motion.silhouettes.residual import find_residual
from orbitwin.motion.tracks import track_object
from orbitwin.runtime import progress
from orbitwin.sdf.backdrop import Backdrop
from orbitwin.sdf.backend import descent_on
from orbitwin.sdf.crops import Crops, crop_views
from orbitwin.sdf.field import Part
from orbitwin.sdf.fit import fit_surface
from orbitwin.sdf.scene import Scene
from orbitwin.sdf.skinning import skin_weights
from orbitwin.vision import pictures
from orbitwin.vision.features import FeatureMap, feature_maps
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.stereo import view_from


@dataclass(frozen=True)
class Modelled:
    model: Model
    motion: Motion
    close: Crops
    trusted: np.ndarray  # [V]: the frames that agree with every joint's value
    lacks_a_part: bool  # the frames show much of the object outside the model


class Modeller:
    def __init__(self, locator: Locator, located: Located) -> None:
        self._locator, self._located = locator, located
        self._held = located.held
        self._options, self._stage = locator.options, locator.stages.stage
        self._cameras, self._descend = located.solution.cameras, descent_on(locator.options.device)

    def run(self) -> Modelled:
        if self._held and self._held.tool:
            return self._of_tool(self._held.tool, list(self._held.holders))
        motion, cloud = self._motion()
        verify.check_part_count(len(motion.parts), self._options.joints)
        close, scene = self._scene(motion, cloud)
        posing = self._posing(motion, close, scene)
        used = posing.trusted & ~verify.held_out(posing.trusted)
        surfaces = self._surfaces(posed_scene(scene, close, posing, self._cameras, used))
        mesh = self._textured(surfaces, posing, used)
        weights = skin_weights(mesh.vertices, mesh.parts, surfaces.bones, posing.joints)
        model = Model(mesh, posing.joints, weights, posing.occluders)
        return Modelled(model, motion, close, posing.trusted, self._lacks_a_part(model, cloud))

    def _of_tool(self, tool: Tool, holders: list[np.ndarray]) -> Modelled:
        joints, every = [tool.motion.parts[0].joint], np.ones(len(holders), bool)
        posing = Posing(joints, every, [], holders)
        mesh = self._textured(Surfaces(tool.meshes, []), posing, ~verify.held_out(every))
        model = Model(mesh, joints, np.eye(2)[mesh.parts], holders)
        return Modelled(model, tool.motion, Crops(np.zeros(0, int), [], []), every, False)

    def _lacks_a_part(self, model: Model, cloud: Cloud) -> bool:
        """A model that lacks much more than a part is refused."""
        if not model.joints:  # that was ruled out before the fit
            return False
        views = evenly(len(self._cameras), len(cloud.looks)).tolist()
        left = find_residual(
            [self._looks[view] for view in views],
            lambda k: self._located.read(views[k]),
            self._located.found,
            cloud.views,
            lambda k, camera: model.mask(views[k], camera),
        )
        drawn = np.array([model.mask(*pair) for pair in zip(views, left.cameras, strict=True)])
        verify.check_whole(drawn, left.masks)
        return left.are_large

    @cached_property
    def _looks(self) -> list[FeatureMap]:
        """Of every frame. Only objects with joints need them."""

        def describe() -> list[FeatureMap]:
            views = progress.track(range(len(self._cameras)), "features")
            grids = [self._locator.describe(self._located.read(view)).tokens for view in views]
            return feature_maps(self._cameras, grids, self._options.seed)

        return self._stage("features", list[FeatureMap], (), describe)

    def _motion(self) -> tuple[Motion, Cloud]:
        source, located, seed = self._locator.source, self._located, self._options.seed
        cloud, found, wanted = located.cloud, located.found, self._options.joints
        if not isinstance(source, Video) or wanted == 0:
            return Motion([], self._cameras, found.points), cloud

        def observe() -> Motion:
            masks = self._held.masks if self._held else None
            tracks = track_object(
                source, located.frames, self._cameras, cloud.views, found.box, masks
            )
            return observe_motion(tracks, located.solution, found, wanted, seed)

        motion = self._stage("motion", Motion, wanted, observe)
        cloud, self._cameras = cloud.following(self._cameras, motion.cameras), motion.cameras
        if self._held and motion.parts:
            raise ScanError(
                "A part moves while the object is carried, which can be followed only for a "
                "slender tool. Put the object down and walk round it, or use --parts 1 if it is "
                "rigid."
            )
        if motion.parts or self._held:
            return motion, cloud
        # The few frames that have features tell whether the rest are worth a look.
        images = [
            view.image for look in cloud.looks if (view := view_from(look.camera, cloud.views))
        ]
        few = find_residual(cloud.looks, images.__getitem__, found, cloud.views)
        if wanted == 1 or few.are_large:
            residual = partial(find_residual, self._looks, located.read, found, cloud.views)
            motion = self._stage(
                "outlines", Motion, (), lambda: with_plain_part(motion, residual(), seed)
            )
        return motion, cloud

    def _scene(self, motion: Motion, cloud: Cloud) -> tuple[Crops, Scene]:
        located, cameras, settings = self._located, self._cameras, self._options.preset.views
        joints, segments = [p.joint for p in motion.parts], [p.segments for p in motion.parts]
        clouds = [motion.still_points, *(part.points for part in motion.parts)]
        everywhere, found, held = np.ones(len(cameras), bool), located.found, self._held

        def cut() -> Crops:
            parts = Part.hung_on(joints, clouds, np.arange(len(cameras)), everywhere)
            return crop_views(
                cameras,
                held.alone(located.read) if held else located.read,
                parts,
                segments,
                cloud.views,
                settings,
                self._options.seed,
            )

        close = self._stage("depth", Crops, settings, cut)
        masks = dict(enumerate(held.masks if held else motion.masks)) | located.masks
        return close, Scene(
            close.views,
            [np.zeros(view.depth.shape, bool) for view in close.views],
            Part.hung_on(joints, clouds, close.chosen, everywhere),
            cloud.views,
            found.has_ground,
            found.scene_points,
            found.spacing,
            [
                pictures.mask_for(masks[k], cameras[k], view.depth_camera, 0.6 if held else 0.25)
                if k in masks
                else None
                for k, view in zip(close.chosen.tolist(), close.views, strict=True)
            ],
            held is not None,
        )

    def _posing(self, motion: Motion, close: Crops, scene: Scene) -> Posing:
        located, views = self._located, len(self._cameras)
        if motion.parts:
            pose = partial(
                pose_parts,
                scene,
                close,
                motion.parts,
                self._looks,
                located.read,
                self._options.seed,
                self._descend,
            )
            return self._stage("poses", Posing, (), pose)
        nothing = [np.zeros((1, 1), bool)] * views
        occluders = other_things(located.found, self._cameras) if located.is_picked else nothing
        occluders = list(self._held.holders) if self._held else occluders
        return Posing([], np.ones(views, bool), [located.found.points], occluders)

    def _surfaces(self, scene: Scene) -> Surfaces:
        settings, seed = self._options.preset.fit, self._options.seed

        def fit() -> Surfaces:
            backdrop = Backdrop.of(scene, np.random.default_rng(seed))
            return mesh_parts(*fit_surface(backdrop, settings, seed, self._descend), scene)

        return self._stage("surface", Surfaces, settings, fit)

    def _textured(self, surfaces: Surfaces, posing: Posing, used: np.ndarray) -> TexturedMesh:
        settings, views = self._options.preset.mesh, np.flatnonzero(posing.trusted).tolist()

        def texture() -> TexturedMesh:
            return bake(
                within_budget(surfaces.meshes, settings.triangles),
                world_from_parts(posing.joints, len(used))[:, views],
                [self._cameras[k] for k in views],
                lambda k: self._located.read(views[k]),
                [self._held.beside(k) if self._held else posing.occluders[k] for k in views],
                ~used[views],
                settings.texture_side,
            )

        return self._stage("texture", TexturedMesh, settings, texture)
