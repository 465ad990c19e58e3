"""The COLMAP and nerfstudio exports, read back by pycolmap and OpenCV."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import cabinet
import cv2
import meshio
import numpy as np
import pytest
import trimesh
from PIL import Image

import orbitwin
from orbitwin.io.nerfstudio import write_transforms

READ_COLMAP = """
import json, sys, pycolmap
model = pycolmap.Reconstruction(sys.argv[1])
model.update_point_3d_errors()
tracks = [(p.xyz.tolist(), p.track.elements) for _, p in sorted(model.points3D.items())[::60]]
seen = lambda e: (model.image(e.image_id).name, model.image(e.image_id).point2D(e.point2D_idx).xy)
print(json.dumps({
    "names": sorted(image.name for image in model.images.values()),
    "lenses": [[c.model.name, c.width, c.height, *c.params] for c in model.cameras.values()],
    "error": max([point.error for point in model.points3D.values()], default=None),
    "tracks": [(xyz, {n: xy.tolist() for n, xy in map(seen, track)}) for xyz, track in tracks],
}))
"""


def read_colmap(folder):
    return json.loads(subprocess.check_output([sys.executable, "-c", READ_COLMAP, folder]))


def test_colmap_has_centred_pinholes_and_tracks_of_what_each_frame_shows(cabinet_out, tmp_path):
    folder = orbitwin.convert(cabinet_out, "colmap", tmp_path / "é")
    model = read_colmap(folder / "sparse/0")
    assert model["names"] == sorted(path.name for path in folder.glob("images/*"))
    assert len(model["names"]) == len(cabinet.FRAMES)
    ((kind, width, height, _, _, *centre),) = model["lenses"]
    assert (kind, centre) == ("PINHOLE", [width / 2, height / 2])
    assert Image.open(folder / "images/000000.jpg").size == (width, height)
    assert model["error"] < 1e-6
    assert min(len(track) for _, track in model["tracks"]) == 2
    for view, name in enumerate(model["names"]):
        points, pixels = zip(*((p, t[name]) for p, t in model["tracks"] if name in t), strict=True)
        mask = cv2.dilate(cv2.imread(folder / "masks" / name.replace("jpg", "png"), 0), None)
        assert mask[tuple(np.array(pixels, int).T[::-1])].all()
        # A little way towards the camera, no point is inside a box or has one in its way.
        eye = cabinet.CAMERAS[view].position
        way = points + np.linspace(0.04, 1, 60)[:, None, None] * (eye - points)
        for part, (low, high) in enumerate(cabinet.BOXES):
            local = trimesh.transform_points(
                way.reshape(-1, 3), np.linalg.inv(cabinet.true_pose(part, view))
            )
            assert not ((local > low + 0.01) & (local < high - 0.01)).all(1).any()
    for path in folder.glob("sparse/0/*.bin"):
        assert (folder / "sparse" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("is_fisheye", [False, True])
def test_undistorted_pictures_show_each_ray_where_their_cameras_say(tmp_path, rng, is_fisheye):
    """Spots are drawn through OpenCV's lens models, whose principal point is far off centre."""
    out, size, frames = tmp_path / "scan", np.array([320, 240]), cabinet.FRAMES[:2]
    cameras = [
        replace(
            camera,
            size=size,
            focal=np.full(2, 150 if is_fisheye else 300),
            centre=size / 2 + rng.uniform(-40, 40, 2),
            radial=rng.uniform(-0.04, 0.04, 2) * (1 if is_fisheye else 3),
            is_fisheye=is_fisheye,
        )
        for camera in cabinet.CAMERAS[:2]
    ]
    rays = np.array([(x, y, 1.0) for x in (-0.25, 0, 0.25) for y in (-0.15, 0.15)])
    (out / "images").mkdir(parents=True)
    for frame, camera in zip(frames, cameras, strict=True):
        project = (cv2.fisheye if is_fisheye else cv2).projectPoints
        spots = project(rays[None], np.zeros(3), np.zeros(3), camera.matrix, camera.distortion)[0]
        offsets = np.dstack(np.mgrid[:240, :320][::-1])[:, :, None] + 0.5 - spots.reshape(-1, 2)
        grey = 255 * np.exp(-(offsets**2).sum(-1) / 8).sum(-1)
        Image.fromarray(grey.astype(np.uint8)).save(out / frame.image_path, quality=98)
    write_transforms(frames, cameras, None, out / "transforms.json")
    (out / "report.json").write_text('{"format": 1, "status": "stopped after cameras"}')

    folder = orbitwin.convert(out, "nerfstudio", tmp_path / "export")

    document = json.loads((folder / "transforms.json").read_text())
    assert (document["camera_model"], "ply_file_path" in document) == ("OPENCV", False)
    for entry, camera in zip(document["frames"], cameras, strict=True):
        grey = cv2.imread(folder / entry["file_path"], 0)
        assert grey.shape == (2 * entry["cy"], 2 * entry["cx"])
        local = (
            rays @ camera.world_from_camera[:3, :3].T @ np.array(entry["transform_matrix"])[:3, :3]
        )
        expected = local[:, :2] / local[:, 2:] * (-entry["fl_x"], entry["fl_y"])
        found = cv2.connectedComponentsWithStats((grey > 60).astype(np.uint8))[3][1:] + 0.5
        found -= entry["cx"], entry["cy"]
        assert np.linalg.norm(expected[:, None] - found, axis=-1).min(1).max() < 0.4


def test_nerfstudio_has_masks_and_coloured_points(cabinet_out, tmp_path):
    out = shutil.copytree(cabinet_out, tmp_path / "out")
    (out / "images/000003.jpg").unlink()
    folder = orbitwin.convert(out, "nerfstudio", tmp_path / "export")
    document = json.loads((folder / "transforms.json").read_text())
    assert len(document["frames"]) == len(cabinet.FRAMES) - 1
    for entry in document["frames"]:
        image, mask = (Image.open(folder / entry[key]) for key in ("file_path", "mask_path"))
        assert image.size == mask.size == (document["w"], document["h"])
        assert (mask.mode, np.unique(mask).tolist()) == ("L", [0, 255])
    cloud = meshio.read(folder / document["ply_file_path"])
    colours = np.transpose([cloud.point_data[name] for name in ("red", "green", "blue")])
    for (low, high), colour in zip(cabinet.BOXES, cabinet.COLOURS, strict=True):
        inside = ((cloud.points > low - 1e-4) & (cloud.points < high + 1e-4)).all(1)
        # The texture is a JPEG, which rounds a flat colour.
        assert np.abs(colours[inside].astype(np.uint8) - np.array(colour)).max() <= 1


@pytest.mark.parametrize("has_cloud", [False, True])
def test_a_scan_with_no_model_gives_its_cameras_and_any_cloud(cabinet_out, tmp_path, has_cloud):
    out = shutil.copytree(cabinet_out, tmp_path / "out")
    for name in ["object.glb", "cloud.ply"][: 2 - has_cloud]:
        (out / name).unlink()
    model = read_colmap(orbitwin.convert(out, "colmap") / "sparse/0")
    assert (len(model["names"]), bool(model["tracks"])) == (len(cabinet.FRAMES), has_cloud)
