"""The pretrained networks: where their weights come from, and what bfloat16 costs them."""

import json
import socket

import huggingface_hub as hub
import numpy as np
import pytest
import safetensors.numpy
import torch
from skimage import data
from transformers.models.sam2.modeling_sam2 import Sam2MultiScaleAttention

import orbitwin
from orbitwin.vision import dino, networks, sam
from orbitwin.vision.weights import DINO, SAM


def test_cached_weights_load_with_no_network_call(monkeypatch):
    for weights in DINO, SAM:
        weights.fetch()
    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: asked.append(address) or [])
    hub.close_session()  # an open connection would need no look-up
    dino.Dino("cpu"), sam.Sam("cpu")
    assert not asked


def test_a_missing_model_is_reported_before_the_cameras_are_solved(clip, tmp_path, monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.delenv("ORBITWIN_DINO", raising=False)
    with pytest.raises(orbitwin.InputError, match=r"facebook/dinov2-small.*ORBITWIN_DINO"):
        orbitwin.scan(clip, tmp_path / "out")
    assert [path.stem for path in (tmp_path / "out/stages").glob("*.npz")] == ["frames"]


def test_a_folder_with_no_weights_or_the_wrong_ones_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITWIN_DINO", str(tmp_path))
    config = {"model_type": "dinov2", "hidden_size": 12, "num_hidden_layers": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(orbitwin.InputError, match=r"has no model\.safetensors"):
        DINO.fetch()
    for content in b"cut short", safetensors.numpy.save({"other": np.zeros(1, np.float32)}):
        (tmp_path / "model.safetensors").write_bytes(content)
        with pytest.raises(orbitwin.InputError, match="damaged, or are not"):
            dino.Dino("cpu")


def test_our_attention_gives_the_embeddings_of_the_librarys(monkeypatch):
    def embed():
        return sam.Sam("cpu").encode(data.astronaut(), np.array([[0, 0], [1, 1]])).embeddings

    monkeypatch.setattr(networks, "multiply_in_bfloat16", lambda _: None)
    ours = embed()
    monkeypatch.setattr(sam, "_attention", Sam2MultiScaleAttention.forward)
    for own, true in zip(ours, embed(), strict=True):
        assert (own - true).norm() < 1e-4 * true.norm()


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="bfloat16 is not used here")
def test_bfloat16_gives_the_features_and_masks_of_float32(monkeypatch):
    def look():
        image, point = data.astronaut(), np.array([[0.44, 0.22]])
        masks = sam.Sam("cpu").encode(image, np.array([[0, 0], [1, 1]])).prompt(point, point[:0])
        return dino.Dino("cpu").describe(image).tokens, np.array([m.logits for m, _ in masks])

    tokens, logits = look()
    monkeypatch.setattr(networks, "multiply_in_bfloat16", lambda _: None)
    true_tokens, true_logits = look()
    assert 0 < np.linalg.norm(tokens - true_tokens) < 0.03 * np.linalg.norm(true_tokens)
    # One of the three readings is speckled, with many pixels that could go either way.
    assert np.abs(true_logits[(logits > 0) != (true_logits > 0)]).max(initial=0) < 0.3
