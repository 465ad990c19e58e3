"""transforms.json and the masks that it names."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from orbitwin.capture.source import Frame
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import OPENGL_FROM_OPENCV
from orbitwin.mesh.model import Model, joint_name
from orbitwin.runtime import progress, store
from orbitwin.runtime.threads import in_parallel


def write_transforms(
    frames: Sequence[Frame], cameras: Sequence[Camera], model: Model | None, path: Path
) -> None:
    """With a `model`, each frame also names its mask and gives the joints' values."""
    lenses = [_intrinsics(camera) for camera in cameras]
    shared = all(lens == lenses[0] for lens in lenses)
    entries = [
        {
            "file_path": frame.image_path,
            "transform_matrix": (camera.world_from_camera @ OPENGL_FROM_OPENCV).tolist(),
            "source_index": frame.source_index,
            **({"source_name": frame.source_name} if frame.source_name else {"time": frame.time}),
            **({"object_mask_path": frame.mask_path} if model else {}),
            **({} if shared else lens),
        }
        for frame, camera, lens in zip(frames, cameras, lenses, strict=True)
    ]
    if model and model.joints:
        for view, entry in enumerate(entries):
            entry["joints"] = {
                joint_name(k): float(joint.values[view]) for k, joint in enumerate(model.joints)
            }
    document = {
        "camera_model": cameras[0].model,
        **(lenses[0] if shared else {}),
        "frames": entries,
    }
    store.write_text(path, json.dumps(document, indent=1))


def _intrinsics(camera: Camera) -> dict[str, Any]:
    values = [
        *camera.focal.tolist(),
        *camera.centre.tolist(),
        *camera.size.tolist(),
        *camera.distortion.tolist(),
    ]
    names = "fl_x fl_y cx cy w h k1 k2 " + ("k3 k4" if camera.is_fisheye else "p1 p2")
    return dict(zip(names.split(), values, strict=True))


def write_masks(
    model: Model, frames: Sequence[Frame], cameras: Sequence[Camera], out: Path
) -> None:
    def write(view: int) -> None:
        with store.replacing(out / frames[view].mask_path) as partial:
            Image.fromarray(model.mask(view, cameras[view]) * np.uint8(255)).save(partial)

    for _ in progress.track(in_parallel(write, range(len(frames))), "masks", len(frames)):
        pass
