"""From HLG or PQ video (BT.2100) to sRGB, with diffuse white at 203 nits as BT.2408 puts it."""

import numpy as np

PQ, HLG = 16, 18  # transfer characteristics, as H.273 numbers them

_WHITE_NITS = 203
_KNEE = 0.8  # brighter light is eased towards white rather than clipped
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_BT709_FROM_BT2020 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def srgb_from_hdr(signal: np.ndarray, transfer: int) -> np.ndarray:
    """8-bit sRGB from BT.2020 R'G'B' in [0, 1]."""
    nits = _pq_nits(signal) if transfer == PQ else _hlg_nits(signal)
    light = np.maximum(nits @ _BT709_FROM_BT2020.T / _WHITE_NITS, 0)
    light = np.minimum(light, _KNEE) + (1 - _KNEE) * np.tanh(
        np.maximum(light - _KNEE, 0) / (1 - _KNEE)
    )
    encoded = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
    return np.round(255 * encoded).astype(np.uint8)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray) -> np.ndarray:
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, upper)
    return 1000 * scene * (scene @ _BT2020_LUMINANCE)[..., None] ** 0.2
