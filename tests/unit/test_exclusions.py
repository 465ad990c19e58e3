"""A click on what is not the object, with exact stereo and the true masks in SAM's place."""

from types import SimpleNamespace

import numpy as np

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.discovery.exclusions import exclude_clicked
from orbitwin.discovery.segment import Segmentation
from orbitwin.geometry.points import group_means, voxel_groups
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.masks import Mask
from orbitwin.vision.prompts import Prompts
from orbitwin.vision.stereo import DepthView

TOWER = Shape((-0.1, 0, 0.35), (0.15, 0.15, 0.33), 0.02, (1, 1, 1))
BLOCK = Shape((0.22, 0, 0.16), (0.12, 0.1, 0.14), 0.02, (1, 1, 1))


def test_one_click_takes_all_sides_of_a_thing_and_nothing_in_front_of_it():
    cameras = film.walk_round(10, (200, 150), distortion=0)
    shots = [film.shoot(Stage((BLOCK,), (TOWER,), False), camera) for camera in cameras]
    both = [film.shoot(Stage((BLOCK, TOWER), (), False), camera).mask for camera in cameras]
    views = [
        DepthView(
            camera.resized(2), shot.image, np.where(seen, shot.depth, 0), np.full(seen.shape, 4)
        )
        for camera, shot, seen in zip(cameras, shots, both, strict=True)
    ]
    found = np.concatenate([view.points()[view.depth > 0] for view in views])
    points = group_means(voxel_groups(found, 0.02), found)
    # Every other view has no depth map.
    cloud = Cloud(points, points, points[0], 0.02, dict(list(enumerate(views))[::2]))
    masks, every = dict(enumerate(map(Mask.of, both))), np.ones(len(points), bool)

    def encode(frame, window):
        readings = [(masks[frame], 0.95), (Mask.of(shots[frame].mask), 0.9)]
        return SimpleNamespace(prompt=lambda *_: list(readings))

    clicked = int(np.argmax([shot.mask.sum() for shot in shots]))
    place = np.argwhere(shots[clicked].mask).mean(0)[::-1] / (200, 150)
    result = exclude_clicked(
        SimpleNamespace(read=lambda frame: frame, encode=encode),
        Trajectory.rigid(np.arange(10), cameras, True),
        cloud,
        Segmentation(masks, {}, {}, {}, 1.0 * every, every, []),
        Prompts([], {}, [(clicked, place)]),
    )

    assert result.seeds[TOWER.distance(points) > 0.04].mean() < 0.02
    assert result.seeds[BLOCK.distance(points) > 0.04].mean() > 0.99
    for frame, shot in enumerate(shots):
        left, true = result.masks[frame].at(cameras[frame].size), both[frame] & ~shot.mask
        assert (left & true).sum() / (left | true).sum() > 0.95
