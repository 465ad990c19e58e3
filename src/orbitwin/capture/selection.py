"""Which frames to keep: sharp ones, evenly spaced by how far the picture has moved."""

import cv2
import numpy as np

THUMBNAIL = 320
_STEP = 0.07  # wanted motion between key frames, in picture diagonals
_LOST = 0.1  # motion put down where nothing could be followed
_STILL = 0.0007  # less is noise and compression


def sharpness(grey: np.ndarray) -> float:
    return float(cv2.Laplacian(grey, cv2.CV_32F).std())


class Odometer:
    """Sums the motion of a stream of thumbnails, in picture diagonals."""

    def __init__(self) -> None:
        self.travel = 0.0
        self._anchor: np.ndarray | None = None

    def advance(self, grey: np.ndarray) -> float:
        moved = 0.0 if self._anchor is None else _motion(self._anchor, grey)
        # The anchor waits while little moves, so that slow motion adds up and noise does not.
        if self._anchor is None or moved > _STILL:
            self.travel += moved
            self._anchor = grey
        return self.travel


def _motion(before: np.ndarray, after: np.ndarray) -> float:
    if before.shape != after.shape:
        return _LOST
    corners = cv2.goodFeaturesToTrack(before, 120, 0.005, 12)
    if corners is None:
        return 0.0
    options = {"winSize": (13, 13), "maxLevel": 4}
    there, found, _ = cv2.calcOpticalFlowPyrLK(before, after, corners, None, **options)
    back, found_back, _ = cv2.calcOpticalFlowPyrLK(after, before, there, None, **options)
    followed = (found & found_back).ravel() > 0
    followed &= np.linalg.norm(back - corners, axis=-1).ravel() < 1
    if followed.mean() < 0.1:
        return _LOST
    # An upper quantile: the object that the camera circles hardly moves in the picture.
    distances = np.linalg.norm(there - corners, axis=-1).ravel()[followed]
    return float(np.quantile(distances, 0.75) / np.hypot(*before.shape))


def choose(travel: np.ndarray, sharp: np.ndarray, fewest: int, most: int) -> np.ndarray:
    """Sorted positions of the key frames, given each frame's summed motion and sharpness."""
    count = int(np.clip(travel[-1] / _STEP, fewest, most))
    steps = np.diff(travel, prepend=0.0)
    moving = np.union1d([0], np.flatnonzero(steps > 0))
    if len(moving) <= count:
        return moving
    # A jump gives only one frame, however far it goes; the rest of its share goes to the others.
    spacing = steps.sum() / (count - 1)
    for _ in range(30):
        spacing = np.minimum(steps, spacing).sum() / (count - 1)
    place = np.cumsum(np.minimum(steps, spacing)) / spacing
    chosen = []
    for slot in range(count):
        offset = np.abs(place - slot)
        near = np.flatnonzero(offset <= max(0.35, offset.min()))
        chosen.append(near[np.argmax(sharp[near] * (1 - 0.2 * offset[near]))])
    return np.unique(chosen)
