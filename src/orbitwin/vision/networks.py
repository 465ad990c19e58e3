"""Loading a pretrained network, in the precision that the processor multiplies fastest."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn

from orbitwin.errors import InputError
from orbitwin.vision.weights import Weights

_MEAN, _DEVIATION = np.array([(0.485, 0.456, 0.406), (0.229, 0.224, 0.225)], np.float32)


def load_network(
    kind: Any, weights: Weights, device: str, configure: Callable[[Any], None] = lambda _: None
) -> Any:
    """`kind` is a model class of transformers. `configure` may change its configuration."""
    folder = weights.fetch()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)  # the pool gives each picture a thread, which scales far better
    refusal = InputError(
        f"The files in {folder} are damaged, or are not {weights.name}. Delete them, or set "
        f"{weights.variable} to a folder that holds a whole copy."
    )
    try:
        configure(config := kind.config_class.from_pretrained(folder))
        network, found = kind.from_pretrained(folder, config=config, output_loading_info=True)
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise refusal from error
    if found["missing_keys"]:  # transformers leaves them random
        raise refusal
    network.to(device, torch.float32).eval()
    if device == "cpu" and torch.cpu._is_avx512_bf16_supported():
        multiply_in_bfloat16(network)
    return network


def multiply_in_bfloat16(network: Any) -> None:
    """Normalisation and positional encodings keep float32, which costs little and is closer."""
    transformers.AttentionInterface.register("centred", attend)
    network.set_attn_implementation("centred")
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            layer.bfloat16().register_forward_pre_hook(lambda _, given: given[0].bfloat16())
    # The rest still lie in the mapped file, and would keep all of it in memory.
    rest = {name: t.clone() for name, t in network.state_dict().items() if t.dtype == torch.float32}
    network.load_state_dict(rest, strict=False, assign=True)


def attend(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, *__: Any, scaling: float, **___: Any
) -> tuple[Tensor, None]:
    """[B, heads, N, C] to [B, N, heads, C]. PyTorch's fused attention gains nothing from AVX-512's
    bfloat16, and these plain products take under half its time. Centring the keys leaves the
    softmax as it is, and keeps the logits small, where bfloat16 is fine enough."""
    logits = (scaling * query) @ (key - key.mean(2, keepdim=True)).mT
    return (logits.softmax(-1) @ value).transpose(1, 2), None


def as_input(image: np.ndarray, network: Any) -> Tensor:
    """[1, 3, H, W], with ImageNet's normalisation."""
    pixels = torch.from_numpy((image / np.float32(255) - _MEAN) / _DEVIATION)
    return pixels.permute(2, 0, 1)[None].to(network.device)
