"""Joints from tracks of known points, with noise, stray tracks and gaps."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from orbitwin.apps.synthetic import film, scenes
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint, starting_at_zero, world_from_parts
from orbitwin.geometry.transforms import transform_points, unit
from orbitwin.mesh.extraction import mesh_parts
from orbitwin.mesh.model import Model
from orbitwin.mesh.texture import TexturedMesh
from orbitwin.motion import bundle
from orbitwin.motion.joints.carried import follow_carried, follow_rigid
from orbitwin.motion.joints.hypothesis import Hypothesis
from orbitwin.motion.joints.search import find_joints
from orbitwin.motion.schur import POINT_PRIOR, Linearised
from orbitwin.motion.tracks import TrackedView, in_space
from orbitwin.motion.triangulation import triangulate
from orbitwin.sdf import grid
from orbitwin.sdf.backdrop import Backdrop
from orbitwin.sdf.field import Part
from orbitwin.sdf.fit import fit_surface
from orbitwin.sdf.scene import Scene
from orbitwin.settings import FitSettings
from orbitwin.vision.stereo import DepthView

VIEWS = 40
BOX = Box(np.array([-0.5, -0.5, 0]), np.array([0.5, 0.5, 1]))
CAMERAS = film.walk_round(VIEWS, (800, 600), 250)
DRAWER = Joint(
    False, unit(np.array([0.3, -1, 0])), np.zeros(3), 0.3 * np.sin(np.arange(VIEWS) / 6) ** 2
)
GREY = 0.6, 0.6, 0.6
FLOOR = Shape((0, 0, 0), (0.6, 0.6, 0), 0, GREY)
NEIGHBOUR = Shape((0.7, 0, 0.2), (0.1, 0.1, 0.2), 0, GREY)


def tracks_of(stage, rng, strays=0.1):
    return in_space(tracked_views(stage, rng, strays), CAMERAS)[0]


def tracked_views(stage, rng, strays=0.1, noise=0.25):
    """The stage's shapes take turns to get a track."""
    poses, shapes, rows = world_from_parts(stage.joints, VIEWS), stage.shapes, []
    for name in range(1500):
        shape = shapes[name % len(shapes)]
        point = shape.centre + rng.uniform(-1, 1, 3) * shape.half_size
        drift = rng.normal(0, 3, 2) * (rng.random() < strays)
        first = rng.integers(-6, VIEWS)
        for view in range(max(first, 0), min(first + rng.integers(4, 12), VIEWS)):
            placed = transform_points(poses[shape.part, view], point[None])
            pixel = CAMERAS[view].project(placed)[0][0] + rng.normal(0, noise, 2)
            rows.append((view, name, *(pixel + drift * (view - first)) / (800, 600)))
    table = np.array(rows)
    seen = [table[table[:, 0] == view] for view in range(VIEWS)]
    return [TrackedView(rows[:, 1].astype(int), rows[:, 2:]) for rows in seen]


def carried(tracked, lens, is_calibrated, wanted, seed):
    rigid = follow_rigid(tracked, lens, is_calibrated)
    return follow_carried(rigid, tracked, is_calibrated, wanted, seed)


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
        h.finished(tracks.in_frame_of(poses[h.joint.parent]), BOX.centre).joint for h in hypotheses
    ]

    assert [(j.kind, j.parent) for j in joints] == [(j.kind, j.parent) for j in stage.joints]
    assert not any(h.is_root_motion for h in hypotheses)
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
    "stage",
    [scenes.chest_on_table(VIEWS), scenes.arm_on_table(VIEWS), with_drawer()],
    ids=["lid", "arm", "drawer"],
)
def test_a_carried_objects_joints_are_found_with_no_camera_given(stage):
    rng = np.random.default_rng(0)
    found = carried(tracked_views(stage, rng), CAMERAS[0], True, None, 0).trajectory
    assert len(found.cameras) == VIEWS
    assert sorted(j.kind for j in found.joints) == [j.kind for j in stage.joints]
    for true in stage.joints:  # any part may be the root, and the scale is free
        assert max(abs(np.corrcoef(j.values, true.values)[0, 1]) for j in found.joints) > 0.999
        if true.is_hinge:
            assert min(abs(np.ptp(j.values) - np.ptp(true.values)) for j in found.joints) < 0.02


def test_a_carried_rigid_object_gets_no_joint(robot):
    tracked = tracked_views(robot, np.random.default_rng(0), 0.25)
    assert carried(tracked, CAMERAS[0], True, None, 0) is None


@pytest.mark.parametrize("count", [0, 30, 200])
def test_tracks_that_wander_give_no_carried_object(count, rng):
    places = rng.uniform(0.3, 0.7, (count, 2)) + rng.normal(0, 0.003, (10, count, 2)).cumsum(0)
    tracked = [TrackedView(np.arange(count), each) for each in places]
    assert carried(tracked, CAMERAS[0], False, None, 0) is None


def test_a_carried_objects_tracks_give_the_focal_length():
    tracked = tracked_views(scenes.chest_on_table(VIEWS), np.random.default_rng(0))
    lens = replace(CAMERAS[0], focal=1.2 * CAMERAS[0].focal)
    found = carried(tracked, lens, False, 1, 0).trajectory
    assert found.cameras[0].focal == pytest.approx(CAMERAS[0].focal, rel=0.02)


def test_views_beyond_where_a_moving_part_was_lost_are_left_out():
    rng = np.random.default_rng(0)
    stage = scenes.chest_on_table(VIEWS)
    tracked = tracked_views(stage, rng)
    for view in range(33, VIEWS):
        on_base = tracked[view].names % len(stage.shapes) != len(stage.shapes) - 1
        tracked[view] = TrackedView(tracked[view].names[on_base], tracked[view].places[on_base])
    found = carried(tracked, CAMERAS[0], True, None, 0).trajectory
    assert found.frames.tolist() == list(range(33))


def test_what_turns_with_the_camera_like_a_highlight_is_no_part():
    x, y, _ = np.transpose([camera.position for camera in CAMERAS])
    turn = Joint(True, np.array([0, 0, 1.0]), np.zeros(3), np.unwrap(np.arctan2(y, x)))
    can, shine = (Shape((0, 0, z), (0.2, 0.2, 0.2), 0, GREY, part=int(z > 0.5)) for z in (0.3, 0.7))
    tracks = tracks_of(Stage((can, shine), joints=(turn,)), np.random.default_rng(0))
    assert find_joints(tracks, BOX, None, 0) == []


def moved_whole(is_hinge):
    """A chest that is turned on the spot or pushed, halfway through, on a floor that stays."""
    axis, travel = (np.array([0, 0, 1.0]), 0.9) if is_hinge else (np.array([0.6, 0.8, 0]), 0.2)
    joint = Joint(is_hinge, axis, np.zeros(3), travel * np.clip((np.arange(VIEWS) - 18) / 3, 0, 1))
    shapes = [replace(shape, part=1) for shape in scenes.chest_on_table(VIEWS).shapes]
    return Stage((*shapes, FLOOR, NEIGHBOUR), joints=(joint,))


@pytest.mark.parametrize("is_hinge", [True, False], ids=["turned", "pushed"])
def test_an_object_that_is_moved_whole_has_no_joint(is_hinge, rng):
    stage = moved_whole(is_hinge)
    (found,) = find_joints(tracks_of(stage, rng), BOX, None, 0)
    assert found.is_root_motion
    assert abs(found.joint.axis @ stage.joints[0].axis) > np.cos(np.radians(1))


def test_the_users_count_of_parts_makes_a_joint_of_a_part_whose_base_has_no_track():
    (found,) = find_joints(tracks_of(moved_whole(True), np.random.default_rng(0)), BOX, 1, 0)
    assert not found.is_root_motion


def test_a_lid_keeps_its_hinge_on_a_thin_base_that_has_a_twentieth_of_the_tracks(rng):
    chest = scenes.chest_on_table(VIEWS)
    base = Shape((0, 0, 0.03), (0.38, 0.26, 0), 0, GREY)
    stage = replace(chest, shapes=(base, *[chest.shapes[-1]] * 19))
    (found,) = find_joints(tracks_of(stage, rng), BOX, None, 0)
    assert (found.joint.kind, found.is_root_motion) == ("revolute", False)


def test_a_drawer_and_a_lid_are_found_and_their_three_parts_fitted():
    rng, chest = np.random.default_rng(0), scenes.chest_on_table(VIEWS)
    case = Shape((0, 0, 0.2), (0.37, 0.25, 0.19), 0.01, (0.3, 0.5, 0.75))
    drawer = Shape((0, -0.2, 0.2), (0.2, 0.1, 0.08), 0.01, (0.4, 0.8, 0.45), part=2)
    slider = replace(DRAWER, axis=np.array([0, -1.0, 0]), values=DRAWER.values / 2)
    stage = Stage((case, chest.shapes[-1], drawer), joints=(*chest.joints, slider))
    hypotheses = find_joints(tracks_of(stage, rng), BOX, None, 0)
    joints = starting_at_zero(sorted((h.joint for h in hypotheses), key=lambda j: not j.is_hinge))
    assert [(j.kind, j.parent) for j in joints] == [("revolute", 0), ("prismatic", 0)]

    # Stereo is exact here; the parts are posed by the joints that were found.
    frames, views, clouds = np.arange(0, VIEWS, 2), [], [[], [], []]
    true_poses = world_from_parts(stage.joints, VIEWS)
    for frame in frames:
        camera = replace(CAMERAS[frame].resized(0.32), radial=np.zeros(2))
        depth = film.shoot(stage, camera.resized(0.5), frame).depth
        image = film.shoot(stage, camera, frame).image
        views.append(DepthView(camera, image, depth, np.full(depth.shape, 8, np.uint8)))
        for shape, cloud, pose in zip(stage.shapes, clouds, true_poses[:, frame], strict=True):
            points = transform_points(np.linalg.inv(pose), views[-1].points().reshape(-1, 3)[::7])
            cloud.extend(points[np.abs(shape.distance(points)) < 0.003])
    parts = Part.from_joints(joints, list(map(np.array, clouds)), frames, np.ones(VIEWS, bool))
    ignore = [np.zeros(view.depth.shape, bool) for view in views]
    scene = Scene(views, ignore, parts, views, True, np.zeros((0, 3)), 0.02, [None] * len(views))
    field, bones = fit_surface(Backdrop.of(scene, rng), FitSettings(80, (60,)), 0)

    for mesh, cloud in zip(mesh_parts(field, bones, scene).meshes, clouds, strict=True):
        assert np.quantile(KDTree(mesh.vertices).query(cloud)[0], 0.9) < 1.5 * field.voxel
    # In the case, the lid and the drawer's front; in the air that the open drawer fills; and where
    # the shut drawer lies within the case, which either may keep.
    probes = np.array([(0, 0.1, 0.2), (0, -0.1, 0.44), *((0, -y, 0.2) for y in (0.29, 0.35, 0.22))])
    solids = [
        grid.sample(field.values, transform_points(field.grid_from_part(k), probes))[:, 0] < 0
        for k in range(3)
    ]
    assert np.array_equal(np.array(solids)[:, :4], np.eye(3, 4))
    assert np.sum(solids, 0)[4] == 1


@pytest.mark.parametrize(
    "stage", [scenes.chest_on_table(VIEWS), with_drawer()], ids=["hinge", "slider"]
)
def test_the_gradient_agrees_with_finite_differences(stage, rng):
    tracks, noise = tracks_of(stage, rng, strays=0), 2.0
    chosen = np.arange(len(stage.shapes) - 1, 600, len(stage.shapes))

    def fit(step):
        moved = stage.joints[0].stepped(step)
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


@pytest.mark.parametrize("is_fisheye", [False, True])
def test_the_bundles_derivatives_agree_with_finite_differences(rng, is_fisheye):
    joints = [*scenes.arm_on_table(VIEWS).joints, replace(DRAWER, parent=2)]
    points, parts = rng.uniform(-0.3, 0.3, (20, 3)), np.arange(20) % 4
    cameras = [replace(camera, is_fisheye=is_fisheye) for camera in CAMERAS]
    start = bundle.Bundle.of(cameras, joints, points, parts, rng.integers(-1, 3, (VIEWS, 5)))
    start = replace(start, lenses=rng.normal(0, 0.05, len(start.lenses)))
    seen = bundle.Observations(
        rng.integers(20, size=200), rng.integers(VIEWS, size=200), np.zeros((200, 2))
    )
    linear = bundle.linearise(start, seen, 500)
    step, point_step = rng.normal(0, 1e-6, linear.shared_count), rng.normal(0, 1e-6, (20, 3))
    ahead, behind = (
        bundle.linearise(start.stepped(s * step, s * point_step), seen, 500).residual
        for s in (1, -1)
    )
    expected = linear.by_shared @ np.append(step, 0)[linear.columns, None]
    expected += linear.by_point @ point_step[seen.points, :, None]
    np.testing.assert_allclose((ahead - behind) / 2, expected[..., 0], atol=1e-8)


def test_the_focal_length_is_found_though_most_points_are_far_away(rng):
    cameras = film.walk_round(12, (800, 600), 30, distortion=0)
    rays = cameras[6].directions(rng.uniform(100, 500, (400, 2)))
    points = cameras[6].position + rays * np.exp(rng.uniform(0.5, 6, (400, 1)))
    pixels = np.concatenate([camera.project(points)[0] for camera in cameras])
    wrong = [replace(camera, focal=1.05 * camera.focal) for camera in cameras]
    views, names = np.indices((12, 400)).reshape(2, -1)
    seen = bundle.Observations(names, views, (pixels - wrong[0].centre) / wrong[0].focal)
    # As a mapper leaves them: at the depths that suit the wrong lens.
    points += 0.05 * np.outer((points - wrong[6].position) @ wrong[6].forward, wrong[6].forward)
    fitted = bundle.Bundle.of(wrong, [], points, np.zeros(400, int))
    for _ in range(2):
        fitted = bundle.adjusted(fitted, seen, wrong[0].focal[0])[0]
    assert fitted.cameras[0].focal == pytest.approx(cameras[0].focal, rel=0.001)


def test_eliminating_the_points_gives_the_step_of_the_whole_system(rng):
    columns = np.array([rng.permutation(9)[:4] - 1 for _ in range(60)])
    points, weights = rng.integers(7, size=60), rng.uniform(0.1, 2, 60)
    residual, by_shared, by_point = (rng.normal(size=(60, 2, *k)) for k in ((), (4,), (3,)))
    whole = np.zeros((60, 2, 8 + 21 + 1))
    for rows, shared, point, own, n in zip(
        whole, by_shared, by_point, columns, points, strict=True
    ):
        rows[:, own], rows[:, 8 + 3 * n : 11 + 3 * n] = shared, point
    root = np.sqrt(weights).repeat(2)
    system = np.vstack(
        [root[:, None] * whole[..., :-1].reshape(120, -1), POINT_PRIOR**0.5 * np.eye(29)[8:]]
    )
    expected = np.linalg.lstsq(system, np.pad(-root * residual.ravel(), (0, 21)))[0]

    linear = Linearised(residual, by_shared, columns, 8, by_point, points, 7)
    normal, gradient, follow = linear.reduced(weights)

    step = -np.linalg.solve(normal, gradient)
    np.testing.assert_allclose(np.append(step, follow(step)), expected, atol=1e-9)


def test_a_model_without_its_first_frames_has_its_joints_at_zero_in_the_next(rng):
    joints = [replace(j, values=rng.normal(size=5)) for j in scenes.arm_on_table(5).joints]
    vertices, parts, nothing = rng.normal(size=(9, 3)), np.arange(9) % 3, np.zeros(0)
    mesh = TexturedMesh(vertices, vertices, parts, nothing, nothing, nothing, nothing, 1)
    model = Model(mesh, joints, np.eye(3)[parts], [nothing] * 5)
    later = model.in_views([2, 3, 4])
    assert [joint.values[0] for joint in later.joints] == [0, 0]
    for view in range(3):
        np.testing.assert_allclose(later.in_view(view).vertices, model.in_view(view + 2).vertices)
