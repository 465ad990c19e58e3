"""The key frames with their masks, one at a time, as a flat picture that can be clicked."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import viser
from PIL import Image

from orbitwin.apps.view.scene import Scene, quaternion
from orbitwin.capture.choices import Click
from orbitwin.geometry.transforms import look_at

_TOWARDS = np.array([0.0, -1, 0])  # the picture stands at the origin, and is 1 high
_GREEN, _RED, _WHITE = (40, 220, 110), (240, 50, 50), (255, 255, 255)
_DOT = 0.012  # a click's radius, as a share of the picture's longer side


class Pictures:
    def __init__(self, scene: Scene, server: viser.ViserServer) -> None:
        self._scene, self._server = scene, server
        self._node: Any = None
        self._size = np.ones(2)

    def show(self, clicks: Sequence[Click]) -> None:
        picture = self._draw(self._scene.key_view, clicks)
        self._size = np.array([picture.shape[1] / picture.shape[0], 1])
        self._node = self._server.scene.add_image(
            "/picture",
            picture,
            *self._size.tolist(),
            jpeg_quality=90,
            cast_shadow=False,
            receive_shadow=False,
            wxyz=quaternion(look_at(_TOWARDS, np.zeros(3))),
        )

    def hide(self) -> None:
        if self._node:
            self._node.visible = False

    def face(self, camera: viser.CameraHandle) -> None:
        distance = 0.52 * max(1, self._size[0] / camera.aspect) / np.tan(camera.fov / 2)
        camera.position, camera.look_at = distance * _TOWARDS, np.zeros(3)

    def toggled(
        self, clicks: Sequence[Click], origin: np.ndarray, ray: np.ndarray, is_object: bool
    ) -> tuple[Click, ...]:
        """With a click where the ray meets the picture, or without the one that is there."""
        x, _, z = origin - ray * origin[1] / (ray[1] or np.nan)
        place, index = np.array([x, -z]) / self._size + 0.5, self._index(self._scene.key_view)
        reach = _DOT * self._size.max() / self._size
        kept = tuple(
            click
            for click in clicks
            if not (click.source_index == index and (np.abs(click.place - place) < reach).all())
        )
        if len(kept) < len(clicks) or not (np.abs(place - 0.5) < 0.5).all():
            return kept
        return *kept, Click(index, tuple(place.round(4).tolist()), is_object)

    def _index(self, view: int) -> int:
        return int(self._scene.frames[view]["source_index"])

    def _draw(self, view: int, clicks: Sequence[Click]) -> np.ndarray:
        scan, frame = self._scene.scan, self._scene.frames[view]
        if not scan.has(frame["file_path"]):
            return np.full((3, 4, 3), 128, np.uint8)
        picture = np.array(Image.open(scan.out / frame["file_path"]).convert("RGB"))
        size = np.array(picture.shape[1::-1])
        if scan.has(mask_path := frame.get("object_mask_path", "")):
            mask = np.array(Image.open(scan.out / mask_path).convert("L").resize(size)) > 127
            picture[~mask] = 0.6 * picture[~mask]
            picture[cv2.dilate(mask.astype(np.uint8), np.ones((5, 5))) > mask] = _GREEN
        elif len(points := scan.cloud):
            camera = scan.cameras[view].at_size(size)
            pixels, depth = camera.project(points)
            for centre in pixels[camera.contains(pixels, depth)].astype(int).tolist():
                cv2.circle(picture, centre, 1, _GREEN, -1)
        radius = int(_DOT * size.max()) + 1
        for click in (click for click in clicks if click.source_index == self._index(view)):
            centre = (size * click.place).astype(int).tolist()
            cv2.circle(picture, centre, radius, _GREEN if click.is_object else _RED, -1)
            cv2.circle(picture, centre, radius, _WHITE, radius // 4 + 1, cv2.LINE_AA)
        return picture
