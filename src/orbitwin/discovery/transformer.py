"""AutoRecon's point Transformer (supplement E): is each point of a cloud on the salient object?

Two pre-norm blocks with linear attention, so time and memory grow only as the number of points:

    out_i = phi(q_i)^T (sum_j phi(k_j) v_j^T) / phi(q_i)^T (sum_j phi(k_j)),   phi = elu + 1

A point's logit is the product of its token and the [CLS] token.
"""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from orbitwin.errors import InputError
from orbitwin.geometry import orbit
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import axes_around

KEYS, WIDTH, HEADS, LAYERS = 384, 96, 6, 2  # KEYS: the size of a DINOv2 key
LATTICE = 128  # steps across [-1, 1], the finest that the positional encoding resolves
_CHUNK = 4096  # points at a time, to stay in the processor's cache


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.mix = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.query, self.key_value = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 2 * WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.ReLU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.same_head: Tensor
        self.register_buffer(
            "same_head", torch.block_diag(*torch.ones(HEADS, WIDTH // HEADS, WIDTH // HEADS)), False
        )

    def forward(self, chunks: list[Tensor]) -> list[Tensor]:
        normed = [self.norm(chunk) for chunk in chunks]
        products = totals = chunks[0].new_zeros(1)
        for chunk in normed:
            keys, values = self.key_value(chunk).chunk(2, 1)
            keys = nn.functional.elu(keys) + 1
            products, totals = products + keys.T @ values, totals + keys.sum(0)
        # With zeros between the heads, all six are one product of matrices.
        table = torch.cat([products * self.same_head, totals[:, None] * self.same_head], 1)
        results = []
        for chunk, normal in zip(chunks, normed, strict=True):
            sums, weights = ((nn.functional.elu(self.query(normal)) + 1) @ table).chunk(2, 1)
            chunk = chunk + self.mix(sums / (weights + 1e-6))
            results.append(chunk + self.mlp(chunk))
        return results


class PointTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm = nn.Linear(KEYS, WIDTH), nn.LayerNorm(WIDTH)
        self.blocks = nn.ModuleList(_Block() for _ in range(LAYERS))

    def forward(self, places: Tensor, keys: Tensor, summary: Tensor) -> Tensor:
        """Logits [N], from places [N, 3] in [-1, 1], keys [N, 384] and the scene's [CLS] key."""
        middle = sum(chunk.float().sum(0) for chunk in keys.split(_CHUNK)) / len(keys)
        chunks = [self.embed(summary[None] - middle)]
        for place, key in zip(places.split(_CHUNK), keys.split(_CHUNK), strict=True):
            chunks.append(self.embed(key.float() - middle) + _sinusoids(place))
        for block in self.blocks:
            chunks = block(chunks)
        first, *rest = (self.norm(chunk) for chunk in chunks)
        return torch.cat([chunk @ first[0] for chunk in rest]) / WIDTH**0.5

    @staticmethod
    def load(path: Path | None) -> "PointTransformer":
        """With no `path`, the weights that orbitwin ships."""
        model, shipped = PointTransformer(), resources.files(__package__) / "segmenter.safetensors"
        try:
            model.load_state_dict(safetensors.torch.load((path or shipped).read_bytes()))
        except (safetensors.SafetensorError, RuntimeError) as error:
            raise InputError(
                f"{path} does not hold a segmenter's weights. Make them with "
                "`orbitwin train-segmenter`."
            ) from error
        return model.eval()

    def salient(
        self, points: np.ndarray, keys: np.ndarray, summary: np.ndarray, cameras: Sequence[Camera]
    ) -> np.ndarray:
        with torch.inference_mode():
            inputs = upright_places(points, cameras), keys, summary.astype(np.float32)
            device = self.embed.weight.device
            return self(*(torch.from_numpy(array).to(device) for array in inputs)).cpu().numpy() > 0


def upright_places(points: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
    """Z up, with 0 where the cameras look and 1 as far as they stand from there."""
    gaze = orbit.gaze_point(cameras)
    places = (points - gaze) @ axes_around(orbit.gravity_up(cameras))
    return (places / orbit.distance_to(cameras, gaze)).astype(np.float32)


def _sinusoids(places: Tensor) -> Tensor:
    rates = LATTICE ** -torch.linspace(0, 1, WIDTH // 6).to(places)  # radians a lattice step
    angles = (places[..., None] * (LATTICE / 2 * rates)).flatten(1)
    return torch.cat([angles.sin(), angles.cos()], 1)
