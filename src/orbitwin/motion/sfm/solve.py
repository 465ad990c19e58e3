"""Cameras for the key frames: a glance at small pictures, then harder tries where that fails."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from orbitwin.capture.key_frames import MIN_FRAMES, KeyFrames
from orbitwin.capture.source import Frame, Source
from orbitwin.motion.sfm.lenses import refine_cameras, resolve_depth_reversal
from orbitwin.motion.sfm.matching import attempt
from orbitwin.motion.sfm.problem import Solution
from orbitwin.motion.sfm.static_tracks import solve_on_static_tracks
from orbitwin.runtime import progress
from orbitwin.settings import CameraSettings

_GLANCE = CameraSettings(900, 512)
_GOOD_SHARE = 0.94


def solve_scene(
    keys: KeyFrames, folder: Path, source: Source, settings: CameraSettings, seed: int
) -> Solution:
    """Cameras against all that stands still. A failure has few cameras, or none."""
    solution = (
        attempt(keys, folder, _GLANCE, seed, "global") if keys.is_video else Solution.given([])
    )
    if len(solution.placed) < len(keys.frames) or solution.fits_loosely:
        solution = _solve_closely(keys, folder, settings, seed)
    if len(solution.placed) < MIN_FRAMES:
        return solution
    if not keys.is_video:
        return refine_cameras(solution, may_zoom=False)
    solution = refine_cameras(solve_on_static_tracks(solution, source, keys, seed), may_zoom=True)
    if np.ptp([camera.focal[0] for camera in solution.cameras]) > 0:
        progress.say("  the lens zooms; solving again with a focal length for each frame")
        frames = [replace(frame, lens=str(frame.source_index)) for frame in keys.frames]
        again = attempt(replace(keys, frames=frames), folder, settings, seed, "incremental")
        if len(again.placed) >= len(solution.placed):
            return refine_cameras(again, may_zoom=False)
    return solution


def solve_object(
    keys: KeyFrames, folder: Path, masks: list[np.ndarray], settings: CameraSettings, seed: int
) -> Solution:
    """Cameras against what lies in `masks`, one of any size for each key frame."""
    solution = _solve_closely(keys, folder, settings, seed, masks)
    return resolve_depth_reversal(solution) if len(solution.placed) >= MIN_FRAMES else solution


def _solve_closely(
    keys: KeyFrames,
    out: Path,
    settings: CameraSettings,
    seed: int,
    masks: list[np.ndarray] | None = None,
) -> Solution:
    """With `masks`, round an object that moves: from the features in them alone."""
    solution, total = attempt(keys, out, settings, seed, "both", masks), len(keys.frames)
    if len(solution.placed) < _GOOD_SHARE * total:
        progress.say(f"  placed {len(solution.placed)} of {total} frames; trying harder")
        second = attempt(keys, out, settings, seed, "incremental", masks)
        solution = max(second, solution, key=lambda found: len(found.placed))
    return solution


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
