"""Each exported format, read back by a library that did not write it."""

import shutil

import cabinet
import meshio
import numpy as np
import pytest
import trimesh
from pxr import Usd, UsdGeom, UsdShade, UsdValidation

import orbitwin


@pytest.fixture(scope="module")
def model(cabinet_out):
    z_up = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])
    return trimesh.load(cabinet_out / "object.glb", force="mesh", process=False).apply_transform(
        z_up
    )


def assert_same_solid(vertices, faces, model):
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(np.ptp(cabinet.BOXES, axis=1).prod(1).sum(), rel=1e-4)
    np.testing.assert_allclose(mesh.bounds, model.bounds, atol=1e-6)


@pytest.mark.parametrize("kind", ["ply", "stl"])
def test_plain_meshes(cabinet_out, model, tmp_path, kind):
    mesh = meshio.read(orbitwin.convert(cabinet_out, kind, tmp_path))
    assert_same_solid(mesh.points, mesh.cells_dict["triangle"], model)
    if kind == "ply":
        colours = np.transpose([mesh.point_data[name] for name in ("red", "green", "blue")])
        for (low, high), colour in zip(cabinet.BOXES, cabinet.COLOURS, strict=True):
            inside = ((mesh.points > low - 1e-4) & (mesh.points < high + 1e-4)).all(1)
            # JPEG rounds a flat colour on its way through luma and chroma.
            assert np.abs(colours[inside].astype(np.uint8) - np.array(colour)).max() <= 1


def test_obj(cabinet_out, model, tmp_path):
    mesh = trimesh.load(orbitwin.convert(cabinet_out, "obj", tmp_path / "é <a>"), process=False)
    np.testing.assert_allclose(mesh.triangles, model.triangles, atol=1e-6)
    np.testing.assert_allclose(mesh.visual.uv[mesh.faces], model.visual.uv[model.faces], atol=1e-5)
    assert np.array_equal(mesh.visual.material.image, model.visual.material.baseColorTexture)


def test_usdz(cabinet_out, model, tmp_path):
    stage = Usd.Stage.Open(str(orbitwin.convert(cabinet_out, "usdz", tmp_path / "é")))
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


def test_the_command_writes_into_the_scan_and_spares_other_folders(cabinet_out, command, tmp_path):
    out = shutil.copytree(cabinet_out, tmp_path / "out")
    assert command("export", out, "--format", "stl") == (0, f"{out}/exports/stl/object.stl\n")
    assert command("export", out, "--format", "stl", "-o", out)[0] == 2
    assert command("export", tmp_path, "--format", "stl")[0] == 2
    (out / "object.glb").unlink()
    status, message = command("export", out, "--format", "obj")
    assert (status, "has no object.glb" in message) == (2, True)
