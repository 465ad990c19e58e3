"""From wide-gamut and HDR pictures (BT.2020, BT.2100) to sRGB.

Light is counted in diffuse whites, which BT.2408 puts at 203 nits. Reinhard's curve then brings the
peak down to white: L (1 + L / peak²) / (1 + L), of the largest channel so that hues stay. It leaves
shadows as they are, and does nothing at all where the peak is 1.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

PQ, HLG = 16, 18  # transfer characteristics, as H.273 numbers them; and likewise the primaries
_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_P3 = [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]]
_SRGB_FROM = {9: np.array(_BT2020), 11: np.array(_P3), 12: np.array(_P3)}
_BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])

_WHITE_NITS, _HLG_NITS = 203, 1000
_PEAK_QUANTILE = 0.999  # a lamp or a glint may clip, or it would dim all else
_LEVELS = 2**16


@dataclass(frozen=True)
class ColourSpace:
    """Its methods take R'G'B' [H, W, 3] in 16 bits."""

    primaries: int
    transfer: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    @property
    def is_srgb(self) -> bool:
        """Or as near as players take it to be."""
        return not self.is_hdr and self.primaries not in _SRGB_FROM

    def measure_peak(self, signal: np.ndarray) -> float:
        """In diffuse whites; 1 unless it is HDR."""
        if not self.is_hdr:
            return 1.0
        return max(float(np.quantile(_largest(self._light(signal)), _PEAK_QUANTILE)), 1.0)

    def convert(self, signal: np.ndarray, peak: float) -> np.ndarray:
        """To 8-bit sRGB."""
        light = self._light(signal)
        largest = _largest(light)
        gain = (_LEVELS - 1) * (1 + largest / peak**2) / (1 + largest)
        levels = cv2.multiply(light, cv2.merge([gain] * 3), dtype=cv2.CV_16U)  # which clips
        return _srgb_table().take(levels)

    def _light(self, signal: np.ndarray) -> np.ndarray:
        light = _linear_table(self.transfer).take(signal)
        if self.transfer == HLG:  # from the scene's light to the display's
            light *= (cv2.transform(light, _BT2020_LUMINANCE) ** 0.2)[..., None]
            light *= _HLG_NITS / _WHITE_NITS
        is_untagged_hdr = self.is_hdr and self.primaries == 2
        srgb_from_own = _SRGB_FROM.get(9 if is_untagged_hdr else self.primaries, np.eye(3))
        return cv2.transform(light, srgb_from_own)


def _largest(light: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2])


@cache
def _linear_table(transfer: int) -> np.ndarray:
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        light = 10_000 / _WHITE_NITS * ratio ** (1 / 0.1593017578125)
    elif transfer == HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, upper)
    else:
        light = np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)
    return light.astype(np.float32)


@cache
def _srgb_table() -> np.ndarray:
    light = np.linspace(0, 1, _LEVELS)
    encoded = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
    return np.round(255 * encoded).astype(np.uint8)
