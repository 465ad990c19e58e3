"""A slender tool as two chains of blobs on a hinge, and its outline against a frame's.

The hinge is the Z axis. A blob is an ellipsoid that is round about Z, so it can be a stretch of a
blade as well as of a wire. A residual is how many pixels a frame's outline lies outside the nearest
blob, or a blob's centre outside the frame's outline.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import twist_jacobian
from orbitwin.geometry.points import evenly
from orbitwin.geometry.transforms import compose, unit
from orbitwin.runtime.threads import kernel

POSE, SHAPE = 7, 5  # a pose's turn, shift and angle; a blob's centre and two sizes
_OUTLINE_POINTS = 320
_HOLDER_PX = 5  # nearer than this to the holder, an outline may be the holder's
NOISE = 0.005  # of the tool's length, for the Cauchy loss


@dataclass(frozen=True)
class Blobs:
    table: np.ndarray  # [N, 5]: centre, and the logarithms of radius and half thickness
    parts: np.ndarray  # [N]: 0 or 1

    @property
    def sizes(self) -> np.ndarray:
        return np.exp(self.table[:, 3:])

    def of_part(self, part: int) -> "Blobs":
        return Blobs(self.table[self.parts == part], self.parts[self.parts == part])

    def centres(self, angle: float) -> np.ndarray:
        """In the base's frame."""
        centres, (cos, sin) = self.table[:, :3].copy(), (np.cos(angle), np.sin(angle))
        centres[self.parts == 1, :2] @= np.array([[cos, sin], [-sin, cos]])
        return centres


@dataclass(frozen=True)
class Pose:
    """From the base's frame to the camera's."""

    rotation: np.ndarray  # [3, 3]
    shift: np.ndarray  # [3]
    angle: float  # of the hinge

    @property
    def camera_from_base(self) -> np.ndarray:
        return compose(self.rotation, self.shift)

    def stepped(self, step: np.ndarray) -> "Pose":
        turn = cv2.Rodrigues(step[:3])[0]
        return Pose(turn @ self.rotation, self.shift + step[3:6], self.angle + float(step[6]))

    def since(self, other: "Pose") -> np.ndarray:
        """The step from `other` to this one."""
        turn = cv2.Rodrigues(self.rotation @ other.rotation.T)[0].ravel()
        return np.concatenate([turn, self.shift - other.shift, [self.angle - other.angle]])

    def mirrored(self) -> "Pose":
        """With near and far swapped: from far away, a flat thing looks the same."""
        ray = unit(self.shift)
        return replace(
            self, rotation=(np.eye(3) - 2 * np.outer(ray, ray)) @ self.rotation * (1, 1, -1)
        )


@dataclass(frozen=True)
class Outline:
    """Of one frame, as a pinhole camera shows it."""

    camera: Camera
    points: np.ndarray  # [K, 4]: a pixel from the picture's centre, and the outward normal there
    nearest: np.ndarray  # [2, H, W]: row and column of the nearest pixel of the object or holder
    middle: np.ndarray  # [2]: the object's mean slope
    noise: float  # pixels

    @staticmethod
    def of(mask: np.ndarray, holder: np.ndarray, camera: Camera, length: float) -> "Outline":
        """`length` is the tool's, in pixels."""
        contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
        x, y = np.concatenate([np.zeros((0, 1, 2), int), *contours])[:, 0].T
        covered = cv2.dilate(
            np.pad(holder[1:-1, 1:-1], 1, constant_values=True).astype(np.uint8),
            np.ones((2 * _HOLDER_PX + 1,) * 2),
        )
        free = np.flatnonzero(covered[y, x] == 0)
        x, y = (own[free[evenly(len(free), _OUTLINE_POINTS)]] for own in (x, y))
        down, across = np.gradient(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1.5))
        normals = -unit(np.column_stack([across[y, x], down[y, x]]) + 1e-9)
        pixels = np.column_stack([x, y]) + 0.5 + normals / 2 - camera.centre
        nearest = ndimage.distance_transform_edt(~(mask | holder), return_indices=True)[1]
        middle = np.vstack([pixels, np.zeros(2)]).mean(0) / camera.focal
        return Outline(
            camera, np.hstack([pixels, normals]), nearest.astype(np.int16), middle, NOISE * length
        )

    def compared(self, blobs: Blobs, pose: Pose) -> tuple[float, np.ndarray, np.ndarray]:
        """The mean cost; rows [R, 13] of a residual and its derivatives by pose and blob, weighted
        for least squares; and each row's blob."""
        lens = np.array([self.camera.focal[0], *self.camera.centre])
        rows, owners = _rows(
            blobs.centres(pose.angle),
            blobs.sizes,
            blobs.parts,
            pose.rotation,
            pose.shift,
            pose.angle,
            lens,
            self.points,
            self.nearest,
        )
        squares = (rows[:, 0] / self.noise) ** 2
        rows /= self.noise * np.sqrt((1 + squares) * _OUTLINE_POINTS)[:, None]
        return float(np.log1p(squares).sum() / max(len(self.points), 20)), rows, owners


def drawn(blobs: Blobs, pose: Pose, camera: Camera) -> np.ndarray:
    """The blobs' mask."""
    centres = blobs.centres(pose.angle) @ pose.rotation.T + pose.shift
    pixels = replace(camera, world_from_camera=np.eye(4)).project(centres)[0]
    axis, mask = pose.rotation[:, 2], np.zeros(camera.shape, np.uint8)
    for centre, pixel, (radius, thickness) in zip(centres, pixels, blobs.sizes, strict=True):
        facing, (x, y) = axis @ unit(centre), axis[:2] - axis[2] * centre[:2] / centre[2]
        short = np.sqrt((radius * facing) ** 2 + thickness**2 * (1 - facing**2))
        size = 2 * camera.focal[0] / max(centre[2], 1e-3) * np.array([short, radius])
        cv2.ellipse(
            mask, (pixel - 0.5, np.clip(size - 1, 0.1, 1e3), np.degrees(np.arctan2(y, x))), 1, -1
        )
    return mask > 0


@kernel
def _rows(
    centres: np.ndarray,
    sizes: np.ndarray,
    parts: np.ndarray,
    rotation: np.ndarray,
    shift: np.ndarray,
    angle: float,
    lens: np.ndarray,
    points: np.ndarray,
    nearest: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    count, focal, (nx, ny, nz) = len(centres), lens[0], rotation[:, 2]
    arms, seen = centres @ np.ascontiguousarray(rotation.T), np.empty((7, count))
    for k in range(count):  # each blob's ellipse: its middle, short direction, and two radii
        z = max(arms[k, 2] + shift[2], 1e-3)
        x, y = (arms[k, 0] + shift[0]) / z, (arms[k, 1] + shift[1]) / z
        facing = (nx * x + ny * y + nz) ** 2 / (x * x + y * y + 1)
        tilt = np.hypot(nx - nz * x, ny - nz * y) + 1e-9
        short = np.sqrt(sizes[k, 0] ** 2 * facing + sizes[k, 1] ** 2 * (1 - facing))
        seen[0, k], seen[1, k], seen[6, k] = focal * x, focal * y, focal / z
        seen[2, k], seen[3, k] = (nx - nz * x + 1e-9) / tilt, (ny - nz * y) / tilt
        seen[4, k], seen[5, k] = short * focal / z, sizes[k, 0] * focal / z
    rows, owners = (
        np.zeros((len(points) + count, 1 + POSE + SHAPE)),
        np.zeros(len(points) + count, np.int64),
    )
    for n in range(len(rows)):
        if n < len(points):
            least, k, gx, gy = 1e9, 0, 1.0, 0.0
            for other in range(count):
                dx, dy = points[n, 0] - seen[0, other], points[n, 1] - seen[1, other]
                mx, my, b, a = seen[2, other], seen[3, other], seen[4, other], seen[5, other]
                reach = least + max(a, b)
                if reach < 0 or dx * dx + dy * dy > reach * reach:
                    continue
                u, v = (dx * mx + dy * my) / b, (dy * mx - dx * my) / a
                level, slope = np.sqrt(u * u + v * v), np.sqrt((u / b) ** 2 + (v / a) ** 2) + 1e-12
                distance = level * (level - 1) / slope
                if distance < least:
                    least, k = distance, other
                    gx, gy = (u / b * mx - v / a * my) / slope, (u / b * my + v / a * mx) / slope
            if gx * points[n, 2] + gy * points[n, 3] < 0:  # the blob lies beyond the outline
                gx, gy = points[n, 2], points[n, 3]
            gap = gx * (points[n, 0] - seen[0, k]) + gy * (points[n, 1] - seen[1, k])
        else:
            k = n - len(points)
            x, y = seen[0, k] + lens[1], seen[1, k] + lens[2]
            if not (0 <= x < nearest.shape[2] and 0 <= y < nearest.shape[1]):
                continue
            gx, gy = (
                float(int(x) - nearest[1, int(y), int(x)]),
                float(int(y) - nearest[0, int(y), int(x)]),
            )
            gap = -np.hypot(gx, gy)
            if gap == 0:
                continue
            gx, gy = -gx / gap, -gy / gap
        scale, gz = seen[6, k], -(gx * seen[0, k] + gy * seen[1, k]) / focal
        rows[n, 0], owners[n] = gap, k
        if n < len(points):
            along = (gx * nx + gy * ny + gz * nz) ** 2 / (1 + gz * gz)
            wide, thick = sizes[k, 0] ** 2 * (1 - along), sizes[k, 1] ** 2 * along
            reach = np.sqrt(wide + thick)
            rows[n, 0] -= scale * reach
            rows[n, 11], rows[n, 12] = -scale * wide / reach, -scale * thick / reach
        gx, gy, gz = -scale * gx, -scale * gy, -scale * gz
        by_twist = twist_jacobian((arms[k, 0], arms[k, 1], arms[k, 2]), (gx, gy, gz))
        rows[n, 1], rows[n, 2], rows[n, 3], rows[n, 4], rows[n, 5], rows[n, 6] = by_twist
        rows[n, 7] = parts[k] * (rows[n, 1] * nx + rows[n, 2] * ny + rows[n, 3] * nz)
        cos, sin = np.cos(angle * parts[k]), np.sin(angle * parts[k])
        x = gx * rotation[0, 0] + gy * rotation[1, 0] + gz * rotation[2, 0]
        y = gx * rotation[0, 1] + gy * rotation[1, 1] + gz * rotation[2, 1]
        rows[n, 8], rows[n, 9], rows[n, 10] = (
            cos * x + sin * y,
            cos * y - sin * x,
            gx * nx + gy * ny + gz * nz,
        )
    return rows, owners
