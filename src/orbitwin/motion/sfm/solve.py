"""Cameras for the key frames, against the scene or against the object alone."""

from pathlib import Path

import numpy as np

from orbitwin.capture.key_frames import MIN_FRAMES, KeyFrames
from orbitwin.capture.source import Frame, Source
from orbitwin.motion.sfm.problem import Problem, Solution, run_colmap
from orbitwin.motion.sfm.static_tracks import solve_on_static_tracks
from orbitwin.settings import CameraSettings


def solve_scene(
    keys: KeyFrames, folder: Path, source: Source, settings: CameraSettings, seed: int
) -> Solution:
    """Cameras against all that stands still. A failure has few cameras, or none."""
    problem = Problem(keys, str(folder.resolve()), settings, seed)
    solution = run_colmap(problem)
    if keys.is_one_clip and len(solution.placed) >= MIN_FRAMES and solution.fits_loosely:
        return solve_on_static_tracks(solution, source, problem)
    return solution


def solve_object(
    keys: KeyFrames, folder: Path, masks: list[np.ndarray], settings: CameraSettings, seed: int
) -> Solution:
    """Cameras against what lies in `masks`, one of any size for each key frame."""
    return run_colmap(Problem(keys, str(folder.resolve()), settings, seed, masks))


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
