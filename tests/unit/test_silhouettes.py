"""Joints from outlines alone, against boxes that the triangle rasteriser draws."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from orbitwin.apps.synthetic import film, scenes
from orbitwin.geometry import raster
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import look_at, transform_points
from orbitwin.motion.silhouettes.carried import fit_carried
from orbitwin.motion.silhouettes.outlines import Outlines
from orbitwin.motion.silhouettes.parts import describe_parts
from orbitwin.motion.silhouettes.primitives import Primitives
from orbitwin.motion.silhouettes.reprojection import Reprojection
from orbitwin.motion.silhouettes.rig import Rig, adjust
from orbitwin.motion.silhouettes.search import add_joints
from orbitwin.motion.tracks import TrackedView, in_space

VIEWS = 32
SWING = (1 - np.cos(np.linspace(0, 4 * np.pi, VIEWS))) / 2
BODY = [(-0.35, -0.2, 0), (0.35, 0.2, 0.4)]
LID = [(-0.35, -0.2, 0.4), (0.35, 0.2, 0.44)]
DRAWER = [(-0.1, -0.12, 0.08), (0.35, 0.12, 0.26)]
HINGE = Joint(True, np.array([-1.0, 0, 0]), np.array([0, 0.2, 0.4]), 1.4 * SWING)
SLIDER = Joint(False, np.array([1.0, 0, 0]), np.zeros(3), 0.35 * np.roll(SWING, 5))


def masks_of(boxes, joints, cameras):
    masks = np.zeros((VIEWS, *cameras[0].shape), bool)
    for bounds, poses in zip(boxes, world_from_parts(joints, VIEWS), strict=True):
        box = trimesh.creation.box(bounds=bounds)
        for mask, pose, camera in zip(masks, poses, cameras, strict=True):
            mask |= raster.render(transform_points(pose, box.vertices), box.faces, camera).covered
    return masks


def fit_standing(boxes, joints):
    cameras, rng = film.walk_round(VIEWS, (400, 300)), np.random.default_rng(0)
    masks = masks_of(boxes, joints, cameras)
    outlines = Outlines.of(masks, np.zeros_like(masks), cameras)
    root = Primitives.around(rng.uniform(*BODY, (2000, 3)), 2, 0.01)
    poses = np.array([camera.camera_from_world for camera in cameras])
    start = Rig(root, [], poses, np.arange(float(VIEWS)), False)
    return add_joints(start, outlines, None, rng), outlines


def test_a_plain_lid_and_drawer_are_found_from_their_outlines():
    parts = describe_parts(*fit_standing([BODY, LID, DRAWER], [HINGE, SLIDER]))[1]

    lid, drawer = sorted(parts, key=lambda part: not part.joint.is_hinge)
    for part, true in (lid, HINGE), (drawer, SLIDER):
        joint, sure = part.joint, part.segments == 0
        error = (np.sign(joint.axis @ true.axis) * joint.values - true.values)[sure]
        assert (joint.kind, joint.parent) == (true.kind, 0)
        assert abs(joint.axis @ true.axis) > np.cos(np.radians(2))
        assert sure.mean() > 0.4
        assert np.median(np.abs(error - np.median(error))) < 0.02
    assert np.linalg.norm(np.cross(lid.joint.pivot - HINGE.pivot, HINGE.axis)) < 0.02


def test_a_lid_that_stays_open_gets_no_joint():
    still = replace(HINGE, values=np.full(VIEWS, 1.2))
    assert not fit_standing([BODY, LID], [still])[0].joints


def test_a_rigid_slender_thing_gets_no_hinge():
    stage = scenes.pliers_in_hand(12)
    stage = replace(
        stage, joints=(*stage.joints[:2], replace(stage.joints[2], values=np.zeros(12)))
    )
    camera = replace(film.on_tripod(1, (320, 240))[0], radial=np.zeros(2))
    shots = [film.shoot(stage, camera, frame) for frame in range(12)]
    masks, images = np.array([shot.mask for shot in shots]), [shot.image for shot in shots]
    assert fit_carried(masks, np.zeros_like(masks), images, camera, np.arange(12.0)) is None


def test_a_box_that_starts_too_small_grows_though_it_can_get_no_squarer():
    cameras = film.walk_round(VIEWS, (400, 300))
    masks, (low, high) = masks_of([BODY], [], cameras), np.array(BODY)
    half_axes = np.diag(high - low) / 2
    box = Primitives(
        np.array([[(low + high) / 2, *0.9 * half_axes]]), np.zeros(1), np.zeros(1, int)
    )
    poses = np.array([camera.camera_from_world for camera in cameras])
    start = Rig(box, [], poses, np.arange(float(VIEWS)), False)
    fitted = adjust(start, Outlines.of(masks, np.zeros_like(masks), cameras), 30)[0].shape
    np.testing.assert_allclose(fitted.vectors[0, 1:], half_axes, atol=0.006)


def tracks_on(boxes, joints, cameras, rng):
    """Of points on the boxes' tops, in the cameras' own frames."""
    points = [rng.uniform((*low[:2], high[2]), high, (20, 3)) for low, high in boxes]
    tracked = []
    for poses, camera in zip(world_from_parts(joints, VIEWS).swapaxes(0, 1), cameras, strict=True):
        pixels = camera.project(np.vstack(list(map(transform_points, poses, points))))[0]
        pixels += rng.normal(0, 0.1, pixels.shape)
        tracked.append(TrackedView(np.arange(len(pixels)), pixels / camera.size))
    return in_space(tracked, [replace(c, world_from_camera=np.eye(4)) for c in cameras])[0]


@pytest.mark.parametrize("joint", [HINGE, SLIDER], ids=["hinge", "slider"])
def test_the_tracks_gradient_agrees_with_finite_differences(joint, rng):
    cameras = film.walk_round(VIEWS, (400, 300))
    tracks = tracks_on([BODY, LID], [joint], cameras, rng)
    poses = np.array([camera.camera_from_world for camera in cameras])
    rig = Rig(None, [joint], poses, np.arange(float(VIEWS)), True)
    rig = rig.moved(rng.normal(0, 1e-3, (VIEWS, 7)))

    def cost(step):
        moved = rig.moved(step[:-6].reshape(VIEWS, 7))
        joints = [moved.joints[0].stepped(np.pad(step[-6:], (0, VIEWS)))]
        return Reprojection(tracks, moved.camera_from_root, joints, 1).cost

    gradient = Reprojection(tracks, rig.camera_from_root, rig.joints, 1).normal_equations()[1]
    step = 1e-6 * rng.uniform(0, 1, len(gradient)) * np.sign(gradient)
    assert (cost(step) - cost(-step)) / 2 == pytest.approx(2 * gradient @ step, rel=0.03)


def test_a_cap_that_slides_off_a_carried_stick_is_found_though_it_is_never_face_on():
    stick, cap = [(-0.5, -0.12, 0), (0.15, 0.12, 0.06)], [(0.15, -0.12, 0), (0.4, 0.12, 0.06)]
    plug, slider = [(0.1, -0.06, 0.01), (0.36, 0.06, 0.05)], replace(SLIDER, values=0.2 * SWING)
    lens = replace(film.on_tripod(1, (400, 300))[0], radial=np.zeros(2))
    turns = np.linspace(-2.4, -0.6, VIEWS)
    eyes = 1.5 * np.column_stack([np.cos(turns), np.sin(turns), 1 + 0.3 * np.sin(3 * turns)])
    cameras = [replace(lens, world_from_camera=look_at(eye, np.zeros(3))) for eye in eyes]
    masks = masks_of([stick, cap], [slider], cameras) | masks_of([plug], [], cameras)
    images = [np.dstack([np.uint8(200) * mask] * 3) for mask in masks]
    tracks = tracks_on([stick], [], cameras, np.random.default_rng(0))

    rig = fit_carried(masks, np.zeros_like(masks), images, lens, np.arange(float(VIEWS)), tracks)[0]

    (joint,) = rig.joints
    found = rig.camera_from_root[:, :3, :3] @ joint.axis
    true = np.array([camera.camera_from_world[:3, :3] @ slider.axis for camera in cameras])
    assert joint.kind == "prismatic"
    assert np.degrees(np.arccos(np.abs((found * true).sum(1)))).mean() < 3
    assert abs(np.corrcoef(joint.values, slider.values)[0, 1]) > 0.99
