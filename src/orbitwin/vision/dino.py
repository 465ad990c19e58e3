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
        found: list[torch.Tensor] = []
        layer = self._network.encoder.layer[-1].attention.k_proj
        with torch.inference_mode(), layer.register_forward_hook(lambda *io: found.append(io[2])):
            found.append(self._network(as_input(small, self._network)).last_hidden_state)
        keys, tokens = (output[0].float().cpu().numpy() for output in found)
        return Patches(
            keys[1:].reshape(rows, columns, -1), tokens[1:].reshape(rows, columns, -1), keys[0]
        )
