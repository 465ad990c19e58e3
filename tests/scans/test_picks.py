"""Another object than the one in the middle, by pointing, by masks and by alpha."""

import json
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

import orbitwin
from orbitwin.apps.synthetic import film
from orbitwin.apps.synthetic.scenes import Shape, Stage
from orbitwin.capture.source import Frame
from orbitwin.discovery.picks import without_neighbours
from orbitwin.io.nerfstudio import write_transforms

TOWER = Shape((-0.1, 0, 0.35), (0.1, 0.1, 0.33), 0.02, (0.2, 0.4, 0.8))
BLOCK = Shape((0.45, 0.1, 0.16), (0.12, 0.1, 0.14), 0.02, (0.3, 0.8, 0.3))
WALK = film.walk_round(30, (360, 270))
SHOTS = [film.shoot(Stage((BLOCK,), (TOWER,)), camera) for camera in WALK]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("picks")
    (folder / "photos").mkdir()
    for k, shot in enumerate(SHOTS):
        Image.fromarray(shot.image).save(folder / f"photos/img{k}.jpg", quality=95)
    orbitwin.scan(folder / "photos", folder / "out", quality="preview", until="discover")
    return folder


def middle_of_box(out, truth_from):
    box = json.loads((out / "report.json").read_text())["box"]
    return (truth_from(out, WALK) @ box["object_from_box"])[:3, 3]


@pytest.mark.parametrize(("shape", "frame"), [(TOWER, "3"), (BLOCK, "img3.jpg")])
def test_a_point_picks_either_object_and_redoes_only_discovery(
    first, tmp_path, truth_from, shape, frame
):
    out, (x, y) = (
        shutil.copytree(first / "out", tmp_path / "out"),
        WALK[3].project(np.add([shape.centre], (0, 0, 0.1)))[0][0],
    )
    result = orbitwin.scan(
        first / "photos", out, quality="preview", until="discover", points=[f"{frame}:{x},{y}"]
    )
    np.testing.assert_allclose(middle_of_box(out, truth_from), shape.centre, atol=0.04)
    assert [result.seconds[stage] for stage in ("frames", "sfm", "cloud")] == [0, 0, 0]


def test_a_few_masks_give_that_object_alone_in_the_budget_and_size(first, tmp_path, truth_from):
    out = shutil.copytree(first / "out", tmp_path / "out")
    (tmp_path / "masks").mkdir()
    Image.fromarray(SHOTS[2].mask).save(tmp_path / "masks/img2.jpg.png")
    Image.fromarray(SHOTS[9].mask.astype(np.uint8)).resize((180, 135)).save(
        tmp_path / "masks/IMG9.png"
    )
    result = orbitwin.scan(
        first / "photos",
        out,
        quality="preview",
        masks=tmp_path / "masks",
        size=0.24,
        triangles=900,
        texture_size=256,
    )
    mesh = trimesh.load(result.model, force="mesh")
    assert mesh.extents.max() == pytest.approx(0.24)
    assert (len(mesh.faces) <= 900, mesh.visual.material.baseColorTexture.size) == (
        True,
        (256, 256),
    )
    mesh.apply_transform(
        truth_from(out, WALK) @ trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])
    )
    assert np.abs(BLOCK.distance(mesh.vertices)).max() < 0.05
    masks = np.array([np.array(Image.open(path)) > 0 for path in sorted(out.glob("masks/*"))])
    true = np.array([shot.mask for shot in SHOTS])
    assert (masks & true).sum() / (masks | true).sum() > 0.88  # also where the tower hides it


def test_alpha_is_a_mask_and_what_it_erased_stays_erased(tmp_path, truth_from):
    (tmp_path / "photos").mkdir()
    for k, shot in enumerate(SHOTS[:12]):
        alpha = 255 * (shot.mask | (k not in (2, 9))).astype(np.uint8)
        Image.fromarray(np.dstack([shot.image, alpha])).save(tmp_path / f"photos/{k}.png")
    frames = [Frame(k, source_name=f"{k}.png") for k in range(12)]
    write_transforms(frames, WALK[:12], None, tmp_path / "a.json")
    orbitwin.scan(
        tmp_path / "photos", tmp_path / "out", until="discover", cameras=tmp_path / "a.json"
    )
    np.testing.assert_allclose(middle_of_box(tmp_path / "out", truth_from), BLOCK.centre, atol=0.04)
    assert np.array(Image.open(tmp_path / "out/images/000002.jpg"))[:40].std() < 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"points": ["3:10"]}, "FRAME:X,Y"),
        ({"points": ["30:10,10"]}, "names no frame"),
        ({"points": ["3:400,10"]}, "outside frame 3"),
        ({"masks": "img77.png"}, "img77.png matches no frame"),
        ({"masks": "img7.png"}, "is 50x50"),
    ],
)
def test_hints_that_fit_no_frame_are_errors(first, tmp_path, options, cause):
    if "masks" in options:
        (tmp_path / "masks").mkdir()
        Image.new("L", (50, 50), 255).save(tmp_path / "masks" / options["masks"])
        options = {"masks": tmp_path / "masks"}
    out = shutil.copytree(first / "out", tmp_path / "out")
    with pytest.raises(orbitwin.InputError, match=cause):
        orbitwin.scan(first / "photos", out, quality="preview", until="discover", **options)


def test_a_neighbour_that_only_touches_is_cut_off_but_a_head_is_not(rng):
    def ball(centre):
        return centre + 0.3 * trimesh.unitize(rng.normal(size=(5000, 3)))

    for second, expected in (
        ((0.61, 0, 0.3), np.arange(10_000) < 5000),
        ((0, 0, 0.91), np.ones(10_000, bool)),
    ):
        points = np.vstack([ball((0, 0, 0.3)), ball(second)])
        picked = np.arange(10_000) == points[:5000, 0].argmin()
        assert (
            np.mean(
                without_neighbours(points, np.ones((10_000, 4)), picked, points[:, 2], 0.015)
                == expected
            )
            > 0.97
        )
