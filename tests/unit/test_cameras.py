from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh

from orbitwin.apps.synthetic import film, scenes
from orbitwin.geometry.transforms import compose
from orbitwin.motion.sfm.audit import find_contradicted, find_detached
from orbitwin.motion.sfm.lenses import calibrate
from orbitwin.motion.sfm.problem import Solution
from orbitwin.vision import sift
from orbitwin.vision.overlays import is_background_still, without_overlays

VIEWS = 16
WALK = film.walk_round(VIEWS, (800, 600), distortion=0)


def observe(cameras, rng):
    """A toy and the floor round it, seen with noise."""
    floor = rng.uniform(-2, 2, (400, 3)) * (1, 1, 0)
    points = np.vstack([rng.uniform(-0.4, 0.4, (100, 3)) + np.array([0, 0, 0.45]), floor])
    rows = []
    for view, camera in enumerate(cameras):
        pixels, depth = camera.project(points)
        seen = np.flatnonzero(camera.contains(pixels, depth - 0.3))
        rows += [(k, view, *pixels[k] + rng.normal(0, 0.3, 2)) for k in seen]
    observations, pixels = np.hsplit(np.array(rows), 2)
    return Solution(np.arange(len(cameras)), cameras, points, observations.astype(int), pixels, 1)


def cropped(camera, rng):
    low, high = rng.integers(0, 120, (2, 2))
    return replace(camera, centre=camera.centre - low, size=camera.size - low - high)


LENSES = {
    "plain": lambda c, rng: replace(c, radial=np.array([0.05, 0])),
    "two terms": lambda c, rng: replace(c, radial=np.array([0.15, -0.3])),
    "fisheye": lambda c, rng: replace(c, focal=c.focal * 0.6, is_fisheye=True),
    "cropped": cropped,
    "stabilised": lambda c, rng: replace(c, centre=c.centre + rng.normal(0, 20, 2)),
}


@pytest.mark.parametrize("lens", LENSES)
def test_the_lens_model_follows_the_evidence(lens):
    rng = np.random.default_rng(0)
    true = [LENSES[lens](camera, rng) for camera in WALK]
    guesses = [  # as the mapper leaves them: centred, with one radial term, a lens for each size
        replace(
            c,
            focal=c.focal * (1 + c.size.prod() % 97 / 4000),
            centre=c.size / 2,
            radial=np.array([-0.2 * c.is_fisheye, 0]),
            is_fisheye=False,
        )
        for c in true
    ]
    start = replace(observe(true, rng), cameras=guesses)
    found = calibrate(start, np.zeros(VIEWS, int), np.ones(VIEWS)).cameras
    assert len({camera.focal[0] for camera in found}) == 1
    for ours, theirs in zip(found, true, strict=True):
        assert ours.is_fisheye == theirs.is_fisheye
        assert ours.focal == pytest.approx(theirs.focal, rel=0.003)
        assert ours.radial == pytest.approx(theirs.radial, abs=0.02)
        assert ours.centre == pytest.approx(
            theirs.centre, abs=4.0 * (theirs.centre != (400, 300)).any()
        )
    centres = (np.array([c.position for c in cameras]) for cameras in (found, true))
    assert trimesh.registration.procrustes(*centres, reflection=False)[2] < 0.003**2


def test_a_stretch_that_shares_only_far_points_is_detached(rng):
    whole = observe(WALK, rng)
    assert find_detached(whole) == []
    # The first views get a copy of the scene, shrunk with them to a spot, and far hills for all.
    shrink, count = compose(0.01 * np.eye(3), WALK[4].position), len(whole.points)
    small, (points, views) = whole.moved(shrink), whole.observations.T
    hills = np.indices((50, VIEWS)).reshape(2, -1).T + np.array([2 * count, 0])
    split = replace(
        whole,
        cameras=small.cameras[:4] + whole.cameras[4:],
        points=np.vstack([whole.points, small.points, rng.normal(0, 300, (50, 3))]),
        observations=np.vstack([np.column_stack([points + count * (views < 4), views]), hills]),
    )
    assert find_detached(split) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("broken", "wrong"), [([], []), ([4, 5], [5]), ([11], [12, 13, 14, 15]), ([6, 9], [7, 8, 9])]
)
def test_the_smaller_side_of_a_fold_is_contradicted(broken, wrong):
    chain = {(k, k + 1) for k in range(VIEWS - 1)}
    agrees = {pair: pair[0] not in broken for pair in chain}
    assert find_contradicted(Solution.given(WALK), chain, agrees) == wrong


def test_matches_survive_a_slant_and_are_right(robot):
    image = film.shoot(robot, film.walk_round(1, (480, 360))[0]).image
    warp = np.array([[0.6, 0.15, 40], [-0.1, 1, 20]])
    first, second = (
        sift.detect(picture, 1000, 480)
        for picture in (image, cv2.warpAffine(image, warp, (480, 360)))
    )
    i, j = sift.match(first, second).T
    off = np.linalg.norm(first.pixels[i] @ warp[:, :2].T + warp[:, 2] - second.pixels[j], axis=1)
    assert (off < 3).sum() > 150
    assert (off < 3).mean() > 0.75


def test_a_background_is_still_behind_a_turning_toy_but_not_on_a_short_walk(robot):
    toy, tripod = scenes.toy_in_hand(4), film.on_tripod(1, (320, 240))[0]
    panned = [replace(tripod, centre=tripod.centre + 8 * k) for k in range(4)]
    assert is_background_still([film.shoot(toy, c, k).image for k, c in enumerate(panned)])
    walk = film.walk_round(4, (320, 240), 60)
    assert not is_background_still([film.shoot(robot, camera).image for camera in walk])


def test_matches_on_a_caption_are_dropped_but_not_those_of_a_resting_camera(rng):
    scene, caption = rng.uniform(0, 0.8, (300, 2)), rng.uniform(0.85, 0.95, (40, 2))
    places = [np.vstack([scene + 0.01 * max(k, 1), caption]) for k in range(12)]
    same = np.arange(340).repeat(2).reshape(-1, 2)
    kept = without_overlays({(k, k + 1): same for k in range(11)}, places)
    assert all(matches[:, 0].tolist() == list(range(300)) for matches in kept.values())
