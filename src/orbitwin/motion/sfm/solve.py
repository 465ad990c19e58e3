"""Cameras for the key frames: a glance at small pictures, then harder tries where that fails."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from orbitwin.capture.key_frames import MIN_FRAMES, KeyFrames, read_image
from orbitwin.capture.source import Frame
from orbitwin.errors import ScanError
from orbitwin.motion.sfm.problem import Problem, Solution
from orbitwin.runtime import progress
from orbitwin.runtime.processes import run_child
from orbitwin.runtime.threads import in_parallel
from orbitwin.settings import CameraSettings
from orbitwin.vision import sift
from orbitwin.vision.overlays import without_overlays

_GLANCE = CameraSettings(900, 512)
_MIN_MATCHES = 15
_GOOD_SHARE = 0.94
_LEAST_SHARE = 0.4
_FILM_AGAIN = (
    "Walk slowly round the object in good light, with a patterned surface under it in view."
)


def solve_cameras(keys: KeyFrames, out: Path, settings: CameraSettings, seed: int) -> Solution:
    total = len(keys.frames)
    if keys.is_video:
        solution = _attempt(keys, out, _GLANCE, seed, "global")
        if len(solution.placed) == total and not solution.fits_loosely:
            return solution
        progress.say("  small pictures were not enough; looking closer")
    solution = solve_closely(keys, out, settings, seed)
    if len(solution.placed) < max(MIN_FRAMES, _LEAST_SHARE * total):
        raise ScanError(f"{lost_frames_note(keys, solution)} {_FILM_AGAIN}")
    return solution


def solve_closely(
    keys: KeyFrames, out: Path, settings: CameraSettings, seed: int, masks: np.ndarray | None = None
) -> Solution:
    """With `masks` [V, h, w], round an object that moves: from the features in them alone."""
    solution, total = _attempt(keys, out, settings, seed, "both", masks), len(keys.frames)
    if len(solution.placed) < _GOOD_SHARE * total:
        progress.say(f"  placed {len(solution.placed)} of {total} frames; trying harder")
        second = _attempt(keys, out, settings, seed, "incremental", masks)
        solution = max(second, solution, key=lambda found: len(found.placed))
    return solution


def solve_zooming(keys: KeyFrames, out: Path, settings: CameraSettings, seed: int) -> Solution:
    """With a focal length for each frame."""
    frames = [replace(frame, lens=str(frame.source_index)) for frame in keys.frames]
    return _attempt(replace(keys, frames=frames), out, settings, seed, "incremental")


def lost_frames_note(keys: KeyFrames, solution: Solution) -> str:
    """Empty if every key frame has a camera."""
    lost = [keys.frames[k] for k in np.setdiff1d(np.arange(len(keys.frames)), solution.placed)]
    if not lost:
        return ""
    placed = f"Placed {len(solution.placed)} of {len(keys.frames)} key frames"
    if len(lost) == len(keys.frames):
        return f"{placed}: they share too few features, or were all taken from one spot."
    return f"{placed}; the first that was lost is {_named(lost[0])}."


def _named(frame: Frame) -> str:
    minutes, seconds = divmod(frame.time, 60)
    return frame.source_name or f"at {minutes:.0f}:{seconds:04.1f}"


def _attempt(
    keys: KeyFrames,
    out: Path,
    settings: CameraSettings,
    seed: int,
    mappers: str,
    masks: np.ndarray | None = None,
) -> Solution:
    harder = mappers == "incremental"
    # Photos lie further apart than a video's key frames, and so need more features in common.
    count = settings.features * (1 + harder + (not keys.is_video))

    def detect(view: int) -> tuple[tuple[int, ...], sift.Features]:
        image = read_image(out, keys.frames[view])
        if masks is None:
            return image.shape[1::-1], sift.detect(image, count, settings.longest_side)
        return image.shape[1::-1], sift.detect_within(
            masks[view], image, count, settings.longest_side
        )

    detected = in_parallel(detect, range(len(keys.frames)))
    sizes, found = zip(*progress.track(detected, "finding features", len(keys.frames)), strict=True)
    gaps = (1, 2, 3, 4, 6) if harder else (1, 2, 4)
    retrieved = (2 if keys.is_video else 5) * (1 + harder)
    wanted: set[tuple[int, int]] = set()
    # A second lap at another height has the object in common with the first, but no background.
    for frames in [f.descriptors for f in found], [f.descriptors[f.central] for f in found]:
        alike = sift.likeness(frames, np.random.default_rng(seed))
        wanted |= sift.choose_pairs(alike, gaps if keys.is_video else (1,), retrieved)
    matched = without_overlays(
        {
            (i, j): sift.match(found[i], found[j])
            for i, j in progress.track(sorted(wanted), "matching")
        },
        [own.pixels / size for own, size in zip(found, sizes, strict=True)],
    )
    matched = {pair: matches for pair, matches in matched.items() if len(matches) >= _MIN_MATCHES}
    # A phone held upright has the lens that it has on its side, so all are solved lying down.
    upright = [height > width for width, height in sizes]
    lenses = [
        f"{frame.lens} {sorted(size)}" for frame, size in zip(keys.frames, sizes, strict=True)
    ]
    problem = Problem(
        sizes=np.sort(sizes)[:, ::-1],
        lenses=np.unique(lenses, return_inverse=True)[1],
        focals=np.hypot(*np.transpose(sizes)) * [frame.focal_ratio for frame in keys.frames],
        keypoints=[
            (own.pixels[:, ::-1] * (1, -1) + (0, size[0])).astype(np.float32)
            if turn
            else own.pixels
            for own, size, turn in zip(found, sizes, upright, strict=True)
        ],
        pairs=np.array(list(matched), int).reshape(-1, 2),
        matches=list(matched.values()),
        mappers=mappers,
        seed=seed,
    )
    return _stood_up(run_colmap(problem), np.array(upright), np.min(sizes, 1))


def _stood_up(solution: Solution, upright: np.ndarray, widths: np.ndarray) -> Solution:
    frames, (x, y) = solution.observations[:, 1], solution.pixels.T
    pairs = zip(solution.cameras, upright[solution.placed].tolist(), strict=True)
    return replace(
        solution,
        cameras=[camera.turned(-turn) for camera, turn in pairs],
        pixels=np.where(
            upright[frames, None], np.column_stack([widths[frames] - y, x]), solution.pixels
        ),
    )


def run_colmap(problem: Problem) -> Solution:
    return run_child("orbitwin.motion.sfm.colmap_process", problem, Solution)
