"""True size: markers of a known side, triangulated in the cameras' frame."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from orbitwin.errors import ScanError
from orbitwin.geometry.points import evenly
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.vision.markers import LEAST_SIGHTINGS, Marker

_SEED_VIEWS = 12  # whose pairs are tried
_MOST_MISS = 0.1  # of a marker's side, by which a ray may miss its corner
_LEAST_INLIERS = 1 / 3  # of its sightings; an object that is turned over splits them in two
_LEAST_PARALLAX = np.cos(np.radians(15))
_AGREEMENT = 0.05  # of a side: between a square's chords, and between markers of one size
_PAIRS = np.array(list(combinations(range(4), 2))).T
_CHORDS = np.where(np.ptp(_PAIRS, axis=0) == 2, np.sqrt(2), 1)  # of a unit square


@dataclass(frozen=True)
class MarkerScale:
    metres: float  # of the cameras' unit
    uncertainty: float  # one standard deviation, as a share
    dictionary: str
    count: int  # of the markers that agree


def measure_scale(
    markers: list[Marker], trajectory: Trajectory, side_metres: float | None
) -> MarkerScale | None:
    if side_metres is None:
        return None
    cameras, squares = dict(zip(trajectory.frames.tolist(), trajectory.cameras, strict=True)), []
    for marker in markers:
        seen = [
            (cameras[k], c)
            for k, c in zip(marker.frames, marker.corners, strict=True)
            if k in cameras
        ]
        rays = np.array([camera.directions(corners * camera.size) for camera, corners in seen])
        squares += _measure_square(np.array([camera.position for camera, _ in seen]), rays)
    if not squares:
        raise ScanError(
            "The markers do not hold still beside the object, or are seen from one side only. "
            "Stand it on them, so that they turn with it; or give --size instead of --marker-size."
        )
    sides = np.median(squares, axis=1)
    alike = np.abs(np.log(sides / sides[:, None])) < _AGREEMENT
    agreeing = np.array(squares)[alike[alike.sum(1).argmax()]]
    if 2 * len(agreeing) <= len(squares):
        raise ScanError(
            f"The markers differ in size, by up to {sides.max() / sides.min():.1f} times, so "
            "--marker-size does not say which is meant. Keep only those of one size in view."
        )
    # A marker's chords share its rays' errors, so they count as one measurement.
    side, error = agreeing.mean(), agreeing.std(ddof=1) / np.sqrt(len(agreeing))
    return MarkerScale(side_metres / side, error / side, markers[0].dictionary, len(agreeing))


def _measure_square(origins: np.ndarray, rays: np.ndarray) -> list[np.ndarray]:
    """Its side by each of its six chords, by RANSAC on `rays` [S, 4, 3], if it is a square."""
    if len(rays) < LEAST_SIGHTINGS:
        return []
    across = np.eye(3) - rays[..., None] * rays[..., None, :]

    def intersect(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sides, and the sightings that agree."""
        targets = np.einsum("scij,sj->ci", across[views], origins[views])[..., None]
        corners = (np.linalg.pinv(across[views].sum(0)) @ targets)[..., 0]
        sides = np.linalg.norm(corners[_PAIRS[0]] - corners[_PAIRS[1]], axis=1) / _CHORDS
        misses = np.einsum("scij,scj->sci", across, corners - origins[:, None])
        return sides, np.flatnonzero(
            np.linalg.norm(misses, axis=2).max(1) < _MOST_MISS * sides.min()
        )

    pairs = combinations(evenly(len(rays), _SEED_VIEWS), 2)
    inliers = max((intersect(np.array(pair))[1] for pair in pairs), key=len)
    for _ in range(3):
        sides, inliers = intersect(inliers)
    is_sound = (
        len(inliers) >= max(LEAST_SIGHTINGS, _LEAST_INLIERS * len(rays))
        and (rays[inliers, 0] @ rays[inliers, 0].T).min() < _LEAST_PARALLAX
        and sides.std() < _AGREEMENT * sides.mean()
    )
    return [sides] if is_sound else []
