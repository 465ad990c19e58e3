"""Each exported format, read back by a library that did not write it."""

import json
import shutil

import cabinet
import meshio
import numpy as np
import pytest
import trimesh
from pxr import Usd, UsdGeom, UsdPhysics, UsdShade, UsdValidation

import orbitwin

Z_UP = trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])


@pytest.fixture(scope="module")
def model(cabinet_out):
    """Y up."""
    return trimesh.load(cabinet_out / "object.glb", force="mesh", process=False)


@pytest.mark.parametrize(
    ("kind", "scale", "options", "is_z_up", "longest"),
    [
        ("ply", "unknown", {}, True, 0.95),
        ("ply", "metres", {"up": "y", "units": "mm"}, False, 950),
        ("stl", "unknown", {}, True, 100),
        ("stl", "metres", {}, True, 950),
        ("stl", "unknown", {"units": "m"}, True, 0.95),
        ("stl", "unknown", {"size": 0.03}, True, 30),
    ],
)
def test_plain_meshes(cabinet_out, model, tmp_path, kind, scale, options, is_z_up, longest):
    out = shutil.copytree(cabinet_out, tmp_path / "out")
    report = json.loads((out / "report.json").read_text())
    (out / "report.json").write_text(json.dumps(report | {"scale": scale}))
    mesh = meshio.read(orbitwin.convert(out, kind, **options))
    points = mesh.points * 0.95 / longest @ (Z_UP[:3, :3] if is_z_up else np.eye(3))
    solid = trimesh.Trimesh(points, mesh.cells_dict["triangle"], process=False)
    assert solid.is_volume
    assert solid.volume == pytest.approx(np.ptp(cabinet.BOXES, axis=1).prod(1).sum(), rel=1e-4)
    np.testing.assert_allclose(solid.bounds, model.bounds, atol=1e-6)
    if kind == "ply":
        colours = np.transpose([mesh.point_data[name] for name in ("red", "green", "blue")])
        points = points @ Z_UP[:3, :3].T
        for (low, high), colour in zip(cabinet.BOXES, cabinet.COLOURS, strict=True):
            inside = ((points > low - 1e-4) & (points < high + 1e-4)).all(1)
            # JPEG rounds a flat colour on its way through luma and chroma.
            assert np.abs(colours[inside].astype(np.uint8) - np.array(colour)).max() <= 1


def test_obj_is_y_up(cabinet_out, model, tmp_path):
    mesh = trimesh.load(orbitwin.convert(cabinet_out, "obj", tmp_path / "é <a>"), process=False)
    np.testing.assert_allclose(mesh.triangles, model.triangles, atol=1e-6)
    np.testing.assert_allclose(mesh.visual.uv[mesh.faces], model.visual.uv[model.faces], atol=1e-5)
    assert np.array_equal(mesh.visual.material.image, model.visual.material.baseColorTexture)


def open_usdz(path):
    stage = Usd.Stage.Open(str(path))
    validators = UsdValidation.ValidationRegistry().GetOrLoadAllValidators()
    errors = UsdValidation.ValidationContext(validators).Validate(stage)
    assert [error.GetMessage() for error in errors] == []
    return stage


def test_usdz_is_y_up_and_plays_as_filmed(cabinet_out, model, tmp_path):
    stage = open_usdz(orbitwin.convert(cabinet_out, "usdz", tmp_path / "é"))
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Y", 1)
    texture = UsdShade.Shader(stage.GetPrimAtPath("/object/material/texture"))
    assert ".usdz[" in texture.GetInput("file").Get().resolvedPath
    for part, (name, faces) in enumerate(zip(cabinet.NAMES, np.split(model.faces, 4), strict=True)):
        mesh = UsdGeom.Mesh(stage.GetPrimAtPath(f"/object/{name}/mesh"))
        corners = np.array(mesh.GetPointsAttr().Get())[mesh.GetFaceVertexIndicesAttr().Get()]
        np.testing.assert_allclose(corners, model.vertices[faces.ravel()], atol=1e-6)
        st = UsdGeom.PrimvarsAPI(mesh).GetPrimvar("st").Get()
        np.testing.assert_allclose(st, model.visual.uv[faces.ravel()], atol=1e-6)
        for view, frame in enumerate(cabinet.FRAMES):
            pose = mesh.ComputeLocalToWorldTransform(frame.time * stage.GetTimeCodesPerSecond())
            true = Z_UP.T @ cabinet.true_pose(part, view) @ Z_UP
            np.testing.assert_allclose(np.transpose(pose), true, atol=1e-5)


def test_usdz_has_the_joints_as_openusd_parses_them(cabinet_out, tmp_path):
    options = {"up": "z", "units": "mm", "size": 0.95, "mass": 7, "fixed_base": True, "name": "a"}
    stage = open_usdz(orbitwin.convert(cabinet_out, "usdz", tmp_path, **options))
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Z", 0.001)
    stage.GetDefaultPrim().GetVariantSet("motion").SetVariantSelection("simulated")
    bodies = [stage.GetPrimAtPath(f"/a/{name}") for name in cabinet.NAMES]
    assert not any(UsdGeom.Xformable(body).TransformMightBeTimeVarying() for body in bodies)
    assert sum(body.GetAttribute("physics:mass").Get() for body in bodies) == pytest.approx(7)
    parsed = UsdPhysics.UsdPhysicsLoadStageFromPrimRange(stage, ["/a"])
    found = {str(d.primPath): d for _, descriptions in parsed.values() for d in descriptions}
    assert found["/a/root"].body1 == "/a/base"
    for part, true in enumerate(cabinet.JOINTS, 1):
        joint = found[f"/a/joint{part}"]
        assert isinstance(joint, UsdPhysics.RevoluteJointDesc) == true.is_hinge
        assert (joint.body0, joint.body1) == (bodies[true.parent].GetPath(), bodies[part].GetPath())
        assert joint.localPose0Orientation.Transform((1, 0, 0)) == pytest.approx(
            true.axis, abs=1e-5
        )
        assert list(joint.localPose1Position) == pytest.approx(1000 * true.pivot, abs=1e-3)
        upper = true.values.max() * (np.degrees(1) if true.is_hinge else 1000)
        assert joint.limit.upper == pytest.approx(upper, rel=1e-5)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("urdf --up y", "--up is for obj"),
        ("stl --mass 2", "--mass is for"),
        ("colmap --size 2", "--size is for"),
        ("mjcf --mass 0", "above 0"),
        ("obj --size nan", "above 0"),
        ("urdf --name ../a", "--name is"),
        ("urdf --ros-package /a", "--ros-package is"),
    ],
)
def test_an_option_that_cannot_be_heeded_is_refused(cabinet_out, command, tmp_path, words, cause):
    status, message = command("export", cabinet_out, "-o", tmp_path, "--format", *words.split())
    assert (status, cause in message, list(tmp_path.iterdir())) == (2, True, [])


def test_the_command_writes_into_the_scan_and_spares_other_folders(cabinet_out, command, tmp_path):
    out = shutil.copytree(cabinet_out, tmp_path / "out")
    assert command("export", out, "--format", "stl") == (0, f"{out}/exports/stl/object.stl\n")
    assert command("export", out, "--format", "stl", "-o", out)[0] == 2
    assert command("export", tmp_path, "--format", "stl")[0] == 2
    (out / "object.glb").unlink()
    status, message = command("export", out, "--format", "obj")
    assert (status, "has no object.glb" in message) == (2, True)
