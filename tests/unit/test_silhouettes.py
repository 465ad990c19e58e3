"""Joints from outlines alone, against boxes that the triangle rasteriser draws."""

from dataclasses import replace

import numpy as np
import trimesh

from orbitwin.apps.synthetic import film, scenes
from orbitwin.geometry import raster
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import transform_points
from orbitwin.motion.silhouettes.carried import fit_carried
from orbitwin.motion.silhouettes.outlines import Outlines
from orbitwin.motion.silhouettes.parts import describe_parts
from orbitwin.motion.silhouettes.primitives import Primitives
from orbitwin.motion.silhouettes.rig import Rig
from orbitwin.motion.silhouettes.search import add_joints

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
