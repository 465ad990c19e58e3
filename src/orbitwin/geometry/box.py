"""Axis-aligned boxes."""

from dataclasses import dataclass
from itertools import product

import numpy as np


@dataclass(frozen=True)
class Box:
    low: np.ndarray  # [3]
    high: np.ndarray  # [3]

    @staticmethod
    def around(points: np.ndarray) -> "Box":
        return Box(points.min(0).astype(float), points.max(0).astype(float))

    @property
    def size(self) -> np.ndarray:
        return self.high - self.low

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2

    @property
    def diagonal(self) -> float:
        return float(np.linalg.norm(self.size))

    @property
    def corners(self) -> np.ndarray:
        return np.array(list(product(*zip(self.low, self.high, strict=True))))

    def grown(self, margin: float) -> "Box":
        return Box(self.low - margin, self.high + margin)

    def contains(self, points: np.ndarray) -> np.ndarray:
        return np.all((points >= self.low) & (points <= self.high), axis=-1)
