"""The cameras of a COLMAP text model. COLMAP's own reader cuts names at a space, drops the last
image if no blank line follows it, and needs the points."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from orbitwin.errors import InputError
from orbitwin.geometry.transforms import compose


@dataclass(frozen=True)
class ColmapImage:
    name: str
    world_from_camera: np.ndarray
    model: str
    size: np.ndarray
    parameters: np.ndarray


def read_text_model(folder: Path) -> list[ColmapImage]:
    lenses, images, where = {}, [], ""
    try:
        for where, line in _lines(folder / "cameras.txt"):  # noqa: B007
            number, model, width, height, *parameters = line.split()
            lenses[int(number)] = (
                model,
                np.array([width, height], float),
                np.array(parameters, float),
            )
        for where, line in _lines(folder / "images.txt"):  # noqa: B007
            # By content, since the line of an image's points may be missing. They come in threes.
            if re.fullmatch(r"[-+.\deE\s]*", line) and len(line.split()) % 3 == 0:
                continue
            _, w, x, y, z, tx, ty, tz, lens, name = line.split(maxsplit=9)
            rotation = Rotation.from_quat(np.array([x, y, z, w], float)).as_matrix()
            pose = np.linalg.inv(compose(rotation, np.array([tx, ty, tz], float)))
            images.append(ColmapImage(name, pose, *lenses[int(lens)]))
    except (ValueError, KeyError) as error:
        cause = f"cameras.txt has no camera {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{where} cannot be read ({cause}). Export the model again.") from None
    return images


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Those with data, each after its place."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(map(str.strip, file), 1):
            if line and not line.startswith("#"):
                yield f"Line {number} of {path}", line
