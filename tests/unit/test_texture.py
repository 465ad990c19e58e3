"""The atlas, the bake and `retexture`, on shapes whose colours are known by a formula."""

import json
import subprocess
from dataclasses import replace
from pathlib import Path

import cabinet
import cv2
import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

import orbitwin
from orbitwin.capture.inputs import open_source
from orbitwin.capture.originals import Originals
from orbitwin.capture.source import Frame
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import look_at, unit
from orbitwin.geometry.triangles import Triangles
from orbitwin.io.gltf import GLTF_FROM_OBJECT
from orbitwin.io.gltf_reader import read_glb
from orbitwin.io.results import write_results
from orbitwin.mesh.drawing import compare_with_frame
from orbitwin.mesh.extraction import within_budget
from orbitwin.mesh.model import Model
from orbitwin.mesh.tessellation import FullSurface
from orbitwin.mesh.texture import bake, unwrap_parts
from orbitwin.mesh.unwrap import unwrap
from orbitwin.mesh.views import Views

PLAYER = Path(__file__).parents[1] / "gltf"
SIDE = 160  # of a frame, in which the unit ball is 140 pixels across
CAMERAS = [
    Camera(
        look_at(4 * unit(np.array([np.cos(turn), np.sin(turn), 0.3 + k % 2 / 2])), np.zeros(3)),
        np.full(2, 270.0),
        np.full(2, SIDE / 2),
        np.zeros(2),
        np.full(2, SIDE),
    )
    for k, turn in enumerate(np.linspace(0, 2 * np.pi, 16, endpoint=False))
]


def paint(points):
    """Reds, with a print whose period is eight pixels."""
    waves = np.sin(52 * points).sum(-1, keepdims=True)
    return np.array([140, 60, 50]) + 20 * points[..., :1] + 14 * waves


def photograph(camera, gloss=0, light=np.ones_like):
    """The ball before a green wall, by ray casting."""
    rays, eye = unit(camera.slopes()) @ camera.world_from_camera[:3, :3].T, camera.position
    reach = (rays @ eye) ** 2 - eye @ eye + 1
    points = eye + rays * (-rays @ eye - np.sqrt(reach.clip(0)))[..., None]
    highlight = gloss * (unit(unit(eye) + np.array([0, 0, 0.3])) @ points[..., None]).clip(0) ** 150
    colours = np.where(reach[..., None] > 0, paint(points) * light(points) + highlight, (0, 255, 0))
    return colours.clip(0, 255).round().astype(np.uint8)


def ball(level):
    mesh = trimesh.creation.icosphere(level)
    return Triangles(np.array(mesh.vertices), np.array(mesh.faces))


def bake_ball(pictures, cameras=CAMERAS, originals=None):
    """On 320 triangles."""
    poses, nothing = np.tile(np.eye(4), (1, 16, 1, 1)), [np.zeros((1, 1), bool)] * 16
    views = Views(cameras, poses, pictures.__getitem__, nothing, originals)
    surface = FullSurface.of(ball(5))
    return bake(unwrap_parts([ball(2)], 512), [surface], views, 512)


def samples(vertices, faces, uv, image):
    """Points on a mesh, and an image's values there. `uv` is from its top left."""
    rng = np.random.default_rng(0)
    chosen, shares = faces[rng.integers(len(faces), size=8000)], rng.dirichlet([1] * 3, 8000)
    points, at = ((values[chosen] * shares[..., None]).sum(1) for values in (vertices, uv))
    at = np.float32(at * len(image) - 0.5)[None]
    return points, cv2.remap(np.float32(image), at, None, cv2.INTER_LINEAR)[0]


def colour_errors(mesh):
    """On the side that the cameras see well."""
    points, colours = samples(mesh.vertices, mesh.faces, mesh.uv, mesh.texture)
    return (colours - paint(unit(points)))[points[:, 2] > 0]


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.fixture(scope="module")
def baked():
    return bake_ball([photograph(camera) for camera in CAMERAS])


@pytest.fixture(scope="module")
def ball_out(tmp_path_factory, baked):
    out, frames = tmp_path_factory.mktemp("ball"), [Frame(k, k) for k in range(16)]
    (out / "images").mkdir()
    for frame, camera in zip(frames, CAMERAS, strict=True):
        Image.fromarray(photograph(camera)).save(out / frame.image_path, quality=98, subsampling=0)
    model = Model(baked, [], np.ones((len(baked.uv), 1)), [np.zeros((1, 1), bool)] * 16)
    write_results(model, frames, CAMERAS, out)
    (out / "report.json").write_text(json.dumps({"format": 1, "status": "done"}))
    return out


def test_charts_fill_the_atlas_evenly_and_do_not_overlap(rng):
    mesh = trimesh.creation.torus(1, rng.uniform(0.2, 0.5), 80, 30)
    vertices = mesh.vertices + 0.08 * np.sin(3 * mesh.vertices @ rng.normal(size=(3, 3)))
    originals, faces, uv = unwrap(Triangles(vertices, mesh.faces), 1024)
    assert np.array_equal(originals[faces], mesh.faces)
    assert 0 < uv.min() < uv.max() < 1
    areas = -np.linalg.det(uv[faces[:, 1:]] - uv[faces[:, :1]]) / 2  # not mirrored
    assert areas.sum() > 0.7
    density = areas / trimesh.triangles.area(vertices[mesh.faces])
    assert np.quantile(density, 0.99) < 1.6 * np.quantile(density, 0.01)
    charts = trimesh.graph.connected_component_labels(trimesh.geometry.faces_to_edges(faces))
    assert charts.max() < 100
    dense = trimesh.Trimesh(np.pad(uv, ((0, 0), (0, 1))), faces, process=False)
    points, owners = trimesh.sample.sample_surface(dense, 200_000, seed=0)
    near = charts[faces[owners, 0]][KDTree(points).query_pairs(2 / 1024, output_type="ndarray")]
    assert (near[:, 0] == near[:, 1]).all()


def test_no_texel_stands_for_two_places_on_a_tangle(rng):
    noise = ndimage.gaussian_filter(rng.normal(size=(22, 22, 22)), 2)
    vertices, faces = marching_cubes(np.pad(noise, 1, constant_values=-0.01), 0.02)[:2]
    _, atlas_faces, uv = unwrap(Triangles(vertices.astype(float), faces), 1024)
    chosen, shares = rng.integers(len(faces), size=100_000), rng.dirichlet([1] * 3, 100_000)
    points, at = (
        (c[chosen] * shares[..., None]).sum(1) for c in (vertices[faces], uv[atlas_faces])
    )
    a, b = KDTree(at).query_pairs(1 / 1024, output_type="ndarray").T
    assert np.linalg.norm(points[a] - points[b], axis=1).max() < 1  # voxels


def test_a_thin_part_outlives_a_small_budget():
    plate = Triangles(ball(3).vertices * (1, 1, 0.01), ball(3).faces)
    light = within_budget([ball(6), plate], 500)
    assert sum(len(mesh.faces) for mesh in light) <= 500
    assert all(trimesh.Trimesh(mesh.vertices, mesh.faces).is_volume for mesh in light)


@pytest.mark.parametrize("seed", range(3))
def test_a_light_mesh_of_a_noisy_box_has_flat_faces_and_sharp_edges(seed):
    box, rng = trimesh.creation.box(), np.random.default_rng(seed)
    vertices, faces = trimesh.remesh.subdivide_to_size(box.vertices, box.faces, 0.03)
    fine = trimesh.Trimesh(vertices, faces)
    noisy = Triangles(fine.vertices + rng.normal(0, 0.001, fine.vertices.shape), fine.faces)

    def tilt(mesh):
        mesh = trimesh.Trimesh(mesh.vertices, mesh.faces)
        assert mesh.is_volume
        angles = np.arccos(np.abs(mesh.face_normals).max(1).clip(0, 1))
        return np.average(angles, weights=mesh.area_faces)

    (light,) = within_budget([noisy], 4000)
    assert tilt(light) < 0.6 * tilt(noisy.simplified(4000))
    assert np.abs(np.abs(light.vertices).max(1) - 0.5).max() < 0.005


def test_a_light_mesh_takes_the_print_and_none_of_the_background(baked):
    assert rms(colour_errors(baked)) < 3  # the print's own is 17
    points, colours = samples(baked.vertices, baked.faces, baked.uv, baked.texture)
    assert np.abs(colours[points[:, 2] < -0.8] - (140, 60, 50)).max() < 25
    assert not baked.seen[baked.vertices[:, 2] < -0.95].any()
    assert baked.seen[baked.vertices[:, 2] > -0.3].all()


def test_highlights_and_changes_of_exposure_are_left_out():
    gains = np.resize([0.8, 1, 1, 1.2, 1], 16)
    pictures = [photograph(camera, gloss=100) for camera in CAMERAS]
    mesh = bake_ball([cv2.multiply(p, (g,) * 3) for p, g in zip(pictures, gains, strict=True)])
    assert rms(colour_errors(mesh)) < 4
    assert colour_errors(mesh).max() < 20


def test_a_side_that_was_filmed_against_the_light_is_evened_out():
    def light(points):
        return np.exp(0.5 * points[..., 1:2] - 0.2)

    pictures = [photograph(camera, light=light) for camera in CAMERAS]
    mesh = bake_ball(pictures)
    points, colours = samples(mesh.vertices, mesh.faces, mesh.uv, mesh.texture)
    lit, dark = (colours[(sign * points[:, 1] > 0.7) & (points[:, 2] > 0)] for sign in (1, -1))
    assert lit.mean() / dark.mean() < 1.3  # 2.3 in the frames
    ncc, psnr = compare_with_frame(mesh, CAMERAS[0], pictures[0], np.zeros((1, 1), bool))
    assert (ncc > 0.9, psnr > 30) == (True, True)


def test_frames_that_are_two_pixels_off_do_not_blur_the_print():
    shifts = 2 * unit(np.random.default_rng(0).normal(size=(16, 2)))
    pairs = zip(CAMERAS, shifts, strict=True)
    mesh = bake_ball([photograph(replace(c, centre=c.centre + shift)) for c, shift in pairs])
    points, colours = samples(mesh.vertices, mesh.faces, mesh.uv, mesh.texture)
    assert colours[points[:, 2] > 0, 1].std() > 0.95 * paint(unit(points))[:, 1].std()


def test_detail_comes_from_the_input_where_the_key_frames_are_small(ball_out):
    source = open_source([ball_out / "images"])
    small = [camera.resized(0.3) for camera in CAMERAS]
    pictures = [
        cv2.resize(photograph(camera), (48, 48), interpolation=cv2.INTER_AREA) for camera in CAMERAS
    ]
    originals = Originals(source, [frame for frame, _ in source])
    assert rms(colour_errors(bake_ball(pictures, small, originals))) < 4  # 6 without them


def test_the_maps_of_a_bumpy_ball_with_a_pit():
    def radius(p):
        return 1 + 0.01 * np.sin(15 * p[:, :1]) - 0.7 * np.exp(-25 * (1 - p[:, 2:]))

    full = Triangles(ball(6).vertices * radius(ball(6).vertices), ball(6).faces)
    poses, nothing = np.tile(np.eye(4), (1, 1, 1, 1)), [np.zeros((1, 1), bool)]
    views = Views(CAMERAS[:1], poses, lambda _: photograph(CAMERAS[0]), nothing)
    mesh = bake(unwrap_parts([full.simplified(500)], 512), [FullSurface.of(full)], views, 512)
    points, openness = samples(mesh.vertices, mesh.faces, mesh.uv, mesh.occlusion)
    assert openness[np.linalg.norm(points, axis=1) < 0.45].max() < 110
    assert np.median(openness[points[:, 2] < 0]) > 245

    # Decoded as the glTF specification says, with tangents from the triangles alone.
    corners, uv = mesh.vertices[mesh.faces], mesh.uv[mesh.faces]
    along_u, down = np.linalg.solve(
        uv[:, 1:] - uv[:, :1], corners[:, 1:] - corners[:, :1]
    ).swapaxes(0, 1)
    column, row = (uv.mean(1) * len(mesh.normal_map)).astype(int).T
    plain = unit(mesh.normals[mesh.faces].mean(1))
    local = mesh.normal_map[row, column] / 127.5 - 1
    mapped = unit(np.einsum("nk,knc->nc", local, [unit(along_u), -unit(down), plain]))
    exact = trimesh.Trimesh(full.vertices, full.faces).vertex_normals
    true = exact[KDTree(full.vertices).query(corners.mean(1))[1]]
    errors = [np.median(np.linalg.norm(normals - true, axis=1)) for normals in (mapped, plain)]
    assert errors[0] < min(np.radians(2), errors[1] / 3)


@pytest.mark.skipif(not (PLAYER / "node_modules").exists(), reason="run npm install in tests/gltf")
def test_a_glb_with_maps_is_valid(ball_out):
    played = subprocess.check_output(["node", PLAYER / "play.js", ball_out / "object.glb"])
    assert json.loads(played)["problems"] == []


def retextured(command, out, mesh, *options):
    to = mesh.with_name("new.glb")
    status, said = command("retexture", out, mesh, "-o", to, "--texture-size", 512, *options)
    assert status == 0, said
    return read_glb(to)


@pytest.mark.parametrize("name", ["cut.stl", "cut.glb"])
def test_an_edited_mesh_is_textured_where_it_lies(ball_out, tmp_path, command, name):
    """Open, with other triangles, and in an exporter's axes and unit."""
    whole = trimesh.creation.uv_sphere(count=(12, 12))
    cut = whole.submesh([whole.triangles_center[:, 2] > -0.3], append=True)
    move = 50 * np.eye(3) if name == "cut.stl" else GLTF_FROM_OBJECT
    trimesh.Trimesh(cut.vertices @ move.T, cut.faces).export(tmp_path / name)
    new = retextured(command, ball_out, tmp_path / name)
    np.testing.assert_allclose(new.vertices[new.faces], cut.triangles, atol=1e-3)
    assert set(new.maps) == {"texture", "occlusion"}
    new = replace(new, uv=new.uv * (1, -1) + (0, 1))
    points, colours = samples(new.vertices, new.faces, new.uv, np.array(new.maps["texture"]))
    assert rms((colours - paint(unit(points)))[points[:, 2] > 0]) < 5


def test_a_uv_map_that_fits_is_kept(ball_out, tmp_path, command):
    mesh = orbitwin.convert(ball_out, "obj", tmp_path / "obj")
    new, old = (
        retextured(command, ball_out, mesh, "--normal-map"),
        read_glb(ball_out / "object.glb"),
    )
    np.testing.assert_allclose(new.uv[new.faces], old.uv[old.faces], atol=1e-5)
    a, b = (
        samples(m.vertices, m.faces, m.uv * (1, -1) + (0, 1), np.array(m.maps["normal"]))[1]
        for m in (new, old)
    )
    assert rms(a - b) < 2


def test_moving_parts_keep_their_joints(cabinet_out, tmp_path, command):
    mesh = orbitwin.convert(cabinet_out, "ply", tmp_path / "ply")
    retextured(command, cabinet_out, mesh)
    new = read_glb(mesh.with_name("new.glb"), cabinet.JOINTS)
    for part, box in enumerate(cabinet.BOXES):
        own = new.vertices[new.parts == part]
        np.testing.assert_allclose([own.min(0), own.max(0)], box, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "to", "message"),
    [
        ("moved.ply", "new.glb", "does not lie on the scanned object"),
        ("words.obj", "new.glb", "holds no triangles"),
        ("words.ply", "new.glb", "cannot be read"),
        ("words.glb", "new.glb", "is damaged"),
        ("absent.obj", "new.glb", "is not a GLB"),
        ("moved.ply", "words.glb", "Choose a new file"),
    ],
)
def test_retexture_refuses(ball_out, tmp_path, command, name, to, message):
    trimesh.creation.icosphere(1).apply_translation((3, 0, 0)).export(tmp_path / "moved.ply")
    for suffix in "obj", "ply", "glb":
        (tmp_path / f"words.{suffix}").write_text("some words")
    status, said = command("retexture", ball_out, tmp_path / name, "-o", tmp_path / to)
    assert (status, message in said) == (2, True), said
    assert not (tmp_path / "new.glb").exists()
    assert (tmp_path / "words.glb").read_text() == "some words"
