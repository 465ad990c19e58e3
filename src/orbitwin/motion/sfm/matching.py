"""Features and matches of the key frames, handed to the mapper."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from orbitwin.capture.key_frames import KeyFrames, read_image
from orbitwin.motion.sfm.problem import Problem, Solution
from orbitwin.runtime import progress
from orbitwin.runtime.processes import run_child
from orbitwin.runtime.threads import in_parallel
from orbitwin.settings import CameraSettings
from orbitwin.vision import sift
from orbitwin.vision.overlays import without_overlays

_MIN_MATCHES = 15


def attempt(
    keys: KeyFrames,
    out: Path,
    settings: CameraSettings,
    seed: int,
    mappers: str,
    masks: list[np.ndarray] | None = None,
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
