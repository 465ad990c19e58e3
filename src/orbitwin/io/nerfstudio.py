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
    values = [joint.values for joint in model.joints] if model else []
    entries = [
        describe_frame(frame, [own[view] for own in values] if model else None)
        for view, frame in enumerate(frames)
    ]
    store.write_text(path, json.dumps(describe_cameras(cameras, entries), indent=1))


def describe_frame(frame: Frame, values: Sequence[float] | None) -> dict[str, Any]:
    """`values` are the joints', and None if there is no model."""
    joints = {joint_name(k): float(value) for k, value in enumerate(values or [])}
    return {
        "file_path": frame.image_path,
        "source_index": frame.source_index,
        **({"source_name": frame.source_name} if frame.source_name else {}),
        **({} if np.isnan(frame.time) else {"time": frame.time}),
        **({} if values is None else {"object_mask_path": frame.mask_path}),
        **({"joints": joints} if joints else {}),
    }


def describe_cameras(
    cameras: Sequence[Camera], entries: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """The whole document, from each frame's camera and its other keys."""
    shared = share_a_lens(cameras)
    frames = [
        entry
        | {"transform_matrix": (camera.world_from_camera @ OPENGL_FROM_OPENCV).tolist()}
        | ({} if shared else _intrinsics(camera))
        for camera, entry in zip(cameras, entries, strict=True)
    ]
    lens = _intrinsics(cameras[0]) if shared else {}
    return {"camera_model": cameras[0].model, **lens, "frames": frames}


def share_a_lens(cameras: Sequence[Camera]) -> bool:
    return len({tuple(_intrinsics(camera).items()) for camera in cameras}) == 1


def _intrinsics(camera: Camera) -> dict[str, Any]:
    values = [
        *camera.focal.tolist(),
        *camera.centre.tolist(),
        *camera.size.tolist(),
        *camera.distortion.tolist(),
    ]
    names = "fl_x fl_y cx cy w h k1 k2 " + ("k3 k4" if camera.is_fisheye else "p1 p2")
    return dict(zip(names.split(), values, strict=True))


def write_picture(pixels: np.ndarray, path: Path) -> None:
    """A PNG, or a JPEG as good as a key frame's."""
    with store.replacing(path) as partial:
        Image.fromarray(pixels).save(partial, quality=96, subsampling=0)


def write_masks(
    model: Model, frames: Sequence[Frame], cameras: Sequence[Camera], out: Path
) -> None:
    def write(view: int) -> None:
        write_picture(model.mask(view, cameras[view]) * np.uint8(255), out / frames[view].mask_path)

    for _ in progress.track(in_parallel(write, range(len(frames))), "masks", len(frames)):
        pass
