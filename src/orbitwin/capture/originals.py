"""Key frames read again from the input, which may be larger than they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from orbitwin.capture.source import Frame, Source


@dataclass(frozen=True)
class Originals:
    source: Source
    frames: Sequence[Frame]

    def read(self, sides: dict[int, int]) -> Iterator[tuple[int, np.ndarray]]:
        """Some of the `frames`, by position, each with its longest side at most as given."""
        positions = {self.frames[position].source_index: position for position in sides}
        for frame, read in self.source.frames(positions):
            position = positions[frame.source_index]
            yield position, read(sides[position])
