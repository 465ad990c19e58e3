"""A frame's exposure and white balance, against the colours that a model expects."""

import numpy as np

DARK = 10.0  # grey levels, added before a logarithm: below it, differences are noise
_SAMPLES = 5000  # enough for a median to a fraction of a grey level
_INLIER = 1.5  # a factor from the median ratio; beyond it lie occluders and highlights


def exposure_gain(
    observed: np.ndarray, expected: np.ndarray, weights: np.ndarray, limit: float = 1.4
) -> np.ndarray:
    """[3]: the ratio of the weighted mean colours [..., 3], among the inliers of the median ratio.

    `weights` may be a mask. A gain beyond the factor `limit` is more likely a rough model's fault.
    """
    if not len(used := np.flatnonzero(weights)):
        return np.ones(3, np.float32)
    index = np.unravel_index(used[:: len(used) // _SAMPLES + 1], weights.shape)
    seen, model = (
        np.maximum(colours[index], 1e-3, dtype=float) for colours in (observed, expected)
    )
    ratios, shares = seen / model, weights[index][:, None] * model
    median = np.quantile(ratios, 0.5, 0, method="inverted_cdf", weights=shares)
    is_inlier = (np.abs(np.log(ratios / median)) < np.log(_INLIER)).all(1, keepdims=True)
    gain = np.average(ratios, 0, shares * is_inlier) if is_inlier.any() else median
    return np.clip(gain, 1 / limit, limit).astype(np.float32)
