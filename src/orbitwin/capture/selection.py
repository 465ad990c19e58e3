"""Which frames to keep: sharp ones, evenly spaced by how far the picture, or a part, has moved."""

from collections.abc import Sequence

import cv2
import numpy as np

THUMBNAIL = 320
_STEP = 0.07  # wanted motion between key frames, in picture diagonals
_BY_TIME = 0.4  # of the mean step is added to each: an object's slow turn moves the picture little
_LOST = 0.1  # motion put down where nothing could be followed
_STILL = 0.0007  # less is noise and compression
_PLAIN = 0.05  # squared detail
_LEAST_FIXED = 0.3  # of the picture: more than a caption takes
_CHANGED, _LEAST_CHANGED = 8, 0.005  # grey levels; share of the picture
_FOR_PARTS = 0.35  # of the fewest key frames
_PARALLAX = 2.5  # times the usual motion: anything faster moves by itself
_PART_WEIGHT = 5  # a door or a turned object turns so much more than the camera, for the same flow


def sharpness(grey: np.ndarray) -> float:
    return float(cv2.Laplacian(grey, cv2.CV_32F).std())


class Odometer:
    """Sums the motion of a stream of thumbnails, in picture diagonals."""

    def __init__(self) -> None:
        self.travel = 0.0
        self._camera_travel = 0.0
        self._anchor: np.ndarray | None = None

    def advance(self, grey: np.ndarray) -> float:
        by_camera, by_part = (0.0, 0.0) if self._anchor is None else _motion(self._anchor, grey)
        # The anchor waits while little moves, so that slow motion adds up and noise does not.
        if self._anchor is None or by_camera + by_part > _STILL:
            self.travel += by_camera + by_part
            self._camera_travel += by_camera
            self._anchor = grey
        return self.travel

    def enough(self, fewest: int) -> int:
        """Key frames. A part's motion mostly moves them to where it is, and adds only a few."""
        return int(max(self._camera_travel / _STEP, fewest) + _FOR_PARTS * fewest)


def _motion(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    if before.shape != after.shape:
        return _LOST, 0
    usual = _usual_motion(before, after)
    return usual, _PART_WEIGHT * max(_fastest_motion(before, after) - _PARALLAX * usual, 0)


def _fastest_motion(before: np.ndarray, after: np.ndarray) -> float:
    """Where the picture changed: on a plain wall, flow is noise."""
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST).calc(before, after, None)
    changed = cv2.blur(cv2.absdiff(before, after), (5, 5)) > _CHANGED
    speeds = np.linalg.norm(flow[::4, ::4], axis=-1) * changed[::4, ::4]
    return float(np.quantile(speeds, 1 - _LEAST_CHANGED) / np.hypot(*before.shape))


def _usual_motion(before: np.ndarray, after: np.ndarray) -> float:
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
    if len(moving) <= count:  # a picture that is repeated stands for the middle of its time
        return (moving + np.append(moving[1:], len(steps)) - 1) // 2
    steps[moving] += _BY_TIME * steps[moving].mean()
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


def is_fixed(thumbnails: Sequence[np.ndarray]) -> bool:
    """Whether pattern stays in its place through these grey frames, all over the picture."""
    if len({grey.shape for grey in thumbnails}) > 1:
        return False
    details = np.array(
        [cv2.Laplacian(cv2.GaussianBlur(grey, (0, 0), 1), cv2.CV_32F) for grey in thumbnails]
    )
    lasting, all_told = (
        cv2.resize(own, (8, 8), interpolation=cv2.INTER_AREA)
        for own in (details.mean(0) ** 2, (details**2).mean(0))
    )
    return bool(np.mean(lasting > 0.8 * all_told + _PLAIN) > _LEAST_FIXED)
