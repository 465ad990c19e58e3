"""The user's word on which object to scan: points, masks, or the photos' alpha channels."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
from PIL import ImageOps

from orbitwin.capture.companions import strip_kind
from orbitwin.capture.files import photo_paths
from orbitwin.capture.names import PhotoNames
from orbitwin.capture.photos import opened
from orbitwin.capture.source import Frame, Source, fitted_size
from orbitwin.errors import InputError

_MASK_SIDE = 640


@dataclass(frozen=True)
class Point:
    source_index: int
    x: float  # pixels of the upright frame, at its own size
    y: float

    def place_in(self, frame: Frame) -> np.ndarray:
        """As shares of the frame's width and height."""
        if not (self.x < frame.size[0] and self.y < frame.size[1]):
            raise InputError(
                f"The point {self.x:g},{self.y:g} lies outside frame {self.source_index}, which is "
                f"{frame.size[0]}x{frame.size[1]} when upright. Count pixels from its top left."
            )
        return np.array([self.x, self.y]) / frame.size


@dataclass(frozen=True)
class Hints:
    points: list[Point] = field(default_factory=list)
    masks: dict[int, Path] = field(default_factory=dict)  # by source index

    @property
    def key(self) -> str:
        digests = [
            (k, hashlib.sha256(path.read_bytes()).hexdigest()) for k, path in self.masks.items()
        ]
        return repr((self.points, digests))

    def mask_of(self, frame: Frame, source: Source) -> np.ndarray | None:
        """Small, and upright."""
        path = self.masks.get(frame.source_index)
        if path is None and frame.has_alpha:
            path = source.photos[frame.source_index].path
        if path is None:
            return None
        size = fitted_size(*frame.size, _MASK_SIDE)
        return (
            cv2.resize(
                read_mask(path, frame.size) * np.uint8(255), size, interpolation=cv2.INTER_AREA
            )
            > 127
        )


def read_hints(points: Sequence[str], masks: Path | None, source: Source) -> Hints:
    return Hints([_point(text, source) for text in points], _masks(masks, source) if masks else {})


def _point(text: str, source: Source) -> Point:
    parts = re.fullmatch(r"(.+):\s*(\d+\.?\d*)\s*,\s*(\d+\.?\d*)\s*", text)
    if not parts:
        raise InputError(f"--point {text} is not of the form FRAME:X,Y, such as 0:640,360.")
    index = int(parts[1]) if parts[1].strip().isdecimal() else None
    if index is None:
        index = PhotoNames.of(source).index_of(PurePosixPath(parts[1]), "--point")
    if index is None or index >= source.expected_count:
        raise InputError(
            f"--point {text} names no frame of the input. Give a number from 0 to "
            f"{source.expected_count - 1}, or a photo's name."
        )
    return Point(index, float(parts[2]), float(parts[3]))


def _masks(folder: Path, source: Source) -> dict[int, Path]:
    paths, found = photo_paths(folder), dict[int, Path]()
    photos = {photo.path.resolve() for photo in source.photos.values()}
    paths = [path for path in paths if (folder / path).resolve() not in photos] or paths
    if not paths:
        raise InputError(
            f"{folder} holds no masks. Give a folder of PNG files, white on the object."
        )
    names = PhotoNames.of(source)
    own = {} if source.has_clips else _own_masks(folder, names)
    if own:  # some may be left over from a photo or a camera that the user has removed
        paths = [
            p for p in paths if own.get(p.stem) is not None or not re.fullmatch(r"\d{6}", p.stem)
        ]

    def index_of(path: Path) -> int | None:
        index = own[path.stem] if path.stem in own else names.index_of(path, str(folder))
        if index is None:
            return names.index_of(path.with_stem(strip_kind(path.stem) or path.stem), str(folder))
        return index

    indices = list(map(index_of, paths))
    if all(index is None for index in indices):  # then by number, as a scan names its own
        numbers = [path.name.partition(".")[0] for path in paths]
        is_number = re.compile(r"\d{6}" if source.photos else r"\d+").fullmatch
        indices = [int(number) if is_number(number) else None for number in numbers]
    for path, index in zip(paths, indices, strict=True):
        if index is None or index >= source.expected_count:
            raise InputError(
                f"The mask {folder / path} matches no frame. Name each mask after its photo, or by "
                f"its frame's number, from 000000.png to {source.expected_count - 1:06}.png."
            )
        if found.setdefault(index, folder / path) != folder / path:
            raise InputError(
                f"{found[index]} and {folder / path} are masks of one frame. Remove one."
            )
    return found


def _own_masks(folder: Path, names: PhotoNames) -> dict[str, int | None]:
    """If a scan wrote these masks, the photo that each number stands for. The photos' own names
    may be other numbers."""
    try:
        entries = json.loads((folder.absolute().parent / "transforms.json").read_bytes())["frames"]
        stems = [f"{entry['source_index']:06}" for entry in entries]
        photos = [entry.get("source_name", "") for entry in entries]
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    indices = names.match_either(photos, stems, str(folder))
    return dict(zip(stems, indices, strict=True)) if set(indices) - {None} else {}


def read_mask(path: Path, frame_size: tuple[int, int]) -> np.ndarray:
    try:
        with opened(path) as stored:
            picture = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"The mask {path} is damaged. Save it again.") from error
    if abs(picture.width * frame_size[1] / (picture.height * frame_size[0]) - 1) > 0.02:
        raise InputError(
            f"The mask {path} is {picture.width}x{picture.height}, but its frame is "
            f"{frame_size[0]}x{frame_size[1]} when upright. Give it the frame's shape."
        )
    values = np.asarray(picture if picture.mode[0] in "IF" else picture.convert("RGBA"), np.float32)
    if values.ndim == 3:
        values = values[..., 3] if values[..., 3].min() < 128 else values[..., :3].max(2)
    return values > values.max() / 2  # of 255, or of 1 in a map of labels
