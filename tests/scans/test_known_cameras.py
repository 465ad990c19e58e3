"""Cameras from COLMAP, nerfstudio and instant-ngp, against pycolmap's own projection."""

import json
import subprocess
import sys
from pathlib import PurePosixPath

import numpy as np
import pytest
import trimesh
from clips import save
from PIL import ExifTags, Image

import orbitwin
from orbitwin.apps.synthetic import film
from orbitwin.capture.hints import read_hints
from orbitwin.capture.inputs import open_source
from orbitwin.capture.names import PhotoNames
from orbitwin.capture.source import Frame
from orbitwin.io.nerfstudio import write_transforms
from orbitwin.motion.sfm.known import by_source_index, known_solution
from orbitwin.motion.sfm.records import read_records

WALK = film.walk_round(9, (320, 240), distortion=0)
POINTS = np.random.default_rng(0).uniform((-0.4, -0.4, 0.1), (0.4, 0.4, 0.8), (50, 3))
MODELS = {
    "SIMPLE_PINHOLE": [290, 161, 119],
    "PINHOLE": [290, 295, 161, 119],
    "SIMPLE_RADIAL": [290, 161, 119, 0.05],
    "RADIAL": [290, 161, 119, 0.05, -0.02],
    "OPENCV": [290, 295, 161, 119, 0.05, -0.02, 0.004, -0.007],
    "FULL_OPENCV": [290, 295, 161, 119, 0.05, -0.02, 0.004, -0.007, 0.01, 0.02, 0, 0],
    "OPENCV_FISHEYE": [290, 295, 161, 119, 0.1, 0.02, 0, 0],
}
# pycolmap stays out of this process, which has PyTorch.
WRITE_BINARY = """
import json, sys, numpy as np, pycolmap
model = pycolmap.Reconstruction(sys.argv[1])
model.write_binary(sys.argv[2])
points = np.array(json.load(sys.stdin))
images = model.images.values()
print(json.dumps({i.name: [i.project_point(p).tolist() for p in points] for i in images}))
"""


def photos(folder, size=(320, 240), **options):
    folder.mkdir(parents=True)
    for k in range(len(WALK)):
        Image.new("RGB", size).save(folder / f"é {k}.jpg".replace(" ", "_"), **options)
    return folder


def loaded(path, folder, size=(320, 240)):
    source = open_source(folder)
    frames = [frame for frame, _ in source]
    records = by_source_index(read_records(path), source, path)
    return known_solution(records, frames, [np.array(size)] * len(frames)).cameras


def nerf_document(cameras=WALK, **changes):
    frames = [
        {
            "file_path": f"./images/é_{k}.jpg",
            "transform_matrix": (c.world_from_camera * (1, -1, -1, 1)).tolist(),
        }
        for k, c in enumerate(cameras)
    ]
    (fx, fy), (cx, cy), (w, h) = (
        own.tolist() for own in (cameras[0].focal, cameras[0].centre, cameras[0].size)
    )
    lens = {
        "fl_x": fx,
        "fl_y": fy,
        "cx": cx,
        "cy": cy,
        "w": w,
        "h": h,
        "k1": float(cameras[0].radial[0]),
    }
    return lens | {"frames": frames[::-1]} | changes


def test_every_usual_colmap_model_projects_as_colmap_does(tmp_path):
    text, binary = tmp_path / "text", tmp_path / "work/sparse/0"
    text.mkdir(), binary.mkdir(parents=True)
    lines = [
        f"{k} {name} 320 240 {' '.join(map(str, own))}"
        for k, (name, own) in enumerate(MODELS.items(), 1)
    ]
    (text / "cameras.txt").write_text("# a comment\n" + "\n".join(lines) + "\n")
    (text / "points3D.txt").touch()
    with (text / "images.txt").open("w", encoding="utf-8") as file:
        for k, camera in enumerate(WALK):
            pose = camera.camera_from_world
            turn = trimesh.transformations.quaternion_from_matrix(pose)
            print(k + 1, *turn, *pose[:3, 3], k % len(MODELS) + 1, f"é_{k}.jpg\n", file=file)
    command = [sys.executable, "-c", WRITE_BINARY, text, binary]
    expected = json.loads(
        subprocess.check_output(command, input=json.dumps(POINTS.tolist()), text=True)
    )
    folder = photos(tmp_path / "photos")
    for path in text, tmp_path / "work":
        for k, camera in enumerate(loaded(path, folder)):
            np.testing.assert_allclose(camera.project(POINTS)[0], expected[f"é_{k}.jpg"], atol=0.3)


def colmap_text(points="1.5 2.5 -1 3e2 4 7\n"):
    (fx, fy), (cx, cy) = WALK[0].focal, WALK[0].centre
    images = "# Image list\n"
    for k, camera in enumerate(WALK):
        pose = camera.camera_from_world
        numbers = *trimesh.transformations.quaternion_from_matrix(pose), *pose[:3, 3]
        images += f"{k + 1} {' '.join(map(str, numbers))} 4 my photos\\é  {k}.jpg\n{points}"
    return {"cameras.txt": f"4 PINHOLE 320 240 {fx} {fy} {cx} {cy}\n", "images.txt": images}


@pytest.mark.parametrize("points", ["1.5 2.5 -1 3e2 4 7\n", "\n", ""])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_colmap_text_as_scripts_and_editors_write_it(tmp_path, points, encoding, newline):
    for name, text in colmap_text(points).items():
        (tmp_path / name).write_text(text.rstrip(), encoding, newline=newline)
    for path in list(photos(tmp_path / "photos").iterdir()):
        path.rename(path.with_name(path.name.replace("_", "  ")))
    for camera, true in zip(loaded(tmp_path, tmp_path / "photos"), WALK, strict=True):
        np.testing.assert_allclose(camera.project(POINTS)[0], true.project(POINTS)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("4 PINHOLE", "5 PINHOLE", r"Line 2 of .*images.* no camera 4"),
        ("PINHOLE", "OPENCV", "4 parameters, not 8"),
        (".", ",", r"Line 1 of .*cameras"),
    ],
)
def test_broken_colmap_text_is_refused_by_its_line(tmp_path, old, new, cause):
    for name, text in colmap_text().items():
        (tmp_path / name).write_text(text.replace(old, new), "utf-8")
    with pytest.raises(orbitwin.InputError, match=cause):
        read_records(tmp_path)


@pytest.mark.parametrize("as_list", [False, True])
def test_nerfstudios_k4_is_the_term_of_the_eighth_power(tmp_path, as_list):
    terms = {"k1": 0.05, "k2": -0.02, "k3": 0.01, "k4": 0.04, "p1": 0.003, "p2": -0.002}
    document = nerf_document(**({"distortion_params": list(terms.values())} if as_list else terms))
    (tmp_path / "a.json").write_text(json.dumps(document))
    camera, (k1, k2, k3, k4, p1, p2) = (
        loaded(tmp_path / "a.json", photos(tmp_path / "p"))[0],
        terms.values(),
    )
    x, y = (np.mgrid[-1:1:9j, -1:1:9j].reshape(2, -1).T * WALK[0].centre / WALK[0].focal).T * 0.95
    r = x * x + y * y
    factor = 1 + k1 * r + k2 * r**2 + k3 * r**3 + k4 * r**4
    seen = (
        factor * x + 2 * p1 * x * y + p2 * (r + 2 * x * x),
        factor * y + 2 * p2 * x * y + p1 * (r + 2 * y * y),
    )
    points = trimesh.transform_points(np.column_stack([x, y, x * 0 + 1]), WALK[0].world_from_camera)
    expected = np.transpose(seen) * WALK[0].focal + WALK[0].centre
    np.testing.assert_allclose(camera.project(points)[0], expected, atol=0.3)


@pytest.mark.parametrize("given", ["photos", "scan/images"])
def test_a_scans_own_cameras_and_masks_find_their_pictures(tmp_path, given):
    """The photos count from 1 and the key frames from 0, in the same six digits."""
    blank = [np.zeros((240, 320), np.uint8)] * len(WALK)
    save(tmp_path, "scan/masks/{:06}.png", [*blank, blank[0]])  # one has lost its camera
    save(tmp_path, "scan/images/{:06}.jpg", blank)
    save(tmp_path, "photos/{:06}.jpg", [blank[0], *blank])
    (tmp_path / "photos/000000.jpg").unlink()
    frames = [Frame(k, source_name=f"{k + 1:06}.jpg") for k in range(len(WALK))]
    write_transforms(frames, WALK, None, tmp_path / "scan/transforms.json")
    for camera, true in zip(loaded(tmp_path / "scan", tmp_path / given), WALK, strict=True):
        np.testing.assert_allclose(camera.position, true.position)
    masks = read_hints([], tmp_path / "scan/masks", open_source(tmp_path / given)).masks
    assert {k: path.stem for k, path in masks.items()} == {k: f"{k:06}" for k in range(len(WALK))}


def as_instant_ngp(document):
    frames = [
        f | {"file_path": f["file_path"].removesuffix(".jpg").replace("/", "\\")}
        for f in document["frames"]
    ]
    return {"camera_angle_x": 2 * np.arctan(160 / document["fl_x"]), "frames": frames}


def with_lenses_in_frames(document):
    lens = {key: value for key, value in document.items() if key != "frames"}
    return {"frames": [frame | lens for frame in document["frames"]]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("style", [dict, as_instant_ngp, with_lenses_in_frames])
def test_transforms_json(tmp_path, style, encoding):
    path = tmp_path / "transforms.json"
    path.write_text(json.dumps(style(nerf_document()), ensure_ascii=False), encoding)
    halved = loaded(path, photos(tmp_path / "photos"), (160, 120))
    for camera, true in zip(halved, WALK, strict=True):
        np.testing.assert_allclose(
            2 * camera.project(POINTS)[0], true.project(POINTS)[0], atol=1e-6
        )


@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_cameras_of_stored_pixels_follow_the_exif_turn(tmp_path, orientation):
    exif, folder = Image.Exif(), tmp_path / "photos"
    exif[ExifTags.Base.Orientation] = orientation
    photos(folder, exif=exif)
    column, row = WALK[0].project(POINTS[:1])[0][0].astype(int)
    dot = np.zeros((240, 320), np.uint8)
    dot[row, column] = 255
    Image.fromarray(dot).save(folder / "é_0.jpg", exif=exif, quality=100)
    upright = next(iter(open_source(folder)))[1](320)[..., 0]
    (tmp_path / "a.json").write_text(json.dumps(nerf_document()))
    camera = loaded(tmp_path / "a.json", folder, upright.shape[::-1])[0]
    assert upright[tuple(camera.project(POINTS[:1])[0][0, ::-1].astype(int))] > 200


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"frames": []}, "0 match"),
        ({"frames": [{"file_path": "a.jpg"}]}, "lacks 'transform_matrix'"),
        ({"frames": 3}, "not a transforms.json"),
        ({"fl_x": float("nan")}, "not finite"),
        ({"fl_x": None}, "fl_x or camera_angle_x"),
        ({"w": 500}, "500x240"),
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR"),
        ({"camera_model": "OPENCV_FISHEYE", "fl_x": 135, "k3": 0.2}, "bends too much"),
    ],
)
def test_cameras_that_cannot_be_used_are_refused_by_cause(tmp_path, changes, cause):
    (tmp_path / "a.json").write_text(json.dumps(nerf_document(**changes)))
    with pytest.raises(orbitwin.InputError, match=cause):
        loaded(tmp_path / "a.json", photos(tmp_path / "photos"))


def test_equal_names_are_told_apart_by_their_folders():
    names = PhotoNames([PurePosixPath(name) for name in ("a/1.jpg", "b/1.jpg", "b/2.JPG")])
    given = "images/b/1.jpg", "a/1.jpg.png", "2.png", "3.png"
    assert [names.index_of(PurePosixPath(name), "") for name in given] == [1, 0, 2, None]
    with pytest.raises(orbitwin.InputError, match=r"may mean a/1\.jpg or b/1\.jpg"):
        names.index_of(PurePosixPath("1.png"), "")


def test_known_cameras_are_kept_and_the_report_leads_from_their_frame_to_ours(tmp_path, robot):
    """The camera is held on its side, so only `up` tells where the floor is."""
    level = film.walk_round(24, (240, 320))
    theirs = trimesh.transformations.compose_matrix([7] * 3, None, [1, 2, 3], [50, -20, 9])
    cameras = [camera.turned(1) for camera in level]
    (tmp_path / "images").mkdir()
    for k, camera in enumerate(cameras):
        Image.fromarray(film.shoot(robot, camera).image).save(
            tmp_path / f"images/é_{k}.jpg", quality=95
        )
    given = [camera.moved(theirs) for camera in cameras]
    (tmp_path / "transforms.json").write_text(json.dumps(nerf_document(given)))

    result = orbitwin.scan(
        tmp_path / "images",
        tmp_path / "out",
        quality="preview",
        until="discover",
        cameras=tmp_path / "transforms.json",
        up=theirs[:3, 2],
        size=0.5,
    )

    report = json.loads((result.out / "report.json").read_text())
    ours = np.array(report["object_from_input"])
    assert report["cameras"] == {"placed": 24, "error_px": None}
    assert (report["support_plane"], report["scale"], max(report["box"]["size"])) == (
        True,
        "metres",
        pytest.approx(0.5),
    )
    assert trimesh.unitize((ours @ theirs)[:3, 2])[2] > 0.9995
    for frame in json.loads(result.transforms.read_text())["frames"]:
        expected = given[frame["source_index"]].moved(ours).world_from_camera * (1, -1, -1, 1)
        np.testing.assert_allclose(frame["transform_matrix"], expected, atol=1e-6)
