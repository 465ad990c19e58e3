"""A plain tool in a hand, from the frames' labels to its parts in the object frame."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from orbitwin.capture.source import Frame
from orbitwin.discovery.discover import Discovery, object_frame
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import MovingPart, starting_at_zero
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.geometry.triangles import Triangles
from orbitwin.locating import Held, Located, Locator, Tool
from orbitwin.motion.joints.observe import Motion
from orbitwin.motion.sfm.problem import Solution
from orbitwin.motion.silhouettes.blob_fit import Fitted
from orbitwin.motion.silhouettes.slabs import fit_slabs
from orbitwin.motion.silhouettes.slender import Followed, find_tool, hinge_errors
from orbitwin.sdf.backend import descent_on
from orbitwin.vision import pictures
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.held import HOLDER, OBJECT

_LOST_COST = 0.8
_SPACING = 0.01


@dataclass(frozen=True)
class ToolFinder:
    locator: Locator
    frames: list[Frame]
    labels: np.ndarray  # [V, h, w]
    read_small: Callable[[int], np.ndarray]  # gives a frame's picture at the labels' size
    lens: Camera

    def locate(self) -> Located | None:
        """None if the object is no such tool."""
        stage, options = self.locator.stages.stage, self.locator.options
        if not (found := stage("tool", list[Followed], options.joints, self._follow)):
            return None
        fitted, labels = found[0].fitted, found[0].labels

        def fit() -> list[Triangles]:
            return fit_slabs(
                fitted,
                labels,
                self._images,
                self._pinhole,
                options.seed,
                descent_on(options.device),
            )

        return self._in_object_frame(fitted, stage("tool-surface", list[Triangles], (), fit))

    @cached_property
    def _small(self) -> Camera:
        return replace(self.lens, world_from_camera=np.eye(4)).at_size(
            np.array(self.labels.shape[:0:-1])
        )

    @cached_property
    def _pinhole(self) -> Camera:
        return self._small.pinhole_window(np.zeros(2), self._small.size)

    @cached_property
    def _images(self) -> list[np.ndarray]:
        return [
            pictures.resampled(self.read_small(k), self._small, self._pinhole)
            for k in range(len(self.frames))
        ]

    def _follow(self) -> list[Followed]:
        straight = np.zeros_like(self.labels)
        for own, bent in zip(straight, self.labels, strict=True):
            for kind in OBJECT, HOLDER:
                own[pictures.mask_for(bent == kind, self._small, self._pinhole, 0.5)] = kind
        times = np.array([frame.time for frame in self.frames])
        return list(filter(None, [find_tool(straight, self._images, self._pinhole, times)]))

    def _in_object_frame(self, fitted: Fitted, meshes: list[Triangles]) -> Located:
        placed = np.flatnonzero(fitted.costs < max(_LOST_COST, 2 * np.median(fitted.costs)))
        poses = np.linalg.inv([fitted.poses[k].camera_from_base for k in placed])
        cameras = [replace(self.lens, world_from_camera=pose) for pose in poses]
        joint = replace(fitted.joint, values=fitted.joint.values[placed])
        at_first = [
            meshes[0].vertices,
            transform_points(joint.parent_from_child()[0], meshes[1].vertices),
        ]
        move = object_frame(np.concatenate(at_first), None, orbit.mean_up(cameras), cameras[0])
        meshes = [
            Triangles(transform_points(move, own), mesh.faces)
            for own, mesh in zip(at_first, meshes, strict=True)
        ]
        (joint,) = starting_at_zero([replace(joint, axis=unit(move[:3, 2]), pivot=move[:3, 3])])
        solution = replace(Solution.given(cameras), placed=placed).moved(move)
        still, moving = (mesh.vertices[::10] for mesh in meshes)
        part = MovingPart(joint, moving, np.arange(len(placed)), *hinge_errors(fitted), False)
        tool, labels = Tool(Motion([part], solution.cameras, still), meshes), self.labels[placed]
        frames, points = [self.frames[k] for k in placed], np.vstack([still, moving])
        return Located(
            frames,
            self.locator.reader(frames),
            {},
            solution,
            Cloud(points, np.zeros((len(points), 0)), np.zeros(0), _SPACING, [], []),
            Discovery(move, Box.around(points), False, points, np.zeros((0, 3)), _SPACING),
            False,
            Held(labels == OBJECT, labels == HOLDER, tool),
        )
