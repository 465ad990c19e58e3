"""Reads a binary COLMAP model. Like all that imports pycolmap, it runs as a process of its own."""

import numpy as np
import pycolmap

from orbitwin.errors import InputError
from orbitwin.motion.sfm.colmap_text import ColmapImage
from orbitwin.runtime.processes import serve


def read_model(folder: str) -> list[ColmapImage]:
    try:
        model = pycolmap.Reconstruction(folder)
    except Exception as error:  # C++ exceptions arrive as several of Python's
        raise InputError(
            f"The COLMAP model in {folder} cannot be read ({str(error)[-200:].strip()}). "
            "Export it again."
        ) from None
    return [
        ColmapImage(
            image.name,
            np.vstack([image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]]),
            image.camera.model.name,
            np.array([image.camera.width, image.camera.height]),
            np.array(image.camera.params),
        )
        for image in map(model.image, sorted(model.reg_image_ids()))
    ]


if __name__ == "__main__":
    serve(read_model, str)
