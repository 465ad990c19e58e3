"""Pictures of which part is which, and of the surface that no frame shows."""

from dataclasses import replace

import cv2
import numpy as np

from orbitwin.geometry import raster
from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import look_at, unit
from orbitwin.io.renders import four_sides
from orbitwin.mesh.model import Model, part_name

_PAPER, _INK, _BASE = 244, (30, 30, 30), (225, 225, 225)
_STRIPE = 6  # pixels


def draw_part_maps(model: Model, view: int, side: int) -> list[np.ndarray]:
    """The model as posed in `view`: from the front and the back, above and then below."""
    mesh = model.in_view(view)
    box = Box.around(mesh.vertices)
    above = four_sides(box, side)[::2]
    eyes = [box.centre + (camera.position - box.centre) * (1, 1, -1.5) for camera in above]
    below = [replace(above[0], world_from_camera=look_at(eye, box.centre)) for eye in eyes]
    hues = np.linspace(20, 200, len(model.joints), endpoint=False) % 180
    tints = [
        cv2.cvtColor(np.array([[[h, 170, 255]]], np.uint8), cv2.COLOR_HSV2RGB)[0, 0] for h in hues
    ]
    colours, pictures = np.array([_BASE, *tints]), []
    for camera in *above, *below:
        drawn = raster.render(mesh.vertices, mesh.faces, camera)
        parts, pixels = (
            mesh.parts[mesh.faces[drawn.face[drawn.covered], 0]],
            np.argwhere(drawn.covered),
        )
        light = 0.45 + 0.55 * np.abs(unit(drawn.blend(mesh.faces, mesh.normals)) @ camera.forward)
        is_guessed = drawn.blend(mesh.faces, mesh.seen[:, None])[:, 0] < 0.5
        picture = np.full((side, side, 3), _PAPER, np.uint8)
        shades = colours[parts] * light[:, None]
        shades[is_guessed & (pixels.sum(1) // _STRIPE % 2 == 0)] = (200, 30, 30)
        picture[drawn.covered] = shades
        for part in np.unique(parts) if model.joints else []:
            _write_name(picture, pixels[parts == part], part_name(part))
        pictures.append(picture)
    return pictures


def _write_name(picture: np.ndarray, pixels: np.ndarray, name: str) -> None:
    """On the one of the part's `pixels` (row, column) that is nearest to their middle."""
    y, x = pixels[np.abs(pixels - np.median(pixels, 0)).sum(1).argmin()].tolist()
    (width, height), _ = cv2.getTextSize(name, cv2.FONT_HERSHEY_SIMPLEX, 0.7, 1)
    x -= width // 2
    cv2.rectangle(picture, (x - 4, y - height), (x + width + 4, y + 7), (255, 255, 255), -1)
    cv2.putText(picture, name, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.7, _INK, 1, cv2.LINE_AA)
