"""A coarse shape for each part: a union of convex primitives.

A primitive has a centre c, three half axes A and a roundness r, which makes it a box at 0 and an
ellipsoid at 1. Along a direction n it reaches to  c.n + (1 - r) |A n|_1 + r |A n|_2.
"""

from dataclasses import dataclass

import numpy as np

from orbitwin.geometry.points import farthest_points
from orbitwin.geometry.transforms import unit

SHAPE = 13  # numbers in a primitive


@dataclass(frozen=True)
class Primitives:
    vectors: np.ndarray  # [N, 4, 3]: the centre and the half axes, in the part's frame
    roundness: np.ndarray  # [N]
    parts: np.ndarray  # [N]

    @staticmethod
    def around(points: np.ndarray, count: int, thinnest: float, part: int = 0) -> "Primitives":
        """For `count` clusters of points that fill a shape, by k-means."""
        centres, vectors = points[farthest_points(points, count)], []
        for _ in range(8):
            labels = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
            centres = np.array([points[labels == k].mean(0) for k in np.unique(labels)])
        for label, centre in zip(np.unique(labels), centres, strict=True):
            offsets = points[labels == label] - centre
            variances, axes = np.linalg.eigh(offsets.T @ offsets / len(offsets))
            vectors.append([centre, *(axes * np.sqrt(3 * variances + thinnest**2)).T])
        return Primitives(
            np.array(vectors), np.full(len(vectors), 0.3), np.full(len(vectors), part)
        )

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, chosen: np.ndarray) -> "Primitives":
        return Primitives(self.vectors[chosen], self.roundness[chosen], self.parts[chosen])

    def __add__(self, other: "Primitives") -> "Primitives":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Primitives(*map(np.concatenate, pairs))

    def stepped(self, step: np.ndarray) -> "Primitives":
        """`step` is [N, SHAPE]."""
        vectors = self.vectors + step[:, :12].reshape(-1, 4, 3)
        return Primitives(vectors, np.clip(self.roundness + step[:, 12], 0, 1), self.parts)

    def placed(self, frame_from_parts: np.ndarray) -> np.ndarray:
        """[V, N, 4, 3]: the vectors, moved by poses [P, V, 4, 4]."""
        poses = frame_from_parts[self.parts].swapaxes(0, 1)
        vectors = self.vectors @ poses[..., :3, :3].swapaxes(2, 3)
        vectors[:, :, 0] += poses[..., :3, 3]
        return np.ascontiguousarray(vectors)

    def halved(self, chosen: np.ndarray) -> "Primitives":
        """With the `chosen` cut across their longest axes, into two that overlap a little."""
        first, second = self[chosen], self[chosen]
        for one, other in zip(first.vectors, second.vectors, strict=True):
            longest = 1 + np.linalg.norm(one[1:], axis=1).argmax()
            one[0], other[0] = one[0] + 0.45 * one[longest], one[0] - 0.45 * one[longest]
            one[longest] = other[longest] = 0.55 * one[longest]
        return self[np.delete(np.arange(len(self)), chosen)] + first + second

    def points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """[N, count, 3], on the surfaces."""
        sphere, roundness = unit(rng.normal(size=(count, 3))), self.roundness[:, None, None]
        weights = sphere * (roundness + (1 - roundness) / np.abs(sphere).max(1, keepdims=True))
        return self.vectors[:, :1] + weights @ self.vectors[:, 1:]
