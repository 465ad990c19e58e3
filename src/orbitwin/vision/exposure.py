"""A frame's exposure and white balance, against the colours that a model expects."""

import numpy as np

_SAMPLES = 5000  # enough for a median to a fraction of a grey level


def exposure_gain(
    observed: np.ndarray, expected: np.ndarray, weights: np.ndarray, limit: float = 1.4
) -> np.ndarray:
    """[3]: the g with the least sum of weights * |observed - g * expected|, for colours [..., 3].

    That is a weighted median of ratios, which occluders and highlights hardly move. `weights` may
    be a mask. A gain beyond the factor `limit` is more likely the fault of a rough model.
    """
    if not len(used := np.flatnonzero(weights)):
        return np.ones(3, np.float32)
    index = np.unravel_index(used[:: len(used) // _SAMPLES + 1], weights.shape)
    seen, model = (
        np.maximum(colours[index], 1e-3, dtype=float) for colours in (observed, expected)
    )
    shares = weights[index][:, None] * model
    gain = np.quantile(seen / model, 0.5, 0, method="inverted_cdf", weights=shares)
    return np.clip(gain, 1 / limit, limit).astype(np.float32)
