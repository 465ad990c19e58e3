"""Charts into a square: largest first, each at the turn and place that keep it nearest the top.

Every place is tried, holes included. A chart that fits nowhere is cut in two, so the share that is
filled can be chosen beforehand.
"""

from bisect import insort

import cv2
import numpy as np

from orbitwin.geometry.triangles import planar_areas
from orbitwin.runtime.threads import kernel

_FILL = 0.72  # of the square; each further per cent takes a tenth more charts
_MOST_CUTS = 120  # beyond which smaller charts are the lesser evil
_SHRINK = 0.97  # from one try to the next
_QUARTER_TURN = np.array([[0.0, 1], [-1, 0]])


def pack(corners: np.ndarray, charts: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The `corners` [F, 3, 2] moved into the unit square, and the `charts` [F] after cutting.
    They stay a cell apart or more, in a grid that is `cells` across, or finer if they are many."""
    order = np.argsort(charts, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(charts[order])) + 1)
    cells = max(cells, int(8 * np.sqrt(len(members))))
    area = planar_areas(corners).sum()
    scale = cells * np.sqrt(_FILL / area)
    while not (packed := _place_all(corners * scale, members, cells)):
        scale *= _SHRINK
    return packed[0] / cells, packed[1]


def _place_all(
    corners: np.ndarray, members: list[np.ndarray], cells: int
) -> tuple[np.ndarray, np.ndarray] | None:
    # How many free cells lie from each cell rightwards; in a taken one, minus the taken cells.
    free = np.tile(np.arange(cells, 0, -1, dtype=np.int16), (cells, 1))
    charts, cuts = np.zeros(len(corners), int), 0
    waiting: list[tuple[float, np.ndarray]] = []

    def enqueue(faces: np.ndarray) -> None:
        angle = np.radians(cv2.minAreaRect(corners[faces].reshape(-1, 2).astype(np.float32))[2])
        turned = corners[faces] @ (np.cos(angle) * np.eye(2) - np.sin(angle) * _QUARTER_TURN)
        corners[faces] = turned - turned.min((0, 1))
        insort(waiting, (corners[faces].max((0, 1)).prod(), faces), key=lambda each: each[0])

    for faces in members:
        enqueue(faces)
    while waiting:
        faces = waiting.pop()[1]
        if (placed := _place(corners[faces], free)) is not None:
            corners[faces], charts[faces] = placed, faces[0]
            continue
        along = corners[faces, :, corners[faces].max((0, 1)).argmax()].mean(1)
        is_near, cuts = along < (along.min() + along.max()) / 2, cuts + 1
        if cuts > _MOST_CUTS or not is_near.any():
            return None
        enqueue(faces[is_near])
        enqueue(faces[~is_near])
    return corners, charts


def _place(corners: np.ndarray, free: np.ndarray) -> np.ndarray | None:
    """Where a chart's corners go, if it fits. Its cells are then no longer `free`."""
    shape = np.zeros(corners.max((0, 1)).astype(int)[::-1] + 1, np.uint8)
    _cover(corners, shape)
    shape = cv2.dilate(np.pad(shape, (0, 1)), np.ones((2, 2)))
    best = len(free) + 1, 0, corners, shape
    for _ in range(4):
        bottom, left = _find_place(free, _runs(shape), len(shape), shape.shape[1], best[0])
        best = (bottom, left, corners, shape) if bottom < best[0] else best
        corners, shape = corners @ -_QUARTER_TURN + (0, shape.shape[1] - 1), np.rot90(shape)
    bottom, left, corners, shape = best
    if bottom > len(free):
        return None
    _take(free[bottom - len(shape) : bottom], np.ascontiguousarray(shape), left)
    return corners + np.array([left, bottom - len(shape)]) + 0.5


def _runs(shape: np.ndarray) -> np.ndarray:
    """[R, 3]: row, column and length; the longest first, since it is the likeliest not to fit."""
    rows, columns = np.nonzero(np.diff(shape, prepend=0, append=0))
    runs = np.column_stack([rows[::2], columns[::2], columns[1::2] - columns[::2]])
    return runs[np.argsort(-runs[:, 2], kind="stable")]


@kernel
def _cover(corners: np.ndarray, shape: np.ndarray) -> None:
    """Marks the cells that the triangles touch."""
    for f in range(len(corners)):
        a, b, c = corners[f, 0], corners[f, 1], corners[f, 2]
        sign = np.sign((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]))
        for i in range(int(min(a[1], b[1], c[1])), int(max(a[1], b[1], c[1])) + 1):
            for j in range(int(min(a[0], b[0], c[0])), int(max(a[0], b[0], c[0])) + 1):
                touches = True
                for k in range(3):
                    x, y = corners[f, k - 1, 0], corners[f, k - 1, 1]
                    dx, dy = corners[f, k, 0] - x, corners[f, k, 1] - y
                    inside = sign * (dx * (i + 0.5 - y) - dy * (j + 0.5 - x))
                    touches &= 2 * inside >= -abs(dx) - abs(dy)
                shape[i, j] |= touches


@kernel
def _find_place(
    free: np.ndarray, runs: np.ndarray, height: int, width: int, limit: int
) -> tuple[int, int]:
    """The bottom and the left of the first place above `limit`; else `limit`."""
    blocked = 0
    for top in range(limit - height):
        left = 0
        while left + width <= free.shape[1]:
            for step in range(len(runs) + 1):
                k = step - 1 if step else blocked
                room = free[top + runs[k, 0], left + runs[k, 1]]
                if room < runs[k, 2]:
                    left, blocked = left + abs(room), k
                    break
            else:
                return top + height, left
    return limit, 0


@kernel
def _take(free: np.ndarray, shape: np.ndarray, left: int) -> None:
    for i in range(len(shape)):
        count = 0
        for j in range(free.shape[1] - 1, -1, -1):
            is_taken = free[i, j] < 0 or (0 <= j - left < shape.shape[1] and shape[i, j - left] > 0)
            count = min(count, 0) - 1 if is_taken else max(count, 0) + 1
            free[i, j] = count
