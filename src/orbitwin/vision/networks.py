"""Loading a pretrained network, from the hub's cache or from a folder that the user names."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

from orbitwin.errors import InputError

_MEAN, _DEVIATION = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32)


def load_network(load: Callable[[str], Any], name: str, variable: str, device: str) -> Any:
    """The environment's `variable` may give a folder in place of the hub's model `name`."""
    source = os.environ.get(variable, name)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    try:
        network = load(source)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {source} could not be loaded. Go online once to fetch it, or set "
            f"{variable} to a folder that holds a copy of {name}."
        ) from error
    has_bfloat = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return network.to(device, torch.bfloat16 if has_bfloat else torch.float32).eval()


def as_input(image: np.ndarray, network: Any) -> torch.Tensor:
    """[1, 3, H, W], with ImageNet's normalisation."""
    pixels = torch.from_numpy((image / np.float32(255) - _MEAN) / _DEVIATION)
    return pixels.permute(2, 0, 1)[None].to(network.device, network.dtype)
