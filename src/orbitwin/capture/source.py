"""The input as one run of frames, through all its clips and photos."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path, PurePath
from typing import Any, Protocol

import numpy as np

from orbitwin.capture.files import fingerprint

MAX_PIXELS = 120_000_000


@dataclass(frozen=True)
class Frame:
    """Where a picture came from."""

    source_index: int
    time: float = float("nan")  # seconds; it runs on through the clips
    source_name: str = ""  # of a photo
    lens: str = ""  # frames share intrinsics where this and their size are equal; one for each clip
    focal_ratio: float = 0.0  # focal length over the picture's diagonal; 0 if unknown
    width: int = 0  # of the upright picture as it came, in square pixels
    height: int = 0
    orientation: int = 1  # its EXIF tag
    has_alpha: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def continues(self, earlier: "Frame") -> bool:
        """Whether one clip holds both, so that tracks and smooth motion may join them."""
        is_alike = (self.lens, self.size) == (earlier.lens, earlier.size)
        return is_alike and not (self.source_name or earlier.source_name)

    @property
    def image_path(self) -> str:
        return f"images/{self.source_index:06}.jpg"

    @property
    def mask_path(self) -> str:
        return f"masks/{self.source_index:06}.png"


# Gives upright sRGB [H, W, 3] whose longer side is at most the argument.
PictureReader = Callable[[int], np.ndarray]


class Shot(Protocol):
    """A clip or a photo."""

    path: Path
    name: PurePath  # within the input
    is_clip: bool
    count: int  # frames
    seconds: float

    def frames(self, wanted: Collection[int]) -> Iterator[tuple[Frame, PictureReader]]:
        """Those that are `wanted`, in order. Its indices and times start from 0."""


class Source:
    def __init__(self, shots: Sequence[Shot], paths: Sequence[Path], notes: list[str]) -> None:
        self.shots = shots
        self.paths = paths  # as the user gave them
        self.notes = notes  # on what was left out
        *self.starts, self.expected_count = accumulate((s.count for s in shots), initial=0)
        *self._times, _ = accumulate((shot.seconds for shot in shots), initial=0.0)
        self.photos = {k: s for k, s in zip(self.starts, shots, strict=True) if not s.is_clip}
        self.has_clips = len(self.photos) < len(shots)

    @property
    def name(self) -> str:
        more = len(self.paths) - 1
        return self.paths[0].name + f" and {more} more" * bool(more)

    @property
    def clips(self) -> list[dict[str, Any]]:
        """Where each begins, for the report."""
        return [
            {"name": shot.name.as_posix(), "source_index": start, "time": time}
            for shot, start, time in zip(self.shots, self.starts, self._times, strict=True)
            if shot.is_clip
        ]

    def fingerprint(self) -> str:
        """The same wherever the input is moved."""
        parts = [(s.is_clip or s.name.as_posix(), fingerprint(s.path)) for s in self.shots]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def __iter__(self) -> Iterator[tuple[Frame, PictureReader]]:
        return self.frames(range(self.expected_count))

    def frames(self, wanted: Collection[int]) -> Iterator[tuple[Frame, PictureReader]]:
        """Those with the `wanted` source indices, in order. The fewer, the less is decoded."""
        for shot, start, time in zip(self.shots, self.starts, self._times, strict=True):
            if not (own := {k for k in range(shot.count) if start + k in wanted}):
                continue
            for frame, read in shot.frames(own):
                index = start + frame.source_index
                lens = f"clip from {start}" if shot.is_clip else frame.lens
                when = time + frame.time if self.has_clips else float("nan")
                yield replace(frame, source_index=index, time=when, lens=lens), read


def number_shots(frames: Sequence[Frame]) -> np.ndarray:
    """[V]: counts up from 0 at each cut. Each photo is a shot of its own."""
    return np.cumsum([0, *(not after.continues(before) for before, after in pairwise(frames))])


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """By an EXIF orientation, from 1 to 8."""
    across, down = [(1, 1), (-1, 1), (-1, -1), (1, -1)][(orientation - 1) % 4]
    return np.ascontiguousarray(
        (pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::down, ::across]
    )


def fitted_size(width: float, height: float, longest: int) -> tuple[int, int]:
    scale = min(1, longest / max(width, height))
    return max(round(width * scale), 1), max(round(height * scale), 1)
