"""`export` takes object.glb as an editor left it, or says what is wrong with it."""

import contextlib
import shutil

import cabinet
import numpy as np
import pygltflib
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation
from test_formats import Z_UP, open_usdz

import orbitwin
from orbitwin.geometry.transforms import compose
from orbitwin.io.folder import ScanFolder
from orbitwin.io.gltf_reader import read_glb


@pytest.fixture
def out(cabinet_out, tmp_path):
    return shutil.copytree(cabinet_out, tmp_path / "out")


def edit_node(out, node, **fields):
    gltf = pygltflib.GLTF2.load(out / "object.glb")
    vars(gltf.nodes[node]).update(fields)
    gltf.save(out / "object.glb")


def test_nested_mirrored_and_added_meshes_are_where_trimesh_puts_them(out, rng):
    scene = trimesh.load_scene(out / "object.glb", process=False)
    (mesh,), turn = scene.geometry.values(), Rotation.random(rng=rng).as_matrix()
    ball, scene = trimesh.creation.icosphere(1), trimesh.Scene()
    red = trimesh.visual.material.PBRMaterial(baseColorFactor=(255, 0, 0))
    ball.visual = trimesh.visual.TextureVisuals(material=red)
    scene.add_geometry(mesh, "a", transform=compose(turn * (-2, 1, 0.5), rng.normal(size=3)))
    scene.add_geometry(ball, "b", parent_node_name="a", transform=compose(turn, (9, 0, 0)))
    scene.export(out / "object.glb")
    found, true = trimesh.load(orbitwin.convert(out, "ply", up="y")), scene.to_mesh()
    assert found.is_volume
    assert [found.volume, *found.center_mass] == pytest.approx([true.volume, *true.center_mass])
    colours = np.unique(found.visual.vertex_colors[:, :3], axis=0)[:, None].astype(int)
    errors = np.abs(colours - [*cabinet.COLOURS, (255, 0, 0)]).max(2)
    assert max(errors.min(0).max(), errors.min(1).max()) < 4


def test_joints_follow_a_turned_skeleton_and_the_cameras_keep_the_unturned_mesh(out, rng):
    turn, shift = Rotation.random(rng=rng), rng.normal(size=3)
    edit_node(out, 1, rotation=turn.as_quat().tolist(), scale=[2] * 3, translation=shift.tolist())
    move, scan = Z_UP @ compose(2 * turn.as_matrix(), shift) @ Z_UP.T, ScanFolder.opened(out)
    asset, vertices = read_glb(out / "object.glb", scan.joints), cabinet.build_model().mesh.vertices
    np.testing.assert_allclose(asset.vertices, trimesh.transform_points(vertices, move), atol=1e-5)
    np.testing.assert_allclose(scan.mesh.vertices, vertices, atol=1e-5)
    for part in 1, 2:
        true = move @ cabinet.true_pose(part, 7) @ np.linalg.inv(move)
        np.testing.assert_allclose(asset.joints[part - 1].parent_from_child()[7], true, atol=1e-5)


@pytest.mark.parametrize(
    ("node", "fields"),
    [(2, {"rotation": [0.6, 0, 0, 0.8]}), (1, {"scale": [1, 2, 1]}), (3, {"name": "drawer"})],
)
def test_bones_that_left_their_joints_are_refused_only_where_joints_are_written(out, node, fields):
    edit_node(out, node, **fields)
    with pytest.raises(orbitwin.InputError, match="no longer fit the scan's joints"):
        orbitwin.convert(out, "urdf")
    assert trimesh.load(orbitwin.convert(out, "stl")).is_volume


def test_an_open_surface_is_shown_but_not_simulated(out):
    trimesh.Trimesh(np.eye(3) - 1 / 3, [[0, 1, 2]]).export(out / "object.glb")
    assert orbitwin.convert(out, "usdz").exists()
    with pytest.raises(orbitwin.InputError, match="not closed"):
        orbitwin.convert(out, "mjcf")


def test_normal_and_occlusion_maps_reach_obj_and_usdz(out):
    (mesh,) = trimesh.load_scene(out / "object.glb", process=False).geometry.values()
    mesh.visual.material.normalTexture = Image.new("RGB", (8, 8), (100, 140, 250))
    mesh.visual.material.occlusionTexture = Image.new("L", (8, 8), 90)
    mesh.export(out / "object.glb")
    folder = orbitwin.convert(out, "obj").parent
    lines = (folder / "material.mtl").read_text().splitlines()
    files = dict(line.split(" ", 1) for line in lines)
    assert Image.open(folder / files["map_Bump"]).getpixel((0, 0)) == (100, 140, 250)
    assert Image.open(folder / files["map_Ka"]).getpixel((0, 0)) == (90, 90, 90)
    stage = open_usdz(orbitwin.convert(out, "usdz"))
    surface = stage.GetPrimAtPath("/object/material/surface")
    for name in "normal", "occlusion":
        (source,) = surface.GetAttribute(f"inputs:{name}").GetConnections()
        file = stage.GetPrimAtPath(source.GetPrimPath()).GetAttribute("inputs:file").Get()
        assert file.resolvedPath.endswith(f"[{name}.jpg]")


def test_a_damaged_file_is_named(out, command, rng):
    whole = (out / "object.glb").read_bytes()
    cuts = [whole[:length] for length in (0, 15, *rng.integers(len(whole) - 4, size=10))]
    compressed = whole.replace(b'"asset"', b'"extensionsRequired":["draco"],"asset"')
    for damaged in *cuts, rng.bytes(999), compressed, whole.replace(b"POSITION", b"POSITIVE"):
        (out / "object.glb").write_bytes(damaged)
        status, message = command("export", out, "--format", "stl")
        assert (status, "object.glb is damaged" in message) == (2, True)
    for place in rng.integers(len(whole), size=60):  # one wrong byte need not show
        (out / "object.glb").write_bytes(whole[:place] + b"7" + whole[place + 1 :])
        with contextlib.suppress(orbitwin.InputError):
            assert np.isfinite(read_glb(out / "object.glb").vertices).all()
