"""The point Transformer against plain attention, and its training on made-up scans."""

import json

import numpy as np
import pytest
import torch

import orbitwin
from orbitwin.apps.synthetic import film
from orbitwin.apps.train import pseudo_labels
from orbitwin.discovery import transformer
from orbitwin.discovery.discover import Discovery
from orbitwin.geometry.box import Box
from orbitwin.runtime import store
from orbitwin.vision.fusion import Cloud
from orbitwin.vision.stereo import DepthView

CAMERAS = film.walk_round(8, (16, 12))
BOX = Box(np.array([-0.3, -0.3, 0]), np.array([0.3, 0.3, 0.8]))


def test_linear_attention_in_chunks_is_the_quadratic_formula():
    torch.manual_seed(0)
    block, tokens = transformer.PointTransformer().blocks[0], torch.randn(50, transformer.WIDTH)
    normed = block.norm(tokens)
    queries, keys, values = (
        own.view(50, 6, 16).transpose(0, 1)
        for own in (block.query(normed), *block.key_value(normed).chunk(2, 1))
    )
    weights = (torch.nn.functional.elu(queries) + 1) @ (torch.nn.functional.elu(keys) + 1).mT
    expected = tokens + block.mix(
        (weights / weights.sum(2, True) @ values).transpose(0, 1).flatten(1)
    )
    torch.testing.assert_close(
        torch.cat(block(list(tokens.split(17)))), expected + block.mlp(expected)
    )


def made_up(rng):
    """The object's keys differ from the rest by a direction that all scenes share."""
    points = np.vstack(
        [rng.uniform(BOX.low, BOX.high, (150, 3)), rng.uniform((-1, -1, 0), (1, 1, 0.01), (450, 3))]
    )
    keys = rng.normal(size=(600, 384)) + (np.arange(600) < 150)[:, None] * np.sin(np.arange(384))
    views = {k: DepthView(camera, *np.zeros((3, 1, 1))) for k, camera in enumerate(CAMERAS)}
    cloud = Cloud(points, keys.astype(np.float16), np.ones(384, np.float32), 0.01, views)
    return cloud, Discovery(np.eye(4), BOX, True, points[:150], points[150:], 0.01, np.eye(3)[2])


def test_pseudo_labels_leave_out_what_lies_near_the_box(rng):
    cloud, found = made_up(rng)
    labels, near = pseudo_labels(cloud.points, found), np.abs(cloud.points[150:, :2]).max(1) < 0.4
    assert (labels[:150] == 1).all()
    np.testing.assert_array_equal(labels[150:], np.where(near, np.nan, 0))


def test_training_learns_from_the_cuts_scans_alone(tmp_path, command):
    rng, weights = np.random.default_rng(0), tmp_path / "weights.safetensors"
    for k, segmenter in enumerate(["ncut"] * 5 + ["transformer", "user"]):
        for name, value in zip(("cloud", "discover"), made_up(rng), strict=True):
            store.save(tmp_path / f"scans/{k}/stages/{name}.npz", value)
        (tmp_path / f"scans/{k}/report.json").write_text(
            json.dumps({"status": "done", "segmenter": segmenter})
        )

    result = orbitwin.train_segmenter(tmp_path / "scans", weights, epochs=6)

    assert (sorted(result.trained_on + result.validated_on), len(result.validated_on)) == (
        list("01234"),
        1,
    )
    cloud = made_up(rng)[0]
    found = transformer.PointTransformer.load(weights).salient(
        cloud.points, cloud.features, cloud.summary, CAMERAS
    )
    assert np.mean(found == (np.arange(600) < 150)) > 0.95
    assert 0.9e6 < weights.stat().st_size < 1.2e6
    assert command("train-segmenter", tmp_path / "scans", "-o", weights)[0] == 2
    with pytest.raises(orbitwin.InputError, match="does not hold"):
        transformer.PointTransformer.load(tmp_path / "scans/0/report.json")
