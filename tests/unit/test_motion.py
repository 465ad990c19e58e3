"""Joints from tracks of known points, with noise, stray tracks and gaps."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from orbitwin.apps.synthetic import film, scenes
from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.mesh.model import Model
from orbitwin.mesh.texture import TexturedMesh
from orbitwin.motion import bundle
from orbitwin.motion.joints.hypothesis import Hypothesis
from orbitwin.motion.joints.search import find_joints
from orbitwin.motion.tracks import TrackedView, in_space
from orbitwin.motion.triangulation import triangulate

VIEWS = 40
BOX = Box(np.array([-0.5, -0.5, 0]), np.array([0.5, 0.5, 1]))
CAMERAS = film.walk_round(VIEWS, (800, 600), 250)
DRAWER = Joint(
    False, unit(np.array([0.3, -1, 0])), np.zeros(3), 0.3 * np.sin(np.arange(VIEWS) / 6) ** 2
)


def tracks_of(stage, rng, noise=0.25, strays=0.1):
    poses, rows = world_from_parts(stage.joints, VIEWS), []
    for name in range(1500):
        shape = stage.shapes[name % len(stage.shapes)]
        point = shape.centre + rng.uniform(-1, 1, 3) * shape.half_size
        drift = rng.normal(0, 3, 2) * (rng.random() < strays)
        first = rng.integers(-6, VIEWS)
        for view in range(max(first, 0), min(first + rng.integers(4, 12), VIEWS)):
            pixel = CAMERAS[view].project(transform_points(poses[shape.part, view], point[None]))[
                0
            ][0]
            rows.append(
                (
                    view,
                    name,
                    *(pixel + rng.normal(0, noise, 2) + drift * (view - first)) / (800, 600),
                )
            )
    table = np.array(rows)
    seen = [table[table[:, 0] == view] for view in range(VIEWS)]
    return in_space([TrackedView(rows[:, 1].astype(int), rows[:, 2:]) for rows in seen], CAMERAS)[0]


def with_drawer():
    chest = scenes.chest_on_table(VIEWS)
    return replace(chest, joints=(DRAWER,))


@pytest.mark.parametrize(
    "stage",
    [scenes.chest_on_table(VIEWS), scenes.arm_on_table(VIEWS), with_drawer()],
    ids=["lid", "arm", "drawer"],
)
def test_the_tree_the_axes_and_the_motion_are_recovered(stage, rng):
    tracks = tracks_of(stage, rng)
    hypotheses = find_joints(tracks, BOX, None, 0)
    poses = world_from_parts([h.joint for h in hypotheses], VIEWS)
    joints = [
        h.finished(tracks.seen_from(poses[h.joint.parent]), BOX.centre).joint for h in hypotheses
    ]

    assert [(j.kind, j.parent) for j in joints] == [(j.kind, j.parent) for j in stage.joints]
    start = world_from_parts(joints, VIEWS)[:, 0]
    for found, true in zip(joints, stage.joints, strict=True):
        pose = start[found.parent]
        cosine = pose[:3, :3] @ found.axis @ true.axis
        assert abs(cosine) > np.cos(np.radians(1))
        assert np.std(np.sign(cosine) * found.values - true.values) < 0.01
        if true.is_hinge:
            assert (
                np.linalg.norm(
                    np.cross(transform_points(pose, found.pivot) - true.pivot, true.axis)
                )
                < 0.01
            )


def test_a_rigid_object_has_no_joint_however_many_tracks_stray(robot, rng):
    assert find_joints(tracks_of(robot, rng, strays=0.4), BOX, None, 0) == []


@pytest.mark.parametrize(
    "stage", [scenes.chest_on_table(VIEWS), with_drawer()], ids=["hinge", "slider"]
)
def test_the_gradient_agrees_with_finite_differences(stage, rng):
    tracks, noise = tracks_of(stage, rng, strays=0), 2.0
    chosen = np.arange(len(stage.shapes) - 1, 600, len(stage.shapes))

    def fit(step):
        joint = stage.joints[0]
        moved = replace(
            joint,
            axis=Rotation.from_rotvec(step[:3]).apply(joint.axis),
            pivot=joint.pivot + step[3:6],
            values=joint.values + step[6:],
        )
        return triangulate(tracks, chosen, moved, (0, VIEWS), BOX.centre, noise)

    start = rng.normal(0, 0.002, 6 + VIEWS)
    numeric = [
        (fit(start + step).cost(noise).sum() - fit(start - step).cost(noise).sum()) / 2e-6
        for step in 1e-6 * np.eye(len(start))
    ]
    analytic = 2 * fit(start).gradient / noise**2
    assert np.linalg.norm(analytic - numeric) < 0.03 * np.linalg.norm(numeric)


def test_a_drawer_told_as_sliding_on_another_is_hung_on_the_base(rng):
    second = replace(DRAWER, values=0.3 * np.sin(np.arange(VIEWS) / 9) ** 2)
    stage = replace(with_drawer(), joints=(second,))
    tracks = tracks_of(stage, rng, strays=0)
    inliers = np.flatnonzero(
        triangulate(tracks, np.arange(len(tracks)), second, (0, VIEWS), BOX.centre).error < 0.6
    )
    chained = Hypothesis(
        replace(second, values=second.values - DRAWER.values, parent=1), inliers, 0, 0
    )
    joint = chained.unchain(DRAWER, tracks, BOX.centre).joint
    assert (joint.parent, np.std(joint.values - second.values) < 0.003) == (0, True)


def test_the_bundles_derivatives_agree_with_finite_differences(rng):
    joints = [*scenes.arm_on_table(VIEWS).joints, replace(DRAWER, parent=2)]
    points, parts = rng.uniform(-0.3, 0.3, (20, 3)), np.arange(20) % 4
    start = bundle.Bundle.of(CAMERAS, joints, points, parts, zooms=True)
    start = replace(start, lenses=rng.normal(0, 0.05, len(start.lenses)))
    seen = bundle.Observations(
        rng.integers(20, size=200), rng.integers(VIEWS, size=200), np.zeros((200, 2))
    )
    _, by_shared, by_points = bundle.linearise(start, seen, 500)
    step, point_step = (rng.normal(0, 1e-6, rows.shape[1]) for rows in (by_shared, by_points))
    ahead, behind = (
        bundle.linearise(start.stepped(s * step, s * point_step), seen, 500)[0] for s in (1, -1)
    )
    np.testing.assert_allclose(
        (ahead - behind).ravel() / 2, by_shared @ step + by_points @ point_step, atol=1e-8
    )


def test_a_model_without_its_first_frames_has_its_joints_at_zero_in_the_next(rng):
    joints = [replace(j, values=rng.normal(size=5)) for j in scenes.arm_on_table(5).joints]
    vertices, parts, nothing = rng.normal(size=(9, 3)), np.arange(9) % 3, np.zeros(0)
    mesh = TexturedMesh(vertices, vertices, parts, nothing, nothing, nothing, 1, nothing, nothing)
    model = Model(mesh, joints, np.eye(3)[parts], [nothing] * 5)
    later = model.in_views([2, 3, 4])
    assert [joint.values[0] for joint in later.joints] == [0, 0]
    for view in range(3):
        np.testing.assert_allclose(later.in_view(view).vertices, model.in_view(view + 2).vertices)
