"""ArUco and AprilTag markers in the key frames, with corners to a fraction of a pixel."""

from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from orbitwin.errors import ScanError
from orbitwin.runtime import progress
from orbitwin.runtime.threads import in_parallel
from orbitwin.vision.footage import Footage

# Each smaller ArUco dictionary is the start of the one of 1,000.
_DICTIONARIES = (
    *(f"{bits}X{bits}_1000" for bits in (4, 5, 6, 7)),
    *("ARUCO_ORIGINAL", "ARUCO_MIP_36h12"),
    *(f"APRILTAG_{family}" for family in ("16h5", "25h9", "36h10", "36h11")),
)
LEAST_SIGHTINGS = 3  # frames; chance patterns pass for a marker in one or two
_REACH = 0.45  # cells to either side of an edge, so as to stay clear of the next
_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)  # in OpenCV's order of corners


@dataclass(frozen=True)
class Marker:
    dictionary: str
    frames: np.ndarray  # [S]: where it was seen
    corners: np.ndarray  # [S, 4, 2]: of its black square, as shares of the frame's size


def find_markers(footage: Footage, side_metres: float | None) -> list[Marker]:
    """Those of the dictionary that is seen most. None are looked for unless they have a size."""
    if side_metres is None:
        return []
    codes = (getattr(cv2.aruco, f"DICT_{name}") for name in _DICTIONARIES)
    books, frames = list(map(cv2.aruco.getPredefinedDictionary, codes)), range(len(footage))

    def detect(frame: int) -> list[tuple[int, int, np.ndarray]]:
        grey, found = cv2.cvtColor(footage.read(frame), cv2.COLOR_RGB2GRAY), []
        quads, numbers, _, kinds = cv2.aruco.ArucoDetector(books).detectMarkersMultiDict(grey)
        for quad, number, kind in zip(quads, np.ravel(numbers), np.ravel(kinds), strict=False):
            cells = books[kind].generateImageMarker(number, books[kind].markerSize + 2) > 0
            corners = (refine_corners(grey, quad[0], cells) + 0.5) / grey.shape[::-1]
            found.append((int(kind), int(number), corners))
        return found

    seen = defaultdict(list)
    detected = progress.track(in_parallel(detect, frames), "markers", len(frames))
    for frame, found in enumerate(detected):
        for kind, number, corners in found:
            seen[kind, number].append((frame, corners))
    counts = {key: len(each) for key, each in seen.items() if len(each) >= LEAST_SIGHTINGS}
    if not counts:
        raise ScanError(
            f"No ArUco or AprilTag marker shows in {LEAST_SIGHTINGS} frames. Keep some in view, "
            "whole and 40 pixels wide or more; or give --size instead of --marker-size."
        )
    best = np.bincount([kind for kind, _ in counts], list(counts.values())).argmax()
    return [
        Marker(_DICTIONARIES[best], *map(np.array, zip(*seen[key], strict=True)))
        for key in counts
        if key[0] == best
    ]


def refine_corners(grey: np.ndarray, corners: np.ndarray, is_white: np.ndarray) -> np.ndarray:
    """Fits a homography to all the edges between the marker's cells, `is_white` [n, n].

    Blur, gamma and glare move every edge into the black, which shrinks the outline by a per cent
    or more. The inner edges face both ways, so that shift is fitted too, and left out.
    """
    count, padded = len(is_white), np.pad(is_white, 1, constant_values=True).astype(int)
    edges = []  # the middle, in cells from the marker's centre; the axis across it; +1 into white
    for axis, steps in enumerate((np.diff(padded, axis=1), np.diff(padded, axis=0))):
        rows, columns = np.nonzero(steps)
        middles = np.column_stack([columns, rows]) - 0.5 * np.eye(2)[1 - axis] - count / 2
        edges.append((middles, np.tile(np.eye(2)[axis], (len(rows), 1)), steps[rows, columns]))
    middles, across, signs = map(np.concatenate, zip(*edges, strict=True))
    cell_px = np.linalg.norm(corners - np.roll(corners, 1, 0), axis=1).max() / count
    offsets, along = np.linspace(-_REACH, _REACH, 5 + int(cell_px)), np.array([-0.2, 0, 0.2])
    samples = middles[:, None, None] + offsets[:, None, None] * across[:, None, None]
    samples = samples + along[:, None] * across[:, None, None, ::-1]
    square = (count * (_SQUARE - 0.5)).astype(np.float32)
    design = np.hstack(
        [np.einsum("nc,nck->nk", across, _warp_basis(middles)), signs[:, None] * across]
    )
    for _ in range(3):
        warp = cv2.getPerspectiveTransform(square, corners.astype(np.float32))
        x, y = cv2.perspectiveTransform(samples.reshape(1, -1, 2), warp)[0].T
        profiles = map_coordinates(grey, [y, x], float, order=1, mode="nearest")
        profiles = profiles.reshape(samples.shape[:3]).mean(2)
        contrast = np.maximum(signs * (profiles[:, -1] - profiles[:, 0]), 0)
        # The area under a step tells where it is. Each row is weighted by its contrast.
        mean_of_ends = profiles[:, [0, -1]].mean(1, keepdims=True)
        shifts = signs * np.trapezoid(mean_of_ends - profiles, offsets) * (contrast > 0)
        change = np.linalg.lstsq(design * contrast[:, None], shifts)[0][:8]
        corners = cv2.perspectiveTransform((square + _warp_basis(square) @ change)[None], warp)[0]
    return corners


def _warp_basis(points: np.ndarray) -> np.ndarray:
    """[N, 2, 8]: how points move with each parameter of a homography near the identity."""
    (u, v), one, zero = points.T, np.ones(len(points)), np.zeros(len(points))
    rows = [one, u, v, zero, zero, zero, u * u, u * v], [zero, zero, zero, one, u, v, u * v, v * v]
    return np.transpose(rows, (2, 0, 1))
