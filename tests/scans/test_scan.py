"""One whole scan of the procedural robot, against its exact shape, masks and cameras."""

import json
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

import orbitwin
from orbitwin.apps.synthetic import film
from orbitwin.capture.source import Frame
from orbitwin.io.nerfstudio import write_transforms


@pytest.fixture(scope="module")
def transforms(robot_scan):
    return json.loads(robot_scan.transforms.read_text())


@pytest.fixture(scope="module")
def truth_from_object(robot_scan, walk, truth_from):
    return truth_from(robot_scan.out, walk)


@pytest.fixture(scope="module")
def model(robot_scan, truth_from_object):
    z_up = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])
    return trimesh.load(robot_scan.model, force="mesh").apply_transform(truth_from_object @ z_up)


def test_cameras_are_true_and_in_opengl_axes(transforms, truth_from_object, walk):
    assert transforms["camera_model"] == "OPENCV"
    assert transforms["fl_x"] == pytest.approx(walk[0].focal[0], rel=0.01)
    assert transforms["k1"] == pytest.approx(walk[0].radial[0], abs=0.01)
    assert len(transforms["frames"]) >= 38
    for frame in transforms["frames"]:
        pose, true = truth_from_object @ frame["transform_matrix"], walk[frame["source_index"]]
        assert np.linalg.norm(pose[:3, 3] - true.position) < 0.01
        assert trimesh.unitize(-pose[:3, 2]) @ true.forward > 0.9999
        assert frame["time"] == pytest.approx(frame["source_index"] / film.FRAMES_PER_SECOND)
        assert "fl_x" not in frame


def test_the_object_frame_stands_upright_on_the_floor(truth_from_object):
    assert trimesh.unitize(truth_from_object[:3, 2])[2] > np.cos(np.radians(1))
    assert abs(truth_from_object[2, 3]) < 0.01


def test_the_mesh_is_one_closed_piece_within_its_budget(model):
    bare = trimesh.Trimesh(model.vertices, model.faces)
    assert bare.is_volume
    assert bare.body_count == 1
    assert len(bare.faces) <= 15_000


def test_the_mesh_is_the_whole_robot_and_nothing_else(model, robot, walk):
    samples = trimesh.sample.sample_surface(model, 100_000, seed=0)[0]
    error = np.abs(robot.distance(samples))
    assert error.mean() < 0.006
    assert error.max() < 0.08
    for camera in walk[::8]:
        shot = film.shoot(robot, camera)
        seen = trimesh.transform_points(
            (camera.slopes() * shot.depth[..., None])[shot.mask], camera.world_from_camera
        )
        assert np.mean(KDTree(samples).query(seen)[0] < 0.012) > 0.97


def test_the_texture_shows_the_robots_colours(model, robot, walk):
    material = model.visual.material
    assert material.metallicFactor == 0
    samples, faces = trimesh.sample.sample_surface(model, 5000, seed=0)
    weights = trimesh.triangles.points_to_barycentric(model.triangles[faces], samples)
    uv = (model.visual.uv[model.faces[faces]] * weights[..., None]).sum(1)
    colours = trimesh.visual.color.uv_to_color(uv, material.baseColorTexture)[:, :3].astype(float)
    for camera in walk[::12]:
        shot, (pixels, depth) = film.shoot(robot, camera), camera.project(samples)
        column, row = pixels.astype(int).T
        seen = np.abs(shot.depth[row, column] - depth) < 0.008
        assert np.abs(shot.image[row, column] - colours)[seen].mean() < 8


def test_masks_match_the_robot(robot_scan, transforms, robot, walk):
    for frame in transforms["frames"][::5]:
        mask = np.array(Image.open(robot_scan.out / frame["object_mask_path"])) == 255
        true = film.shoot(robot, walk[frame["source_index"]]).mask
        assert (mask & true).sum() / (mask | true).sum() > 0.94


def test_the_report_gives_the_box_and_opens_offline(robot_scan, truth_from_object):
    report = json.loads((robot_scan.out / "report.json").read_text())
    assert (report["format"], report["status"], report["warnings"]) == (1, "done", [])
    assert report["joints"] == []
    assert (report["scale"], report["checks"]["held_out_psnr"] > 27) == ("unknown", True)
    assert trimesh.load(robot_scan.model).extents.max() == pytest.approx(1)
    assert report["peak_memory_mb"] > 100
    size = np.array(report["box"]["size"]) * np.linalg.norm(truth_from_object[:3, 0])
    np.testing.assert_allclose(size, [0.84, 0.28, 1.015], atol=0.07)
    page = robot_scan.report.read_text(encoding="utf-8")
    assert "robot &lt;é&amp;机&gt;" in page
    assert page.count("<img") == page.count('<img src="data:image/jpeg') > 20


def test_a_real_scan_against_its_truth_beside_one_that_failed(
    robot_scan, robot, walk, tmp_path, command
):
    places = np.moveaxis(np.mgrid[-0.5:0.5:0.01, -0.3:0.3:0.01, -0.05:1.1:0.01], 0, -1)
    vertices, faces = marching_cubes(robot.distance(places), 0)[:2]
    for name in robot_scan.out.name, "failed":
        trimesh.Trimesh(0.01 * vertices + places[0, 0, 0], faces).export(tmp_path / f"{name}.ply")
    write_transforms([Frame(k, 0.0) for k in range(len(walk))], walk, None, tmp_path / "true.json")
    (tmp_path / "masks").mkdir()
    for k in range(6):
        Image.fromarray(film.shoot(robot, walk[k]).mask).save(tmp_path / f"masks/{k}.png")
    (tmp_path / "failed").mkdir()
    (tmp_path / "failed/report.json").write_text('{"format": 1, "status": "failed"}')

    status, words = command(
        "evaluate",
        robot_scan.out,
        tmp_path / "failed",
        "--mesh",
        tmp_path / "{name}.ply",
        "--masks",
        tmp_path / "masks",
        "--cameras",
        tmp_path / "true.json",
    )

    scores = json.loads(words)["summary"]
    assert (status, scores["ap@0.5"], scores["ap@0.7"]) == (0, 0.5, 0.5)
    assert scores["chamfer"] < 0.008
    assert scores["mask_iou"] > 0.94


def test_a_rerun_in_a_moved_folder_redoes_only_a_damaged_stage(robot_scan, robot_video, tmp_path):
    def written():
        return {path: path.stat().st_mtime_ns for path in moved.glob("stages/*.npz")}

    moved = shutil.copytree(robot_scan.out, tmp_path / "moved")
    (last := max(written(), key=written().get)).write_bytes(b"")
    before = written()
    again = orbitwin.scan(robot_video, moved, quality="preview")
    assert [path for path, time in written().items() if time != before[path]] == [last]
    for name in "object.glb", "transforms.json":
        assert (again.out / name).read_bytes() == (robot_scan.out / name).read_bytes()


@pytest.mark.parametrize("segmenter", ["ncut", "transformer"])
def test_stopping_after_discovery_gives_the_box_and_no_model(
    robot_scan, robot_video, tmp_path, segmenter
):
    out = shutil.copytree(robot_scan.out, tmp_path / "out")
    result = orbitwin.scan(
        robot_video, out, quality="preview", until="discover", segmenter=segmenter
    )
    assert result.model is None
    assert not (out / "masks").exists()
    assert (out / "previous/object.glb").read_bytes() == robot_scan.model.read_bytes()
    assert len(trimesh.load(out / "cloud.ply").vertices) > 500
    boxes = [
        json.loads((folder / "report.json").read_text())["box"] for folder in (out, robot_scan.out)
    ]
    np.testing.assert_allclose(
        boxes[0]["size"], np.divide(boxes[1]["size"], max(boxes[1]["size"])), atol=0.02
    )
