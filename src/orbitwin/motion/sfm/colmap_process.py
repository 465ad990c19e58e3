"""The child process that solves cameras: the cheap try first, and more where views are lost."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from orbitwin.capture.key_frames import MIN_FRAMES, image_size, read_image
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.points import evenly
from orbitwin.motion.sfm.lenses import calibrate, resolve_depth_reversal
from orbitwin.motion.sfm.mapping import BY_FEW_POINTS, BY_MANY_POINTS, Mapper
from orbitwin.motion.sfm.problem import USUAL_FOCAL_RATIO, Problem, Solution
from orbitwin.motion.sfm.view_graph import ViewGraph
from orbitwin.runtime.processes import report_step, serve
from orbitwin.runtime.threads import in_parallel
from orbitwin.settings import CameraSettings
from orbitwin.vision import sift
from orbitwin.vision.overlays import is_background_still

_GLANCE = CameraSettings(900, 512)
_GAPS = 1, 2, 4  # between the frames of a video that are matched
_RETRIEVED = 8  # look-alikes that a photo is matched with; a video's order gives most of its pairs
_MARGIN = 8  # frames to either side of a lost one that get a closer look too
_GOOD_SHARE = 0.94


def solve(problem: Problem) -> Solution:
    return _stand_up(problem, _map_tracks(problem) if problem.tracks else _map_features(problem))


def _map_features(problem: Problem) -> Solution:
    keys, features, solution = problem.keys, {}, Solution.given([])
    views = lost = np.arange(len(keys.frames))
    if keys.is_video and not problem.masks:
        features = _detect(problem, _GLANCE, views)
        graph, solution = _map(problem, list(features.values()), persist=False)
        lost = np.setdiff1d(views, solution.placed)
    if len(lost):
        probes = [read_image(Path(problem.folder), keys.frames[k]) for k in evenly(len(views), 6)]
        if not problem.masks and is_background_still(probes):
            return Solution.given([])
        near_lost = np.intersect1d(views, lost[:, None] + np.arange(-_MARGIN, _MARGIN + 1))
        features |= _detect(problem, problem.settings, near_lost)
        graph, solution = _map(problem, list(features.values()), persist=True)
    solution = _calibrate(problem, solution)
    if len({camera.focal[0] for camera in solution.cameras}) > len(set(graph.lenses)):
        # The lens zooms, so the mapper may have lost views or points to its one focal length.
        again = Mapper(replace(graph, lenses=views)).start(graph.backbone())
        if len(again.placed) >= len(solution.placed):
            return _calibrate(problem, again)
    return solution


def _map(
    problem: Problem, features: list[sift.Features], persist: bool
) -> tuple[ViewGraph, Solution]:
    graph = _empty_graph(problem, [found.pixels for found in features])
    rng = np.random.default_rng(problem.seed)
    # A second lap at another height has the object in common with the first, but no background.
    likenesses = [
        sift.likeness([f.descriptors[f.central | whole] for f in features], rng)
        for whole in (True, False)
    ]
    gaps, retrieved = (_GAPS, 2) if problem.keys.is_video else ((1,), _RETRIEVED)
    graph.match(features, {p for a in likenesses for p in sift.choose_pairs(a, gaps, retrieved)})
    mapper = Mapper(graph)
    solution = mapper.start(graph.backbone())
    if persist and len(solution.placed) < len(features):
        more = {p for a in likenesses for p in sift.choose_pairs(a, (1, 2, 3), 3 * retrieved)}
        graph.match(features, {p for p in more if not np.isin(p, solution.placed).all()})
        if len(solution.placed) > 1:
            solution = mapper.grow()
        if 1 < len(solution.placed) < _GOOD_SHARE * len(features):
            solution = max(solution, mapper.restart_globally(), key=lambda s: len(s.placed))
        for ways, pairs in (BY_FEW_POINTS, graph.backbone()), (BY_MANY_POINTS, graph.inliers):
            if len(solution.placed) < _GOOD_SHARE * len(features):
                again = Mapper(graph, ways).start(pairs)
                solution = max(solution, again, key=lambda found: len(found.placed))
    return graph, solution


def _calibrate(problem: Problem, solution: Solution) -> Solution:
    if len(solution.placed) < MIN_FRAMES:
        return solution
    frames = problem.keys.frames
    devices = np.unique([frame.lens for frame in frames], return_inverse=True)[1]
    scales = _sizes(problem).max(1) / [max(frame.size) for frame in frames]
    return calibrate(resolve_depth_reversal(solution), devices, scales)


def _map_tracks(problem: Problem) -> Solution:
    tracks = problem.tracks
    graph = _empty_graph(problem, [view.places for view in tracks], in_shares=True)
    pairs = [(i, i + gap) for gap in (*_GAPS, 7) for i in range(len(tracks) - gap)]
    shared = (np.intersect1d(tracks[i].names, tracks[j].names, True, True)[1:] for i, j in pairs)
    graph.add({p: np.column_stack(k).astype(np.uint32) for p, k in zip(pairs, shared, strict=True)})
    return _calibrate(problem, Mapper(graph).start(graph.inliers))


def _detect(
    problem: Problem, settings: CameraSettings, views: np.ndarray
) -> dict[int, sift.Features]:
    frames, found = problem.keys.frames, {}
    # Photos lie further apart than a video's key frames, and so need more features in common.
    count = settings.features * (1 if problem.keys.is_video else 2)

    def detect(view: int) -> sift.Features:
        image = read_image(Path(problem.folder), frames[view])
        if not problem.masks:
            return sift.detect(image, count, settings.longest_side)
        return sift.detect_within(problem.masks[view], image, count, settings.longest_side)

    for view, features in zip(views.tolist(), in_parallel(detect, views), strict=True):
        found[view] = features
        report_step("finding features", len(views))
    return found


def _sizes(problem: Problem) -> np.ndarray:
    return np.array([image_size(Path(problem.folder), frame) for frame in problem.keys.frames])


def _empty_graph(problem: Problem, pixels: list[np.ndarray], in_shares: bool = False) -> ViewGraph:
    """A phone held upright has the lens that it has on its side, so all are solved lying down."""
    cameras, keypoints, lenses = [], [], []
    for frame, size, points in zip(problem.keys.frames, _sizes(problem), pixels, strict=True):
        focal = np.full(2, (frame.focal_ratio or USUAL_FOCAL_RATIO) * np.hypot(*size))
        upright, (x, y) = size[1] > size[0], (points * (size if in_shares else 1)).T
        cameras.append(Camera(np.eye(4), focal, size / 2, np.zeros(2), size).turned(int(upright)))
        keypoints.append(
            np.column_stack([y, size[0] - x] if upright else [x, y]).astype(np.float32)
        )
        lenses.append(f"{frame.lens} {sorted(size)}")
    shared = np.unique(lenses, return_inverse=True)[1]
    return ViewGraph(cameras, shared, keypoints, problem.keys.is_video, problem.seed)


def _stand_up(problem: Problem, solution: Solution) -> Solution:
    widths, heights = _sizes(problem).T
    upright, frames, (x, y) = heights > widths, solution.observations[:, 1], solution.pixels.T
    pairs = zip(solution.cameras, upright[solution.placed].tolist(), strict=True)
    return replace(
        solution,
        cameras=[camera.turned(-turn) for camera, turn in pairs],
        pixels=np.where(
            upright[frames, None], np.column_stack([widths[frames] - y, x]), solution.pixels
        ),
    )


if __name__ == "__main__":
    serve(solve, Problem)
