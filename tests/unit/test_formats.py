"""Each exported format, read back by a library that did not write it."""

import json
import shutil
import subprocess
import sys

import meshio
import numpy as np
import pytest
import trimesh
from PIL import Image
from pxr import Usd, UsdGeom, UsdShade, UsdValidation

import orbitwin

READ_COLMAP = """
import json, sys, pycolmap
model = pycolmap.Reconstruction(sys.argv[1])
points = [point.xyz for point in model.points3D.values()][::200]
images = model.images.values()
print(json.dumps({i.name: [i.project_point(p).tolist() for p in points] for i in images}))
"""


@pytest.fixture(scope="module")
def model(robot_scan):
    z_up = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])
    return trimesh.load(robot_scan.model, force="mesh", process=False).apply_transform(z_up)


def assert_same_solid(vertices, faces, model):
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(model.volume, rel=1e-4)
    np.testing.assert_allclose(mesh.bounds, model.bounds, atol=1e-6)


@pytest.mark.parametrize("kind", ["ply", "stl"])
def test_plain_meshes(robot_scan, model, tmp_path, kind):
    mesh = meshio.read(orbitwin.convert(robot_scan.out, kind, tmp_path))
    assert_same_solid(mesh.points, mesh.cells_dict["triangle"], model)
    if kind == "ply":
        red, blue = (mesh.point_data[name].astype(np.uint8) for name in ("red", "blue"))
        height = mesh.points[:, 2]
        assert red[height > 0.97].mean() > 2 * blue[height > 0.97].mean()  # the ball on its head


def test_obj(robot_scan, model, tmp_path):
    mesh = trimesh.load(orbitwin.convert(robot_scan.out, "obj", tmp_path / "é <a>"), process=False)
    np.testing.assert_allclose(mesh.triangles, model.triangles, atol=1e-6)
    np.testing.assert_allclose(mesh.visual.uv[mesh.faces], model.visual.uv[model.faces], atol=1e-5)
    assert np.array_equal(mesh.visual.material.image, model.visual.material.baseColorTexture)


def test_usdz(robot_scan, model, tmp_path):
    stage = Usd.Stage.Open(str(orbitwin.convert(robot_scan.out, "usdz", tmp_path / "é")))
    mesh = UsdGeom.Mesh(stage.GetPrimAtPath("/object/mesh"))
    faces = np.reshape(mesh.GetFaceVertexIndicesAttr().Get(), (-1, 3))
    assert_same_solid(np.array(mesh.GetPointsAttr().Get()), faces, model)
    st = UsdGeom.PrimvarsAPI(mesh).GetPrimvar("st").Get()
    np.testing.assert_allclose(st, model.visual.uv[model.faces.ravel()], atol=1e-6)
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Z", 1)
    texture = (
        UsdShade.Shader(stage.GetPrimAtPath("/object/material/texture")).GetInput("file").Get()
    )
    assert ".usdz[" in texture.resolvedPath
    validators = UsdValidation.ValidationRegistry().GetOrLoadAllValidators()
    errors = [
        error.GetMessage() for error in UsdValidation.ValidationContext(validators).Validate(stage)
    ]
    assert errors == []


def test_colmap_puts_its_points_in_the_masks(robot_scan, tmp_path):
    folder = orbitwin.convert(robot_scan.out, "colmap", tmp_path)
    pixels = json.loads(subprocess.check_output([sys.executable, "-c", READ_COLMAP, folder]))
    assert sorted(pixels) == sorted(path.name for path in robot_scan.out.glob("images/*"))
    for name, own in pixels.items():
        mask = np.array(Image.open(robot_scan.out / "masks" / name.replace("jpg", "png")))
        assert mask[tuple(np.array(own, int).T[::-1])].mean() > 0.9 * 255


def test_the_command_writes_into_the_scan_and_spares_other_folders(robot_scan, command, tmp_path):
    out = shutil.copytree(robot_scan.out, tmp_path / "out", ignore=shutil.ignore_patterns("stages"))
    assert command("export", out, "--format", "stl") == (0, f"{out}/exports/stl/object.stl\n")
    assert command("export", out, "--format", "stl", "-o", out)[0] == 2
    assert command("export", tmp_path, "--format", "stl")[0] == 2
    (out / "object.glb").unlink()
    status, message = command("export", out, "--format", "obj")
    assert (status, "has no object.glb" in message) == (2, True)
