"""Cameras for a video in which a moving part has misled the usual solve.

A lid or screen can hold most of a frame's features, and the cameras then follow it. Here they are
solved again from long tracks near the frames' edges, then from all that hold still for those.
"""

from dataclasses import replace

import numpy as np

from orbitwin.capture.source import Source
from orbitwin.geometry import orbit
from orbitwin.motion.sfm.problem import Problem, Solution, run_colmap
from orbitwin.motion.tracks import TrackedView, in_space
from orbitwin.motion.triangulation import triangulate_static
from orbitwin.runtime import progress
from orbitwin.vision.klt import KltTracker, follow

_STILL_PX, _ASTRAY_PX = 1.5, 3.0
# For the tracks of each next round. The edges give only rough cameras, which the base fits loosely.
_TOLERANCES_PX = 5.0, 3.0, _STILL_PX
_CLEARLY_MORE = 1.2  # tracks close no loop, so their cameras must be clearly better
_SPACING = 8


def solve_on_static_tracks(solution: Solution, source: Source, problem: Problem) -> Solution:
    size, frames = solution.cameras[0].size, [problem.keys.frames[k] for k in solution.placed]
    problem = replace(problem, keys=replace(problem.keys, frames=frames))
    progress.say("  the cameras fit loosely; checking them against long tracks")
    tracker, observations = KltTracker(_SPACING), []
    for _, tracked_size in follow(source, frames, size.max(), tracker):
        tracker.add_points(np.ones(tracked_size[::-1], np.uint8))
        observations.append(TrackedView(tracker.names, tracker.pixels / tracked_size))
    names = np.concatenate([tracked_view.names for tracked_view in observations])
    central = np.concatenate(
        [(np.abs(s.places - (0.5, 0.4)) < (0.22, 0.4)).all(1) for s in observations]
    )
    lengths = np.bincount(names)
    outer = np.bincount(names, central) < 0.3 * lengths

    def errors(trial: Solution) -> np.ndarray:
        tracks, kept = in_space(observations, trial.cameras)
        error = np.full(len(lengths), np.inf)
        error[kept] = triangulate_static(tracks, orbit.gaze_point(trial.cameras)).error
        return error

    error = errors(solution)
    if _CLEARLY_MORE * lengths[error < _ASTRAY_PX].sum() > lengths.sum():  # no part has misled them
        return solution
    best, most, used = solution, _CLEARLY_MORE * lengths[error < _STILL_PX].sum(), outer
    for tolerance in _TOLERANCES_PX:
        chosen = [
            TrackedView(v.names[used[v.names]], v.places[used[v.names]]) for v in observations
        ]
        trial = run_colmap(replace(problem, tracks=chosen))
        if len(trial.placed) < len(observations):
            break
        error = errors(trial)
        if (held := lengths[error < _STILL_PX].sum()) > most:
            trial.observations[:, 1] = solution.placed[trial.observations[:, 1]]
            best, most = replace(trial, placed=solution.placed), held
        used = (error < tolerance) & (outer | (lengths >= 8))
    return best
