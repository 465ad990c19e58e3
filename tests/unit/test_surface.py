"""Stereo, the fitter and the mesher, on scenes with exact cameras."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.ndimage import gaussian_filter

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.capture.inputs import open_source
from orbitwin.capture.originals import Originals
from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import compose, transform_points
from orbitwin.mesh import extraction
from orbitwin.sdf import band
from orbitwin.sdf.backdrop import Backdrop
from orbitwin.sdf.crops import crop_views
from orbitwin.sdf.field import Part, SdfGrid
from orbitwin.sdf.fit import fit_surface
from orbitwin.sdf.scene import Scene
from orbitwin.settings import FitSettings, ViewSettings
from orbitwin.vision import pictures
from orbitwin.vision.stereo import DepthView, measure_depth

BASE = Shape((0, 0, 0.25), (0.2, 0.15, 0.2), 0.05, (0.2, 0.4, 0.8))
BALL = Shape((0, 0, 0.75), (0, 0, 0), 0.15, (0.2, 0.8, 0.3))


def test_stereo_finds_the_true_depth_in_unordered_views(robot):
    cameras = film.walk_round(10, (320, 240), 100, distortion=0)
    cameras = [cameras[k] for k in np.random.default_rng(0).permutation(10)]
    shots = [film.shoot(robot, camera) for camera in cameras]
    views = measure_depth([shot.image for shot in shots], cameras, np.array([0, 0, 0.45]), 2, 0)
    found = np.array([view.depth for view in views])
    true = np.array([pictures.shrunk(shot.depth, 2) for shot in shots])
    assert np.mean(found[true < 3] > 0) > 0.6
    assert np.median(np.abs(found / true - 1)[found > 0]) < 0.003


def test_a_small_object_is_cut_from_the_photos_at_their_own_size(tmp_path):
    cameras = film.walk_round(4, (480, 360), 40, distortion=0)
    photos = [film.shoot(Stage((BASE,)), camera).image for camera in cameras]
    for k, photo in enumerate(photos):
        Image.fromarray(photo).save(tmp_path / f"{k}.png")
    source, poses = open_source(tmp_path), np.tile(np.eye(4), (4, 1, 1))
    corners = Box(np.array([-0.25, -0.2, 0]), np.array([0.25, 0.2, 0.5])).corners

    crops = crop_views(
        [camera.resized(1 / 3) for camera in cameras],
        lambda k: pictures.shrunk(photos[k], 3),
        {},
        [Part(corners, poses, poses, np.zeros((0, 3)))],
        [],
        {},
        ViewSettings(4, 800),
        0,
        Originals(source, [frame for frame, _ in source]),
    )

    for k, view in zip(crops.chosen, crops.views, strict=True):
        left, top = np.round(cameras[k].centre - view.camera.centre).astype(int)
        height, width = view.camera.shape
        assert view.camera.focal == pytest.approx(cameras[k].focal)
        assert np.array_equal(view.image, photos[k][top : top + height, left : left + width])


def test_parts_are_fitted_in_their_own_frames_and_ignored_pixels_say_nothing():
    cameras = film.walk_round(24, (240, 176), distortion=0)
    shifts = 0.25 * np.sin(np.arange(24))[:, None] * [1, 0, 0]
    views, ignore, points = [], [], ([], [])
    for camera, shift in zip(cameras, shifts, strict=True):
        stage = Stage((BASE, replace(BALL, centre=BALL.centre + shift)))
        depth = film.shoot(stage, camera.resized(0.5)).depth
        view = DepthView(
            camera, film.shoot(stage, camera).image, depth, np.full(depth.shape, 4, np.uint8)
        )
        for shape, own, moved in zip(stage.shapes, points, (0, shift), strict=True):
            own.append(view.points()[shape.distance(view.points()) < 0.002] - moved)
        # Every view has a patch that shows floor through the base.
        ignore.append(np.zeros(depth.shape, bool))
        ignore[-1][48:58, 55:65] = True
        empty = film.shoot(Stage((BALL,)), camera)
        view.depth[48:58, 55:65] = pictures.shrunk(empty.depth, 2)[48:58, 55:65]
        view.image[96:116, 110:130] = empty.image[96:116, 110:130]
        views.append(view)
    poses = (
        np.tile(np.eye(4), (24, 1, 1)),
        np.array([compose(np.eye(3), shift) for shift in shifts]),
    )
    parts = [
        Part(np.concatenate(own)[::5], pose, pose, np.zeros((0, 3)))
        for own, pose in zip(points, poses, strict=True)
    ]

    scene = Scene(views, ignore, parts, views, True, np.zeros((0, 3)), 0.02, [None] * 24)
    field = fit_surface(Backdrop.of(scene, np.random.default_rng(0)), FitSettings(80, (60, 40)), 0)[
        0
    ]

    for index, shape in enumerate((BASE, BALL)):
        surface = extraction.extract(field, index, parts[index].points, on_ground=index == 0)
        assert trimesh.Trimesh(surface.vertices, surface.faces).euler_number == 2
        assert np.median(np.abs(shape.distance(surface.vertices))) < 0.005


def test_any_field_meshes_to_a_closed_solid_with_no_inner_shell(rng):
    field = SdfGrid.empty([Box(np.array([-1, -1, -0.2]), np.ones(3))], 0.04, 3)
    cells = np.moveaxis(np.indices(field.values.shape[:3]), 0, -1)
    places = transform_points(np.linalg.inv(field.grid_from_part(0)), cells)
    radius = np.linalg.norm(places - (0, 0, 0.4), axis=-1)
    hollow = np.maximum(radius - 0.55, 0.15 - radius)
    floater = np.linalg.norm(places - 0.8, axis=-1) - 0.1
    field.values[..., 0] = np.round(
        np.minimum(hollow, floater) / 0.04
        + 4 * gaussian_filter(rng.normal(size=radius.shape), 0.8),
        1,
    )

    surface = extraction.extract(field, 0, places[np.abs(radius - 0.55) < 0.01], on_ground=True)
    mesh = surface.simplified(2000)
    mesh = trimesh.Trimesh(mesh.vertices, mesh.faces)

    assert len(mesh.faces) <= 2000
    assert mesh.is_volume
    assert mesh.body_count == 1
    assert abs(mesh.bounds[0, 2]) < 0.02


def test_thin_walls_are_found_and_thick_ones_are_not():
    field = SdfGrid.empty([Box(np.zeros(3), np.full(3, 24.0))], 1.0, band.WIDTH)
    x = np.arange(len(field.values))
    field.values[..., 0] = np.minimum(np.abs(x - 8.5) - 0.9, np.abs(x - 20) - 3.5)[:, None, None]
    near = band.rebuild(field.values, field.editable())
    cells = np.unravel_index(
        near.inner[band.in_thin_walls(field.values, near)], field.values.shape[:3]
    )
    assert set(cells[0][(cells[1] == 15) & (cells[2] == 15)]) == {8, 9}
