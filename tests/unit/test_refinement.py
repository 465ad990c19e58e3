"""The mesh's refinement, from a spoilt start, against shapes that are known exactly."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy.ndimage import gaussian_filter
from skimage.measure import marching_cubes

from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.geometry.transforms import compose
from orbitwin.geometry.triangles import Triangles
from orbitwin.sdf.field import Part
from orbitwin.sdf.refinement.alignment import align_views
from orbitwin.sdf.refinement.plate import Plate
from orbitwin.sdf.refinement.refine import refine_meshes
from orbitwin.sdf.refinement.views import Shown, Views
from orbitwin.sdf.scene import Scene
from orbitwin.vision.stereo import DepthView

BLOCK = Shape((0, 0, 0.3), (0.25, 0.2, 0.3), 0.04, (0.3, 0.5, 0.8))
VOXEL, VIEWS = 0.018, 20


@pytest.fixture(scope="module")
def scene():
    """With no stereo and no masks."""
    cameras = film.walk_round(VIEWS, (400, 304), distortion=0)
    nothing = np.zeros((152, 200), np.uint8)
    views = [DepthView(c, film.shoot(Stage((BLOCK,)), c).image, nothing, nothing) for c in cameras]
    poses, none = np.tile(np.eye(4), (VIEWS, 1, 1)), np.zeros((0, 3))
    part = Part(none, poses, poses, none)
    return Scene(views, [nothing > 0] * VIEWS, [part], [], True, none, 0.02, [None] * VIEWS)


def pixel_of(scene):
    camera = scene.views[0].camera
    return np.linalg.norm(camera.position - BLOCK.centre) / camera.focal[0]


def mesh_of(distance):
    low = np.array([-0.36, -0.36, -0.045])
    points = low + VOXEL * np.moveaxis(np.indices((41, 41, 44)), 0, -1)
    vertices, faces = marching_cubes(np.maximum(distance(points), -points[..., 2]), 0)[:2]
    return Triangles(low + VOXEL * vertices, faces)


def plate_of(mesh, pixel):
    nowhere = np.zeros(len(mesh.vertices), bool)
    return Plate.of(mesh.vertices / pixel, mesh.faces, nowhere, nowhere)


def test_a_rough_and_swollen_block_becomes_true_and_flat_and_stays_closed_on_the_ground(scene):
    pixel, noise = pixel_of(scene), np.random.default_rng(0).normal(size=(41, 41, 44))
    start = mesh_of(lambda p: BLOCK.distance(p) - pixel * (1 + 5 * gaussian_filter(noise, 1.2)))

    (refined,) = refine_meshes([start], scene, pixel)

    def errors(mesh):
        """The medians of the distance in pixels, and of the flat faces' tilt in degrees."""
        mesh = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
        seen = mesh.triangles_center[:, 2] > 0.05
        flat = (np.abs(mesh.triangles_center - BLOCK.centre) > (0.22, 0.17, 0.27)).sum(1) == 1
        tilts = np.arccos(np.abs(mesh.face_normals[seen & flat]).max(1))
        distances = np.abs(BLOCK.distance(mesh.triangles_center[seen])) / pixel
        return np.median(distances), np.degrees(np.median(tilts))

    assert (np.array(errors(start)) > (0.8, 4)).all()
    assert (np.array(errors(refined)) < (0.25, 2)).all(), errors(refined)
    assert trimesh.Trimesh(refined.vertices, refined.faces, process=False).is_volume
    assert refined.vertices[:, 2].min() == 0


def test_a_camera_that_is_off_is_aligned_with_the_others(scene):
    pixel, view = pixel_of(scene), scene.views[7]
    pose = view.camera.world_from_camera @ compose(np.eye(3), pixel * np.array([0.8, -0.6, 0]))
    shifted = replace(view, camera=replace(view.camera, world_from_camera=pose))
    views = Views.of(replace(scene, views=[*scene.views[:7], shifted, *scene.views[8:]]), pixel)
    plate = plate_of(mesh_of(BLOCK.distance), pixel)
    shown = Shown.of(plate, views)
    for _ in range(3):
        views = align_views(plate, views, shown)

    seen = shown.weights[7] > 0
    true = view.camera.project(pixel * plate.vertices[seen])[0] - 0.5
    found = views.project(7, plate.vertices[seen], plate.parts[seen])[:, :2]
    assert np.linalg.norm(found - true, axis=1).mean() < 0.3


def test_the_weaker_side_of_a_wall_yields_so_that_it_does_not_wear_through():
    wall = Shape((0, 0, 0.3), (0.25, 0.25, 0.02), 0, (0, 0, 0))
    plate = plate_of(mesh_of(wall.distance), 0.01)
    is_top = plate.vertices[:, 2] > 30

    offsets = plate.kept_apart(np.float32(-5) * is_top, np.where(is_top, 1, 1e-3))

    x, y, z = plate.moved(offsets).vertices.T
    assert z[is_top & (np.hypot(x, y) < 10)] == pytest.approx(27, abs=0.1)
    assert z[~is_top & (np.hypot(x, y) < 10)] == pytest.approx(25, abs=0.1)
