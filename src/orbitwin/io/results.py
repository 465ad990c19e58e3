"""The files of a finished scan. The model comes last, so that where it stands, all stand."""

from collections.abc import Sequence
from pathlib import Path

from orbitwin.capture.source import Frame
from orbitwin.geometry.camera import Camera
from orbitwin.io import gltf, links, nerfstudio, robot
from orbitwin.mesh.model import Model
from orbitwin.runtime import store


def write_results(
    model: Model, frames: Sequence[Frame], cameras: Sequence[Camera], out: Path
) -> None:
    nerfstudio.write_masks(model, frames, cameras, out)
    nerfstudio.write_transforms(frames, cameras, model, out / "transforms.json")
    if model.joints:
        written = links.write_links(model, out)
        robot.write_urdf(model, written, out / "object.urdf")
        robot.write_mjcf(model, written, out / "object.xml")
    gltf.write_glb(model, [frame.time for frame in frames], out / "object.glb")


def remove_results(out: Path) -> None:
    """Results of an earlier run must not stand beside stages that they no longer come from."""
    for name in (
        "report.json",
        "report.html",
        "object.glb",
        "object.urdf",
        "object.xml",
        "transforms.json",
    ):
        (out / name).unlink(missing_ok=True)
    store.remove_numbered(out / "masks", ".png")
    links.remove_links(out)
