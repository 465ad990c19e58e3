"""The rays of one round of the fit, each with the cost of leaving its pixel to the backdrop."""

from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import transform_points
from orbitwin.perception import pictures
from orbitwin.surface import neus
from orbitwin.surface.background import Background
from orbitwin.surface.carving import BOX_MARGIN
from orbitwin.surface.field import Field
from orbitwin.surface.ground import Ground, depth_of_ground, fit_ground
from orbitwin.surface.scene import Scene
from orbitwin.threads import in_parallel

_DEPTH_TRUST = (
    np.array([0, 0.4, 0.7, 0.85, 1, 1, 1, 1, 1], np.float32) * 1.5
)  # by a depth's support
_DEPTH_CLAIM = 0.35  # below 1, since stereo spreads the object over its background
_GROUND_TEXELS = 1400


def outline(points: np.ndarray, camera: Camera, voxel: float, margin: float) -> np.ndarray:
    """The pixels that voxels at `points` cover, and those within `margin` voxels of them."""
    pixels, depth = camera.project(points)
    inside = camera.contains(pixels, depth)
    covered = np.zeros(camera.shape, np.uint8)
    if inside.any():
        covered[pixels[inside, 1].astype(int), pixels[inside, 0].astype(int)] = 1
        radius = int(np.ceil((0.7 + margin) * voxel * camera.focal[0] / depth[inside].mean()))
        covered = cv2.dilate(
            covered, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
        )
    return covered > 0


@dataclass
class RayMaker:
    scene: Scene
    depths: list[np.ndarray]  # off the ground
    box: Box  # that the object sweeps
    backgrounds: list[np.ndarray]  # the background's picture in each view, small

    @staticmethod
    def before(
        background: Background, scene: Scene, depths: list[np.ndarray], box: Box
    ) -> "RayMaker":
        drawn = in_parallel(
            lambda view: background.picture(view.camera.resized(1 / 8)), scene.views
        )
        return RayMaker(scene, depths, box, list(drawn))

    def rays(self, field: Field, skin: np.ndarray, shrink: int) -> neus.Rays:
        """Rays round the surface voxels `skin`, through the pictures at 1/`shrink` (1 or 2)."""
        views = self.scene.views
        cameras = [view.camera.resized(1 / shrink) for view in views]
        grid_from_world = np.stack(
            [
                field.grid_from_part(k) @ np.linalg.inv(part.world_from_part)
                for k, part in enumerate(self.scene.parts)
            ],
            axis=1,
        )
        cells = np.column_stack(np.unravel_index(skin, field.values.shape[:3])).astype(np.float32)
        owned = np.split(cells, np.searchsorted(cells[:, 0], field.bounds[1:, 0, 0]))

        def cover(view: int) -> np.ndarray:
            placed = [
                transform_points(np.linalg.inv(pose).astype(np.float32), own)
                for pose, own in zip(grid_from_world[view], owned, strict=True)
            ]
            return outline(np.concatenate(placed), views[view].depth_camera, field.voxel, 1)

        covered = list(in_parallel(cover, range(len(views))))
        ground = self._ground(covered, shrink) if self.scene.has_ground else None

        def gather(view: int) -> tuple[np.ndarray, np.ndarray]:
            return self._tiles(view, cameras[view], covered[view], ground, field.voxel)

        tiles, pixels = zip(*in_parallel(gather, range(len(views))), strict=True)
        world_from_pixel = np.array([camera.world_from_camera for camera in cameras])
        world_from_pixel[:, :3, :3] = world_from_pixel[:, :3, :3] @ np.linalg.inv(
            [camera.matrix for camera in cameras]
        )
        grid_from_pixel = (grid_from_world @ world_from_pixel[:, None])[..., :3, :].astype(
            np.float32
        )
        return neus.Rays(np.concatenate(tiles), np.concatenate(pixels), grid_from_pixel)

    def _ground(self, covered: list[np.ndarray], shrink: int) -> Ground:
        views = self.scene.views
        weights = [
            ~(hidden | ignored) * np.where(np.isinf(depth), 1, np.where(depth == 0, 0.2, 0.01))
            for hidden, ignored, depth in zip(covered, self.scene.ignore, self.depths, strict=True)
        ]
        images = [pictures.shrunk(view.image, 2).astype(np.float32) / 255 for view in views]
        return fit_ground(
            images,
            [view.depth_camera for view in views],
            weights,
            self.box,
            _GROUND_TEXELS // shrink,
        )

    def _tiles(
        self, index: int, camera: Camera, covered: np.ndarray, ground: Ground | None, voxel: float
    ) -> tuple[np.ndarray, np.ndarray]:
        view, depth, ignored = self.scene.views[index], self.depths[index], self.scene.ignore[index]
        size, grow = camera.size, camera.size[0] // view.depth_camera.size[0]
        wanted = (
            cv2.resize(covered.astype(np.float32), size // neus.TILE, interpolation=cv2.INTER_AREA)
            > 0
        )
        top, left = np.nonzero(cv2.dilate(wanted.astype(np.uint8), np.ones((3, 3))))
        down, across = np.divmod(np.arange(neus.TILE**2), neus.TILE)
        rows, columns = neus.TILE * top[:, None] + down, neus.TILE * left[:, None] + across
        halves = rows // grow, columns // grow
        colour = pictures.shrunk(view.image, 2 // grow)[rows, columns].astype(np.float32) / 255

        # The backdrop lacks gloss and exposure: what it misses round the object goes inwards.
        small = pictures.shrunk(view.image, 2).astype(np.float32) / 255
        known = ~(covered | ignored)
        guesses = [
            np.dstack(
                [
                    cv2.resize(self.backgrounds[index], view.depth_camera.size),
                    np.ones(known.shape, np.float32),
                ]
            )
        ]
        if ground:
            guesses.append(ground.picture(view.depth_camera))
        unlike = np.full(rows.shape, np.inf, np.float32)
        for guess in guesses:
            weight = (known * guess[..., 3])[..., None]
            missed = pictures.filled(
                *np.split(
                    pictures.shrunk(np.dstack([(small - guess[..., :3]) * weight, weight]), 4),
                    [3],
                    axis=2,
                )
            )
            guess[..., :3] += cv2.resize(missed, view.depth_camera.size)
            guess = cv2.resize(guess, size)[rows, columns]
            difference = guess[..., :3] - colour
            unlike = np.minimum(
                unlike, np.einsum("...c,...c", difference, difference) + (guess[..., 3] < 0.99)
            )
        miss = np.log1p(np.sqrt(unlike + neus.COLOUR_FLOOR**2) / neus.COLOUR_NOISE)

        x, y = (
            (columns + 0.5 - camera.centre[0]) / camera.focal[0],
            (rows + 0.5 - camera.centre[1]) / camera.focal[1],
        )
        voxels_per_depth = (np.sqrt(1 + x * x + y * y) / voxel).astype(np.float32)
        found = depth[halves]
        smooth = cv2.resize(np.minimum(depth, 1e6), size)[rows, columns]
        found = np.where(np.abs(smooth - found) < 2 * voxel, smooth, np.minimum(found, 1e6))
        trust = _DEPTH_TRUST[view.support[halves]] * (found > 0)
        box_depths = camera.project(self.box.grown(BOX_MARGIN * self.box.diagonal).corners)[1]
        miss += _DEPTH_CLAIM * trust * (found < box_depths.max())
        far = (
            depth_of_ground(camera)[rows, columns]
            if ground
            else np.full(rows.shape, np.inf, np.float32)
        )
        occluded = (found > 0) & (found < box_depths.min())
        far = np.where(ignored[halves] | occluded, 0, far)
        pixels = np.dstack(
            [colour, miss, found * voxels_per_depth, trust, far * voxels_per_depth]
        ).astype(np.float32)
        return np.column_stack(
            [np.full(len(top), index), neus.TILE * left, neus.TILE * top]
        ).astype(np.int32), pixels
