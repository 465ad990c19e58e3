"""Reads a COLMAP model. Like all that imports pycolmap, it runs as a process of its own."""

import sys
from pathlib import Path

import numpy as np
import pycolmap

from orbitwin.motion.sfm.records import ColmapImage
from orbitwin.runtime import store


def main() -> None:
    model = pycolmap.Reconstruction(sys.argv[1])
    images = [
        ColmapImage(
            image.name,
            np.vstack([image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]]),
            image.camera.model.name,
            np.array([image.camera.width, image.camera.height]),
            np.array(image.camera.params),
        )
        for image in map(model.image, sorted(model.reg_image_ids()))
    ]
    store.save(Path("images.npz"), images)


if __name__ == "__main__":
    main()
