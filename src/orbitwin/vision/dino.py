"""DINOv2's view of a picture: the last block's keys, and its output."""

import cv2
import numpy as np
import torch
from transformers import Dinov2Model

from orbitwin.vision.features import Patches
from orbitwin.vision.networks import as_input, load_network
from orbitwin.vision.weights import DINO

_PATCH = 14  # pixels
_PATCHES = 32 * 24


class Dino:
    def __init__(self, device: str) -> None:
        self._network = load_network(Dinov2Model, DINO, device)

    def describe(self, image: np.ndarray) -> Patches:
        scale = np.sqrt(_PATCHES / (image.shape[0] * image.shape[1]))
        rows, columns = (max(round(side * scale), 1) for side in image.shape[:2])
        small = cv2.resize(image, (columns * _PATCH, rows * _PATCH), interpolation=cv2.INTER_AREA)
        with torch.inference_mode():
            output = self._network(as_input(small, self._network), output_hidden_states=True)
            last = self._network.encoder.layer[-1]
            found = last.attention.k_proj(last.norm1(output.hidden_states[-2]))
        keys, tokens = (own[0].float().cpu().numpy() for own in (found, output.last_hidden_state))
        return Patches(
            keys[1:].reshape(rows, columns, -1), tokens[1:].reshape(rows, columns, -1), keys[0]
        )
