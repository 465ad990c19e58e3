"""report.json, and the same for a person in report.html."""

import base64
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from orbitwin.capture.source import Frame
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import MovingPart
from orbitwin.geometry.transforms import compose
from orbitwin.io import renders
from orbitwin.io.part_map import draw_part_maps
from orbitwin.mesh.model import Model, joint_name, part_name
from orbitwin.runtime import origins, store
from orbitwin.runtime.publishing import FORMAT
from orbitwin.runtime.threads import in_parallel

_SHOWN_FRAMES = 6
_PICTURE_SIDE = 480


@dataclass
class Report:
    """A scan that fails has one too, which shows how far it came."""

    source_name: str
    facts: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    is_partial: bool = False
    _paths: dict[str, list[Path]] = field(default_factory=dict)
    _pictures: dict[str, Any] = field(default_factory=dict)

    def note_paths(self, inputs: Sequence[Path], arguments: Mapping[str, Any]) -> None:
        """For `view` to scan again. They go into no file of the scan."""
        named = (name for name in ("cameras", "masks", "segmenter") if arguments[name])
        self._paths = {"input": list(inputs)} | {name: [Path(arguments[name])] for name in named}

    def add_discovery(
        self,
        points: np.ndarray,
        box: Box,
        frames: Sequence[Frame],
        cameras: Sequence[Camera],
        read: Callable[[int], np.ndarray],
    ) -> None:
        self._pictures["path"] = _camera_path(cameras, box)
        self._pictures["rows"] = {
            view: {
                "name": frames[view].image_path,
                "discovery": _embedded(renders.discovery_overlay(read(view), points, box, camera)),
            }
            for view, camera in _shown(cameras).items()
        }

    def add_frame(
        self, box: Box, object_from_input: np.ndarray | None, size: dict[str, Any]
    ) -> None:
        """The box and the model's size, and the transform from known cameras' frame."""
        object_from_box = compose(np.eye(3), box.centre)
        self.facts["box"] = {"object_from_box": object_from_box.tolist(), "size": box.size.tolist()}
        self.facts["scale"] = "metres" if size["source"] else "unknown"
        self.facts["size"] = size
        if object_from_input is not None:
            self.facts["object_from_input"] = object_from_input.tolist()

    def add_model(
        self, model: Model, cameras: Sequence[Camera], read: Callable[[int], np.ndarray]
    ) -> None:
        self.facts["triangles"] = len(model.mesh.faces)
        most_open = int(
            np.argmax(sum((np.abs(joint.values) for joint in model.joints), np.zeros(1)))
        )
        mesh = model.in_view(most_open)
        sides = renders.four_sides(Box.around(mesh.vertices), _PICTURE_SIDE)
        drawn = list(in_parallel(lambda camera: renders.colour_and_normals(mesh, camera), sides))
        self._pictures["sides"] = [_embedded(pair[k]) for k in range(2) for pair in drawn]
        maps = draw_part_maps(model, most_open, _PICTURE_SIDE)
        self._pictures["maps"] = [_embedded(picture) for picture in maps]

        def add_row(view: int) -> None:
            camera = _small(cameras[view])
            colour, normals = renders.colour_and_normals(model.in_view(view), camera)
            pictures = {
                "mask": renders.mask_overlay(read(view), model, view, camera),
                "colour": colour,
                "normals": normals,
            }
            self._pictures["rows"][view] |= {kind: _embedded(p) for kind, p in pictures.items()}

        list(in_parallel(add_row, self._pictures["rows"]))

    def add_motion(
        self, parts: Sequence[MovingPart], trusted: np.ndarray, frames: Sequence[Frame]
    ) -> None:
        self.facts["joints"] = [_described(k, part) for k, part in enumerate(parts)]
        times = np.array([frame.time for frame in frames])
        self._pictures["curves"] = [_curve(times, part.joint.values) for part in parts]
        if not all(part.is_tracked for part in parts):
            self.warnings.append(
                "A moving part has too little pattern to be followed, so its joint comes from "
                "outlines and colours, and is less exact. "
                "Check it in report.html; a few stickers on the part help."
            )
        if not trusted.all():
            self.is_partial = True
            self.warnings.append(
                f"A moving part was lost in {(~trusted).sum()} key frames, first at "
                f"{times[~trusted][0]:.1f} s. Their joint values and masks are guesses. "
                "Keep each part's face in view while it moves."
            )

    def add_uncertain_joint(self) -> None:
        self.is_partial = True
        self.warnings.append(
            "The frames leave a joint's axis in doubt, so its part may move wrongly. Put a few "
            "stickers on that part, and move it through its whole range."
        )

    def add_missing_part(self) -> None:
        self.is_partial = True
        self.warnings.append(
            "Many masks hold more than the model does: a plain stand, or a part that moves and "
            "could not be followed. If a part is missing, a few stickers on it help."
        )

    def add_guessed_depth(self, span_deg: float) -> None:
        self.is_partial = True
        self.warnings.append(
            f"The object turns by only {span_deg:.0f} degrees, so it was taken to be flat, and its "
            "thickness is a guess. Show its edges and its back too."
        )

    def add_left_out(self, frames: Sequence[Frame]) -> None:
        self.facts["cameras"]["placed"] -= len(frames)
        if frames:
            self.warnings.append(
                f"{len(frames)} key frames, the first being {frames[0].image_path}, do not show "
                "the model where their cameras put it. They are left out of the model."
            )

    def write(self, out: Path, status: str, seconds: dict[str, float], peak_memory_mb: int) -> None:
        document = {
            "format": FORMAT,
            "status": status,
            "warnings": self.warnings,
            "seconds": seconds,
            "peak_memory_mb": peak_memory_mb,
            **self.facts,
        }
        pages = jinja2.Environment(loader=jinja2.PackageLoader("orbitwin.io", ""), autoescape=True)
        page = pages.get_template("report.html").render(
            name=self.source_name, report=document, **self._pictures
        )
        store.write_text(out / "report.html", page)
        store.write_text(out / "report.json", json.dumps(document, indent=1))
        origins.remember_paths(out / "report.json", self._paths)


def _described(index: int, part: MovingPart) -> dict[str, Any]:
    joint = part.joint
    return {
        "name": joint_name(index),
        "type": joint.kind,
        "parent": part_name(joint.parent),
        "child": part_name(index + 1),
        "axis": joint.axis.tolist(),
        "pivot": joint.pivot.tolist(),
        "range": [float(joint.values.min()), float(joint.values.max())],
        "uncertainty": {"axis_deg": part.axis_error_deg, "pivot": part.pivot_error},
        "tracks": len(part.points) * part.is_tracked,
    }


def _curve(times: np.ndarray, values: np.ndarray) -> dict[str, Any]:
    """A joint's values against time, in a drawing 400 by 100."""
    x, y = 400 * (times - times[0]) / np.ptp(times), 100 * (values.max() - values) / np.ptp(values)
    return {"points": np.column_stack([x, y]).round(1).tolist(), "seconds": times[[0, -1]].tolist()}


def _shown(cameras: Sequence[Camera]) -> dict[int, Camera]:
    chosen = orbit.spread_out(cameras, _SHOWN_FRAMES)
    return {int(k): _small(cameras[k]) for k in chosen}


def _small(camera: Camera) -> Camera:
    return camera.resized(_PICTURE_SIDE / camera.size.max())


def _embedded(picture: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=88)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _camera_path(cameras: Sequence[Camera], box: Box) -> list[dict[str, Any]]:
    """The cameras and the box from above and from the front, in a square from -1 to 1."""
    positions = np.array([camera.position for camera in cameras])
    scale = 0.9 / np.abs(positions).max()
    tips = positions + 0.08 / scale * np.array([camera.forward for camera in cameras])
    drawings = []
    for title, up in ("From above", 1), ("From the front", 2):
        flat = scale * np.eye(3)[:, [0, up]] * (1, -1)
        corner = np.array([box.low[0], box.high[1], box.high[2]]) @ flat
        drawings.append(
            {
                "title": title,
                "cameras": np.hstack([positions @ flat, tips @ flat]).round(3).tolist(),
                "box": [*corner.round(3).tolist(), *np.abs(box.size @ flat).round(3).tolist()],
            }
        )
    return drawings
