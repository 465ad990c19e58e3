"""The first trajectory. Initialisers are tried, the cheapest first, until one scores well enough:

1. structure from motion on everything, for an object that stands still;
2. point tracks inside the object's masks, for one with joints that is turned or carried;
3. silhouettes with those tracks, for a slender one whose tracks alone show no joint;
4. structure from motion inside the masks, for a rigid one; it closes loops, as tracks do not.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from orbitwin.capture import selection
from orbitwin.capture.key_frames import MIN_FRAMES
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.motion.joints.carried import Carried, follow_carried, follow_rigid
from orbitwin.motion.sfm.known import known_solution
from orbitwin.motion.sfm.lenses import calibrate_outside
from orbitwin.motion.sfm.problem import USUAL_FOCAL_RATIO, Solution
from orbitwin.motion.sfm.records import Record
from orbitwin.motion.sfm.solve import lost_frames_note, solve_object, solve_scene
from orbitwin.motion.silhouettes.carried import follow_silhouettes
from orbitwin.motion.tracks import track_within
from orbitwin.runtime import progress
from orbitwin.runtime.threads import in_parallel
from orbitwin.settings import CameraSettings
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import Foreground, segment_foreground
from orbitwin.vision.prompts import Prompts

_GOOD_SCORE, _LEAST_PLACED = 0.75, 0.4  # shares of the key frames
_GOOD_SPAN_DEG = 45  # between two views of the object
_GOOD_TURN_DEG = 120  # of one that moves; a lid that swings before a fixed camera turns by less
_MIDDLE = 0.25  # of a frame's width and height


@dataclass(frozen=True)
class Initial:
    trajectory: Trajectory
    sparse: Solution  # the points and observations behind it, if any
    foreground: Foreground | None = None  # of each key frame, if the initialiser needed them
    carried: Carried | None = None
    up: np.ndarray | None = None  # as the object stood at first, if it was then moved

    @staticmethod
    def of(solution: Solution, foreground: Foreground | None = None) -> "Initial":
        rigid = Trajectory.rigid(solution.placed, solution.cameras, foreground is None)
        return Initial(rigid, solution, foreground)

    @property
    def key(self) -> str:
        """By content, so that a hint which changes no camera redoes no stereo."""
        masks = self.foreground.objects + self.foreground.hands if self.foreground else []
        content = repr((self.trajectory, self.up)), [mask.logits.tobytes() for mask in masks]
        return hashlib.sha256(repr(content).encode()).hexdigest()

    @property
    def points(self) -> np.ndarray:
        """On the root, where stereo will find none."""
        return self.carried.root_points if self.carried else np.zeros((0, 3))


def solve_standing(
    footage: Footage,
    known: dict[int, Record],
    settings: CameraSettings,
    feature_views: int,
    seed: int,
) -> Solution:
    """Cameras against the background; none if it shows that the camera is fixed."""
    footage.prefetch(feature_views)
    if known:
        sizes = [footage.size(frame) for frame in range(len(footage))]
        return known_solution(known, footage.keys.frames, sizes)
    small = in_parallel(lambda k: footage.read(k, selection.THUMBNAIL), footage.sample(12))
    if selection.is_fixed([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in small]):
        return Solution.given([])
    return solve_scene(footage.keys, footage.folder, footage.source, settings, seed)


def initialise(
    footage: Footage,
    standing: Solution,
    stood_up: np.ndarray | None,
    prompts: Prompts,
    joints: int | None,
    settings: CameraSettings,
    seed: int,
) -> Initial:
    """`joints` is their number, if the user gave it. With `stood_up`, up among the `standing`
    cameras, the object is known to have been moved."""

    def candidates() -> Iterator[Initial]:
        if stood_up is None:
            yield Initial.of(standing)
        progress.say("  following the object itself")
        tokens = footage.tokens(range(len(footage)))
        found = segment_foreground(tokens, footage.read, footage.encode, dict(prompts.points))
        for frame, mask in prompts.masks.items():
            found.objects[frame] = mask
        if footage.keys.is_one_clip and joints != 0:
            is_calibrated = bool(standing.cameras) and not standing.fits_loosely
            lens = _background_lens(standing, found) if is_calibrated else _usual_lens(footage)
            frames = footage.keys.frames
            tracked = track_within(footage.source, frames, lens.size.max(), found.objects)
            rigid = follow_rigid(tracked, lens, is_calibrated)
            if carried := follow_carried(rigid, tracked, is_calibrated, joints, seed):
                yield Initial(carried.trajectory, Solution.given([]), found, carried)
            evidence = footage, found, tracked, lens, rigid.explained_within if rigid else 0
            if joints in (None, 1) and (plain := follow_silhouettes(*evidence)):
                yield Initial(plain[0].trajectory, Solution.given([]), plain[1], plain[0])
            if carried:
                return  # any rigid solution would follow one part alone
        masks = [mask.at(footage.size(k) // 2) for k, mask in enumerate(found.objects)]
        yield Initial.of(solve_object(footage.keys, footage.folder, masks, settings, seed), found)

    def score(initial: Initial) -> float:
        placed = len(initial.trajectory.cameras) / len(footage)
        return placed * min(_coverage(initial), 1) ** 4 * (0.7 if _misses_middle(initial) else 1)

    if standing.cameras and standing.is_given:
        return Initial.of(standing)
    tried = []
    for candidate in candidates():
        tried.append(candidate)
        if score(candidate) >= _GOOD_SCORE and _coverage(candidate) >= 1:
            break
    best = max(tried, key=score)
    if len(best.trajectory.cameras) < max(MIN_FRAMES, _LEAST_PLACED * len(footage)):
        raise ScanError(
            f"{lost_frames_note(footage.keys, replace(best.sparse, placed=best.trajectory.frames))}"
            " Go round the object in smaller steps and in good light; a patterned mat helps."
        )
    # Over a small turn, a part that moves can pass for a rigid object, and so can a wrong depth.
    if not best.trajectory.stands and _coverage(best) < 1:
        raise ScanError(
            f"The object turns by only {_span_deg(best.trajectory):.0f} degrees before the camera. "
            "Turn it slowly all the way round, or put it down and walk round it."
        )
    return best if stood_up is None else replace(best, up=_up_at_first(best, standing, stood_up))


def _up_at_first(initial: Initial, standing: Solution, up: np.ndarray) -> np.ndarray | None:
    _, moved, still = np.intersect1d(initial.trajectory.frames, standing.placed, True, True)
    if not len(moved):
        return None
    root_from_camera = initial.trajectory.cameras[moved[0]].world_from_camera
    return (root_from_camera @ standing.cameras[still[0]].camera_from_world)[:3, :3] @ up


def _background_lens(standing: Solution, found: Foreground) -> Camera:
    size, pairs = standing.cameras[0].size, zip(found.objects, found.hands, strict=True)
    return calibrate_outside(standing, [own.at(size) | hand.at(size) for own, hand in pairs])


def _usual_lens(footage: Footage) -> Camera:
    size, ratio = footage.size(0), footage.keys.frames[0].focal_ratio or USUAL_FOCAL_RATIO
    return Camera(np.eye(4), np.full(2, ratio * np.hypot(*size)), size / 2, np.zeros(2), size)


def _coverage(initial: Initial) -> float:
    """1 or more where the views are far enough apart to give a shape. A joint's swing does too."""
    trajectory = initial.trajectory
    if trajectory.joints:
        return 1
    turned = np.inf if trajectory.stands else _turn_deg(trajectory) / _GOOD_TURN_DEG
    return min(_span_deg(trajectory) / _GOOD_SPAN_DEG, turned)


def _misses_middle(initial: Initial) -> bool:
    """Whether the middle of the frames has few points that hold still against the background:
    what it shows then moves, or is plain."""
    sparse = initial.sparse
    if sparse.is_given or not initial.trajectory.stands:
        return False
    sizes = np.array([camera.size for camera in sparse.cameras])
    places = sparse.pixels / sizes[np.searchsorted(sparse.placed, sparse.observations[:, 1])]
    return bool((np.abs(places - 0.5) < _MIDDLE / 2).all(1).mean() < 0.5 * _MIDDLE**2)


def _span_deg(trajectory: Trajectory) -> float:
    """The widest angle between two cameras that have the point of gaze well within the frame."""
    if len(trajectory.cameras) < MIN_FRAMES:
        return 0
    gaze = orbit.gaze_point(trajectory.cameras)
    watching = [c for c in trajectory.cameras if orbit.attention(gaze[None], [c])[0] > 0.2]
    is_watched = len(watching) > len(trajectory.cameras) / 2
    return float(orbit.angles_deg(watching, gaze).max()) if is_watched else 0


def _turn_deg(trajectory: Trajectory) -> float:
    """The widest rotation between two cameras. From above a turntable, it far exceeds the span."""
    rotations = np.reshape([c.world_from_camera[:3, :3] for c in trajectory.cameras], (-1, 9))
    return float(
        np.degrees(np.arccos(np.clip((rotations @ rotations.T - 1) / 2, -1, 1))).max(initial=0)
    )
