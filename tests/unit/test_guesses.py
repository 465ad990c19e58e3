"""What is filled in where the frames say little, on fields made from known shapes."""

from dataclasses import replace

import numpy as np
import pytest

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint
from orbitwin.geometry.transforms import transform_points
from orbitwin.sdf import band, grid
from orbitwin.sdf.completion import guess_insides
from orbitwin.sdf.descent import Schedule
from orbitwin.sdf.fairing import fair
from orbitwin.sdf.field import Part, SdfGrid
from orbitwin.sdf.minimal_surface import doubtful_cells
from orbitwin.sdf.proxy import ProxyMesh
from orbitwin.sdf.scene import Scene
from orbitwin.vision.stereo import DepthView

VOXEL, VIEWS, GREY = 0.0125, 16, (0.6, 0.6, 0.6)
BLOCK = Shape((0, 0, 0.3), (0.29, 0.24, 0.29), 0.01, GREY)


def box(low, high, part=0):
    return Shape(
        tuple(np.add(low, high) / 2), tuple(np.subtract(high, low) / 2), 0, GREY, part=part
    )


def field_of(distances, greys=lambda points: 0.6):
    room = Box(np.array([-0.36, -0.36, -0.05]), np.array([0.36, 0.36, 0.7]))
    field = SdfGrid.empty([room] * len(distances), VOXEL, band.WIDTH)
    for part, distance in enumerate(distances):
        values = field.values[field.cells(part)]
        cells = np.moveaxis(np.indices(values.shape[:3]), 0, -1) + field.bounds[part, 0]
        points = transform_points(np.linalg.inv(field.grid_from_part(part)), cells)
        values[..., 0] = np.clip(distance(points) / VOXEL + 0.01, -band.WIDTH, band.WIDTH)
        values[..., 1:] = np.expand_dims(greys(points), -1)
    return field


def scene_of(stage, field, is_plain):
    """Stereo finds the stage's true depth, except at the points that are plain."""
    views, proxy = [], ProxyMesh.of(field)
    for frame, camera in enumerate(film.walk_round(VIEWS, (400, 304), distortion=0)):
        depth = film.shoot(stage, camera.resized(0.5), frame).depth
        view = DepthView(camera, film.shoot(stage, camera, frame).image, depth, depth)
        views.append(replace(view, support=np.uint8(8) * ~is_plain(view.points())))
    clouds = [proxy.vertices[proxy.parts == part][::3] for part in range(len(field.bounds))]
    # No frame shows what lies well inside the base.
    clouds[1:] = [cloud[cloud[:, 1] < -0.1] for cloud in clouds[1:]]
    parts = Part.from_joints(stage.joints, clouds, np.arange(VIEWS), np.ones(VIEWS, bool))
    ignore = [np.zeros(view.depth.shape, bool) for view in views]
    return Scene(views, ignore, parts, views, True, np.zeros((0, 3)), 0.02, [None] * VIEWS)


def is_solid(field, part, *points):
    cells = transform_points(field.grid_from_part(part), np.array(points, float))
    return (grid.sample(field.values, cells)[:, 0] < 0).tolist()


def test_a_dent_and_a_lump_that_no_stereo_finds_go_and_a_knob_that_it_finds_stays():
    dent, lump, knob = (
        Shape(centre, (0, 0, 0), 0.06, GREY)
        for centre in ((-0.13, -0.08, 0.63), (0.13, -0.08, 0.57), (0, 0.12, 0.57))
    )
    true = Stage((BLOCK, knob))
    field = field_of(
        [lambda p: np.maximum(np.minimum(true.distance(p), lump.distance(p)), -dent.distance(p))]
    )
    fair(
        field,
        scene_of(true, field, lambda p: np.minimum(dent.distance(p), lump.distance(p)) < 0.02),
    )
    vertices = ProxyMesh.of(field).vertices
    on_top = (vertices[:, 2] > 0.5) & (np.abs(vertices[:, :2]) < (0.25, 0.2)).all(1)
    assert np.abs(true.distance(vertices[on_top])).max() < 0.8 * VOXEL


def test_a_narrow_pit_that_no_stereo_finds_is_plugged():
    pit = Shape((0, 0, 0.6), (0, 0, 0.1), 0.045, GREY)
    field = field_of([lambda p: np.maximum(BLOCK.distance(p), -pit.distance(p))])
    fair(field, scene_of(Stage((BLOCK,)), field, lambda p: pit.distance(p) < 0.03))
    assert is_solid(field, 0, (0, 0, 0.52), (0, 0, 0.56), (0, 0, 0.62)) == [True, True, False]


def test_a_shelf_that_is_wearing_through_grows_on_its_unseen_side():
    shelf = box((-0.3, -0.3, 0.28), (0.3, 0.3, 0.3))
    field = field_of([shelf.distance])
    fair(field, scene_of(Stage((shelf,)), field, lambda p: p[..., 2] < 0.1))
    x, y, z = ProxyMesh.of(field).vertices.T
    middle = z[np.hypot(x, y) < 0.2]
    assert middle[middle > 0.29] == pytest.approx(0.3, abs=0.002)
    assert middle[middle < 0.29] == pytest.approx(0.3 - 3 * VOXEL, abs=0.006)


def test_the_far_side_of_a_short_arc_gets_no_balloon_force():
    field = field_of([BLOCK.distance])
    scene = scene_of(Stage((BLOCK,)), field, lambda p: p[..., 2] < 0.02)
    front = [k for k, view in enumerate(scene.views) if view.camera.position[1] < -0.5]
    parts = Part.from_joints([], [scene.parts[0].points], np.array(front), np.ones(VIEWS, bool))
    views = [scene.views[k] for k in front]
    doubtful = doubtful_cells(field, replace(scene, views=views, parts=parts))
    back = np.array([(x, 0.235, z) for x in (-0.15, 0, 0.15) for z in (0.15, 0.3, 0.45)])
    cells = transform_points(field.grid_from_part(0), back).astype(int)
    assert not doubtful[tuple(cells.T)].any()


def test_the_schedule_grows_bolder_with_the_arc():
    short, half, whole = (Schedule.of(0, arc_deg) for arc_deg in (40, 180, 360))
    assert 0 == short.balloon < half.balloon < whole.balloon
    assert short.distance_rate[0] < half.distance_rate[0] < whole.distance_rate[0]


@pytest.mark.parametrize(
    ("top_grey", "is_found", "is_open"),
    [(0.2, False, True), (0.6, False, False), (0.2, True, False)],
)
def test_only_a_drawer_whose_top_is_dark_and_unconfirmed_becomes_a_tray(
    top_grey, is_found, is_open
):
    # Its front is as wide as the case.
    front, body = (
        box((-0.3, -0.28, 0.3), (0.3, -0.25, 0.55), 1),
        box((-0.27, -0.26, 0.32), (0.27, 0.1, 0.53), 1),
    )
    slide = Joint(
        False, np.array([0, -1.0, 0]), np.zeros(3), np.minimum(np.arange(VIEWS), 1) * 0.25
    )
    field = field_of(
        [BLOCK.distance, Stage((front, body)).distance],
        lambda p: np.where((p[..., 2] > 0.5) & (p[..., 1] > -0.24), top_grey, 0.6),
    )
    scene = scene_of(
        Stage((BLOCK, front, body), joints=(slide,)),
        field,
        lambda p: (np.abs(p[..., 2] - 0.53) < 0.005) & (not is_found),
    )
    guess_insides(field, scene)
    for part in 0, 1:
        assert is_solid(field, part, (0, -0.1, 0.42), (0, -0.1, 0.52)) == [not is_open] * 2
    assert all(is_solid(field, 1, (0, -0.1, 0.33), (0.26, -0.1, 0.42), (0, -0.26, 0.42)))
    assert all(is_solid(field, 0, (0.285, 0, 0.42), (-0.285, 0, 0.42), (0, 0, 0.585)))


@pytest.mark.parametrize(("depth", "is_open"), [(0.4, True), (0.05, False)])
def test_a_deep_cavity_behind_a_door_gets_its_corners_and_keeps_its_walls(depth, is_open):
    door = box((-0.3, -0.28, 0.02), (0.3, -0.255, 0.6), 1)
    hinge = Joint(
        True,
        np.array([0, 0, -1.0]),
        np.array([-0.3, -0.27, 0]),
        np.minimum(np.arange(VIEWS), 1) * 2.0,
    )
    found = Shape((0, depth - 0.75, 0.3), (0, 0.25, 0), 0.25, GREY)
    field = field_of([lambda p: np.maximum(BLOCK.distance(p), -found.distance(p)), door.distance])
    scene = scene_of(
        Stage((BLOCK, door), joints=(hinge,)), field, lambda p: np.abs(p[..., 1] + 0.25) < 0.005
    )
    guess_insides(field, scene)
    assert is_solid(field, 0, (0.2, 0, 0.5), (-0.2, 0, 0.1)) == [not is_open] * 2
    assert all(is_solid(field, 0, (0.285, 0, 0.3), (0, 0, 0.585), (0, 0.23, 0.3)))
