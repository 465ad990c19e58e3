"""SAM 2.1 on crops: a crop is encoded once, and can then be prompted many times."""

import functools
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from transformers import Sam2Model
from transformers.models.sam2.modeling_sam2 import do_pool

from orbitwin.vision.masks import SURE, Mask
from orbitwin.vision.networks import as_input, attend, load_network
from orbitwin.vision.weights import SAM

# Pixels. It was trained at 1,024, which takes five times as long. At 448 it loses plain parts.
_SIDE = 512


@dataclass(frozen=True)
class Encoded:
    network: Any
    embeddings: list[torch.Tensor]
    window: np.ndarray

    def prompt(
        self, inside: np.ndarray, outside: np.ndarray, box: np.ndarray | None = None
    ) -> list[tuple[Mask, float]]:
        def tensor(places: np.ndarray) -> torch.Tensor:
            pixels = _SIDE * (places - self.window[0]) / np.ptp(self.window, axis=0)
            return torch.tensor(pixels, dtype=torch.float32, device=self.network.device)[None]

        labels = [[[1] * len(inside) + [0] * len(outside)]]
        with torch.inference_mode():
            output = self.network(
                image_embeddings=self.embeddings,
                input_points=tensor(np.vstack([inside, outside]))[None],
                input_labels=torch.tensor(labels, device=self.network.device),
                input_boxes=None if box is None else tensor(box).reshape(1, 1, 4),
                multimask_output=box is None,
            )
        logits = output.pred_masks[0, 0].clamp(-SURE, SURE).half().cpu().numpy()
        scores = output.iou_scores[0, 0].tolist()
        return [(Mask(own, self.window), score) for own, score in zip(logits, scores, strict=True)]


class Sam:
    def __init__(self, device: str) -> None:
        self._network = load_network(Sam2Model, SAM, device, _shrink)
        encoder = self._network.vision_encoder
        for block in encoder.backbone.blocks:
            block.attn.forward = functools.partial(_attention, block.attn)
        # Every crop has the same size, and so the same positional encodings.
        encoder.backbone._get_pos_embed = functools.cache(encoder.backbone._get_pos_embed)
        positions = encoder.neck.position_encoding
        positions.forward = functools.cache(positions.forward)

    def encode(self, image: np.ndarray, window: np.ndarray) -> Encoded:
        """`window` [2, 2] has the crop's corners, as shares of the picture's size."""
        size = np.array(image.shape[1::-1])
        low = np.clip(np.floor(window[0] * size), 0, size - 8).astype(int)
        high = np.clip(np.ceil(window[1] * size), low + 8, size).astype(int)
        crop = image[low[1] : high[1], low[0] : high[0]]
        method = cv2.INTER_AREA if (high - low).min() > _SIDE else cv2.INTER_CUBIC
        pixels = as_input(cv2.resize(crop, (_SIDE, _SIDE), interpolation=method), self._network)
        with torch.inference_mode():
            embeddings = self._network.get_image_embeddings(pixels)
        return Encoded(self._network, embeddings, np.array([low, high]) / size)


def _shrink(config: Any) -> None:
    config.vision_config.backbone_feature_sizes = [[_SIDE // step] * 2 for step in (4, 8, 16)]
    config.prompt_encoder_config.image_size = _SIDE


def _attention(layer: Any, hidden_states: torch.Tensor, **_: Any) -> torch.Tensor:
    """Hiera's, on windows [B, H, W, C]. The library's own computes its weights twice."""
    query, key, value = layer.qkv(hidden_states).chunk(3, -1)
    query = do_pool(query, layer.query_stride)
    heads = (
        own.flatten(1, 2).unflatten(2, (layer.num_attention_heads, -1)).transpose(1, 2)
        for own in (query, key, value)
    )
    return layer.proj(attend(layer, *heads, scaling=layer.scale)[0].reshape(query.shape))
