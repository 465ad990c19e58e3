"""The final check alone, on a good scan that is then spoiled."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

import orbitwin
from orbitwin import api
from orbitwin.errors import ScanError
from orbitwin.geometry.transforms import transform_points
from orbitwin.verify import measure_model, refuse_if_wrong
from orbitwin.vision.masks import Mask


@pytest.fixture(scope="module")
def good(robot_scan, robot_video, tmp_path_factory):
    """The stages' products, from the scan's cache."""
    out, products = shutil.copytree(robot_scan.out, tmp_path_factory.mktemp("copy") / "out"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "publish", lambda found, *_: products.update(found))
        orbitwin.scan(robot_video, out, quality="preview")
    footage = replace(products["footage"], folder=out)  # its pictures have been published since
    return SimpleNamespace(**products | {"located": replace(products["located"], footage=footage)})


def check(good, trajectory=None, **changes):
    model = replace(good.texture, mesh=replace(good.texture.mesh, **changes))
    trajectory = trajectory or good.refine.trajectory
    refuse_if_wrong(measure_model(good.located, trajectory, {}, good.depth, model))


def test_the_unspoiled_scan_passes(good):
    check(good)


@pytest.mark.parametrize("first", [0, 1, 3])
def test_a_fifth_of_the_cameras_turned(good, first):
    trajectory = good.refine.trajectory
    turn = trimesh.transformations.rotation_matrix(np.radians(6), [0, 1, 0])
    cameras = [
        replace(camera, world_from_camera=camera.world_from_camera @ turn)
        if k % 5 == first
        else camera
        for k, camera in enumerate(trajectory.cameras)
    ]
    with pytest.raises(ScanError, match="where their cameras put it"):
        check(good, replace(trajectory, cameras=cameras))


def test_a_slab_of_floor_added(good):
    mesh, slab = good.texture.mesh, trimesh.creation.box((0.5, 0.5, 0.02))
    with pytest.raises(ScanError, match="lies outside the object"):
        check(
            good,
            vertices=np.vstack([mesh.vertices, slab.vertices]),
            normals=np.vstack([mesh.normals, slab.vertex_normals]),
            uv=np.vstack([mesh.uv, mesh.uv[: len(slab.vertices)]]),
            parts=np.append(mesh.parts, [0] * len(slab.vertices)),
            faces=np.vstack([mesh.faces, slab.faces + len(mesh.vertices)]),
        )


@pytest.mark.parametrize("limb", ["arm", "leg"])
def test_a_limb_removed(good, walk, limb):
    mesh, trajectory = good.texture.mesh, good.refine.trajectory
    true = [walk[good.frames.frames[frame].source_index].position for frame in trajectory.frames]
    found = np.array([camera.position for camera in trajectory.cameras])
    x, _, z = transform_points(
        trimesh.registration.procrustes(found, true, reflection=False)[0], mesh.vertices
    ).T
    gone = x > 0.21 if limb == "arm" else (x > 0) & (z < 0.27)
    with pytest.raises(ScanError, match="lacks"):
        check(good, faces=mesh.faces[~gone[mesh.faces].any(1)])


@pytest.mark.parametrize(("every", "is_refused"), [(3, False), (1, True)])
def test_masks_that_hold_a_stand_too_refuse_the_model_only_if_most_do(good, every, is_refused):
    masks = good.located.by_view(good.located.segmentation.masks)
    for view in list(masks)[::every]:
        inside = masks[view].at(np.array([240, 180]))
        inside[np.flatnonzero(inside.any(1))[-1] - 10 :, 70:170] = True
        masks[view] = Mask.of(inside)
    measures = measure_model(good.located, good.refine.trajectory, masks, good.depth, good.texture)
    assert measures.lacks_a_part
    assert bool(measures.fault) == is_refused
