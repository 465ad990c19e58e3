"""DINOv2's view of a picture: the last block's keys, and its output."""

import os
from typing import Any

import cv2
import numpy as np
import torch
import transformers

from orbitwin.errors import InputError
from orbitwin.vision.features import Patches

_MODEL = "facebook/dinov2-small"
_PATCH = 14
_PATCHES = 32 * 24
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Dino:
    def __init__(self, device: str) -> None:
        self._device = device
        quick_bfloat = self._device == "cpu" and torch.cpu._is_avx512_bf16_supported()
        self._type = torch.bfloat16 if quick_bfloat else torch.float32
        self._model = _load().to(self._device, self._type).eval()

    def describe(self, image: np.ndarray) -> Patches:
        scale = np.sqrt(_PATCHES / (image.shape[0] * image.shape[1]))
        rows, columns = (max(round(side * scale), 1) for side in image.shape[:2])
        small = cv2.resize(image, (columns * _PATCH, rows * _PATCH), interpolation=cv2.INTER_AREA)
        pixels = torch.from_numpy((small / 255 - _MEAN) / _DEVIATION).permute(2, 0, 1)[None]
        found: list[torch.Tensor] = []
        layer = self._model.encoder.layer[-1].attention.k_proj
        with torch.inference_mode(), layer.register_forward_hook(lambda *io: found.append(io[2])):
            found.append(self._model(pixels.to(self._device, self._type)).last_hidden_state)
        keys, tokens = (own[0].float().cpu().numpy() for own in found)
        return Patches(
            keys[1:].reshape(rows, columns, -1), tokens[1:].reshape(rows, columns, -1), keys[0]
        )


def _load() -> Any:
    name = os.environ.get("ORBITWIN_DINO", _MODEL)
    transformers.logging.disable_progress_bar()
    try:
        return transformers.Dinov2Model.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The DINOv2 model {name} could not be loaded. Go online once to fetch it (88 MB), "
            f"or set ORBITWIN_DINO to a folder that holds a copy of {_MODEL}."
        ) from error
