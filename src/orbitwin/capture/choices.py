"""choices.json: the user's corrections, in a form that outlives the scan that they were made on.

A click is a place in a source frame. Up, the crop box and the length are in that scan's object
frame, and come with a few of its cameras: the same frames' cameras in any other scan of the input
give the similarity between the two.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from orbitwin.errors import InputError
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import compose, transform_points, unit
from orbitwin.runtime import store

NAME = "choices.json"
_FORMAT = 1
_LEAST_ANCHORS = 3
_MOST_MISFIT = 0.1  # of the anchors' spread; two solves of one input differ by about 0.01


@dataclass(frozen=True)
class Click:
    source_index: int
    place: tuple[float, float]  # shares of the upright frame's width and height
    is_object: bool


@dataclass(frozen=True)
class Crop:
    frame_from_box: np.ndarray  # [4, 4], a similarity
    box: Box


@dataclass(frozen=True)
class Length:
    ends: np.ndarray  # [2, 3]
    metres: float

    @property
    def metres_per_unit(self) -> float:
        return self.metres / float(np.linalg.norm(self.ends[1] - self.ends[0]))


@dataclass(frozen=True)
class Choices:
    clicks: tuple[Click, ...] = ()
    up: np.ndarray | None = None  # [3]
    crop: Crop | None = None
    length: Length | None = None
    anchors: dict[int, np.ndarray] = field(default_factory=dict)  # camera poses, by source index

    @property
    def is_spatial(self) -> bool:
        return not (self.up is None and self.crop is None and self.length is None)

    @property
    def source_indices(self) -> frozenset[int]:
        """The frames that must be key frames."""
        return frozenset({*self.anchors, *(click.source_index for click in self.clicks)})

    def in_frame_of(self, cameras: Mapping[int, Camera]) -> "Choices":
        """The same choices in the frame of other cameras, which are given by source index."""
        if not self.is_spatial:
            return self
        move, crop, length = self._similarity_to(cameras), self.crop, self.length
        return Choices(
            self.clicks,
            None if self.up is None else unit(move[:3, :3] @ self.up),
            crop and Crop(move @ crop.frame_from_box, crop.box),
            length and Length(transform_points(move, length.ends), length.metres),
            {k: cameras[k].world_from_camera for k in self.anchors if k in cameras},
        )

    def _similarity_to(self, cameras: Mapping[int, Camera]) -> np.ndarray:
        pairs = [
            (pose, cameras[k].world_from_camera) for k, pose in self.anchors.items() if k in cameras
        ]
        if len(pairs) >= _LEAST_ANCHORS:
            old, new = np.swapaxes(pairs, 0, 1)
            # By the cameras' axes, since their positions may lie on a line.
            turn = Rotation.from_matrix(new[:, :3, :3] @ old[:, :3, :3].mT).mean().as_matrix()
            turned, target = old[:, :3, 3] @ turn.T, new[:, :3, 3]
            scale = np.sqrt(target.var(0).sum() / max(turned.var(0).sum(), 1e-30))
            shifts = target - scale * turned
            if shifts.var(0).sum() < _MOST_MISFIT**2 * target.var(0).sum():
                return compose(scale * turn, shifts.mean(0))
        raise InputError(
            "The cameras in the choices are not those of this input. Choose up, the crop box and "
            "the length again in `orbitwin view`."
        )


def write_choices(choices: Choices, path: Path) -> None:
    document: dict[str, Any] = {
        "format": _FORMAT,
        "clicks": [
            {"source_index": click.source_index, "at": click.place, "object": click.is_object}
            for click in choices.clicks
        ],
    }
    if choices.up is not None:
        document["up"] = choices.up
    if crop := choices.crop:
        document["crop"] = {"object_from_box": crop.frame_from_box, **vars(crop.box)}
    if choices.length:
        document["length"] = vars(choices.length)
    if choices.is_spatial:
        document["cameras"] = choices.anchors
    store.write_text(path, json.dumps(document, indent=1, default=np.ndarray.tolist))


def read_choices(path: Path, source_count: float = np.inf) -> Choices:
    """`source_count` is the number of frames of the input that they are meant for."""
    try:
        choices = _parse(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"The choices in {path} cannot be read: {cause}. Give the {NAME} that `orbitwin view` "
            "wrote."
        ) from None
    if wrong := [index for index in choices.source_indices if not 0 <= index < source_count]:
        raise InputError(
            f"{path} names frame {max(wrong)}, which this input lacks. Give the input that the "
            "choices were made for."
        )
    return choices


def _parse(document: Any) -> Choices:
    if unknown := document.keys() - {"format", "clicks", "up", "crop", "length", "cameras"}:
        raise ValueError(f"'{min(unknown)}' is no choice")
    if document["format"] != _FORMAT:
        raise ValueError(f"its format is not {_FORMAT}")
    up, crop, length = map(document.get, ("up", "crop", "length"))
    choices = Choices(
        tuple(map(_parse_click, document.get("clicks", ()))),
        None if up is None else _numbers(up, 3),
        None if crop is None else _parse_crop(crop),
        None if length is None else Length(_numbers(length["ends"], 2, 3), float(length["metres"])),
        {int(k): _pose(pose) for k, pose in document.get("cameras", {}).items()},
    )
    if choices.up is not None and not choices.up.any():
        raise ValueError("up is no direction")
    if (given := choices.length) and not (
        0 < given.metres < np.inf and np.ptp(given.ends, 0).any()
    ):
        raise ValueError("the length needs two ends, and metres above 0")
    if choices.is_spatial and len(choices.anchors) < _LEAST_ANCHORS:
        raise ValueError(f"up, a crop box or a length needs {_LEAST_ANCHORS} cameras")
    return choices


def _parse_click(entry: Any) -> Click:
    x, y = _numbers(entry["at"], 2).tolist()
    if not (0 <= x <= 1 and 0 <= y <= 1 and isinstance(entry["object"], bool)):
        raise ValueError("a click needs 'at' from 0 to 1, and 'object' as true or false")
    return Click(int(entry["source_index"]), (x, y), entry["object"])


def _parse_crop(entry: Any) -> Crop:
    box = Box(_numbers(entry["low"], 3), _numbers(entry["high"], 3))
    if box.size.min() <= 0:
        raise ValueError("the crop box is empty")
    return Crop(_pose(entry["object_from_box"]), box)


def _pose(values: Any) -> np.ndarray:
    if np.linalg.det((pose := _numbers(values, 4, 4))[:3, :3]) <= 0:
        raise ValueError("a transform is flat or mirrored")
    return pose


def _numbers(values: Any, *shape: int) -> np.ndarray:
    numbers = np.array(values, float)
    if numbers.shape != shape or not np.isfinite(numbers).all():
        raise ValueError(f"{str(values)[:40]} is not {'x'.join(map(str, shape))} numbers")
    return numbers
