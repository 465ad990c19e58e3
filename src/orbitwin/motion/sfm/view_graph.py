"""Which views share which features. It uses pycolmap, so only the child process imports it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pycolmap
from scipy.sparse import csgraph

from orbitwin.geometry.camera import Camera
from orbitwin.runtime.processes import report_step
from orbitwin.runtime.threads import in_parallel
from orbitwin.vision import sift
from orbitwin.vision.overlays import Matches, without_overlays

Pair = tuple[int, int]

MIN_MATCHES, _CHANCE = 15, 0.15  # so many, and this share, can fit an epipolar geometry by chance
_EPIPOLAR_PX = 3.0
_FIRST_FEATURES = 1500  # the best of each view; matching costs the square of this
_ENOUGH_MATCHES = 200  # more add little to a pair
_BEST_PAIRS = 4  # of each view, which are worth matching in full
_CELLS = 24  # along a picture's side
_IN_ORDER = 0.5  # of the weight of a photo's best pair, which that with the next one usually has
_ORDER_PRIOR = 5  # times their weight is added for views that follow each other
_SEQUENCE = 4  # key frames of a video that surely show the same side


@dataclass
class ViewGraph:
    cameras: list[Camera]  # first guesses, without a pose
    lenses: np.ndarray  # [V]: equal for views that share intrinsics
    keypoints: list[np.ndarray]  # for each view, [N, 2]
    is_sequence: bool
    seed: int
    inliers: Matches = field(default_factory=dict)  # of each pair's fundamental matrix
    matched_with: dict[Pair, int] = field(default_factory=dict)  # how many features

    def match(self, features: Sequence[sift.Features], pairs: set[Pair]) -> None:
        """All `pairs` by their best features, then the weak ones that matter by all."""
        self._match_best(features, pairs, _FIRST_FEATURES)
        ranks = np.argsort(np.argsort(-self._weights()))
        self._match_best(
            features,
            {
                (i, j)
                for i, j in pairs
                if (j == i + 1 or min(ranks[i, j], ranks[j, i]) < _BEST_PAIRS)
                and len(self.inliers.get((i, j), ())) < _ENOUGH_MATCHES
            },
            max(map(len, self.keypoints)),
        )

    def _match_best(
        self, features: Sequence[sift.Features], pairs: Iterable[Pair], count: int
    ) -> None:
        """By the first `count` features, unless that has been done."""
        new, matches = sorted(p for p in pairs if self.matched_with.get(p, 0) < count), {}
        found = in_parallel(lambda p: sift.match(*(features[k][:count] for k in p)), new)
        for pair, own in zip(new, found, strict=True):
            matches[pair], self.matched_with[pair] = own, count
            report_step("matching", len(new))
        places = [k / camera.size for k, camera in zip(self.keypoints, self.cameras, strict=True)]
        self.add(without_overlays(matches, places))

    def add(self, matches: Matches) -> None:
        options = pycolmap.RANSACOptions(
            max_error=_EPIPOLAR_PX, min_num_trials=30, max_num_trials=1000, random_seed=self.seed
        )

        def verify(pair: Pair) -> np.ndarray:
            fit = pycolmap.estimate_fundamental_matrix(*self.pixels(pair, matches[pair]), options)
            is_sound = fit and fit["num_inliers"] >= MIN_MATCHES + _CHANCE * len(matches[pair])
            return matches[pair][fit["inlier_mask"] if is_sound else []]

        pairs = [pair for pair in matches if len(matches[pair]) >= MIN_MATCHES]
        verified = zip(pairs, in_parallel(verify, pairs), strict=True)
        self.inliers |= {pair: kept for pair, kept in verified if len(kept)}

    def pixels(self, pair: Pair, matches: np.ndarray) -> list[np.ndarray]:
        return [self.keypoints[view][column] for view, column in zip(pair, matches.T, strict=True)]

    def hops(self) -> np.ndarray:
        """[V, V]: steps along the backbone."""
        edges = np.zeros((len(self.cameras),) * 2)
        for pair in self.backbone():
            edges[pair] = 1
        return csgraph.shortest_path(edges, directed=False)

    def backbone(self) -> list[Pair]:
        """The tree, and in a video all near neighbours. With no long cycle, it cannot fold."""
        tree, reach = self.tree(), _SEQUENCE if self.is_sequence else 0
        return [(i, j) for i, j in self.inliers if (i, j) in tree or j - i <= reach]

    def tree(self) -> set[Pair]:
        """The pairs that repeated print is least likely to have made: a maximum spanning tree."""
        weights = self._weights()
        following = np.diagonal(weights, 1)
        if self.is_sequence or np.median(following / (weights.max(1)[1:] + 1)) > _IN_ORDER:
            weights += _ORDER_PRIOR * np.diag(following, 1)
        tree = csgraph.minimum_spanning_tree(-weights).toarray()
        return {(i, j) for i, j in self.inliers if tree[i, j] or tree[j, i]}

    def _weights(self) -> np.ndarray:
        """[V, V]: how much of the pictures the inliers cover. A true pair shares the background
        too; twin labels share only the label, however many features it has."""
        weights = np.zeros((len(self.cameras),) * 2)
        for (i, j), matches in self.inliers.items():
            cells = min(
                len(np.unique(np.floor(_CELLS * pixels / self.cameras[view].size) @ [1, _CELLS]))
                for view, pixels in zip((i, j), self.pixels((i, j), matches), strict=True)
            )
            weights[i, j] = weights[j, i] = cells
        return weights
