"""What videos and photo folders have in common."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

MAX_PIXELS = 120_000_000


@dataclass(frozen=True)
class Frame:
    """Where a picture came from."""

    source_index: int
    time: float = float("nan")  # seconds, in a video
    source_name: str = ""  # relative path, in a photo folder
    lens: str = ""  # frames share intrinsics where this and their size are equal
    focal_ratio: float = 0.0  # focal length over the picture's diagonal; 0 if unknown
    width: int = 0  # of the upright picture as it came, in square pixels
    height: int = 0
    orientation: int = 1  # its EXIF tag
    has_alpha: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def image_path(self) -> str:
        return f"images/{self.source_index:06}.jpg"

    @property
    def mask_path(self) -> str:
        return f"masks/{self.source_index:06}.png"


# Gives upright sRGB [H, W, 3] whose longer side is at most the argument.
PictureReader = Callable[[int], np.ndarray]


class Source(Protocol):
    expected_count: int

    def __iter__(self) -> Iterator[tuple[Frame, PictureReader]]:
        """Frames in order. A reader is good only until the next frame is taken."""


def fitted_size(width: float, height: float, longest: int) -> tuple[int, int]:
    scale = min(1, longest / max(width, height))
    return max(round(width * scale), 1), max(round(height * scale), 1)
