"""The controls that correct a scan. Each edit is saved at once, as choices.json in its folder."""

import html
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np
import viser
from scipy.spatial.transform import Rotation

from orbitwin.apps.view.pictures import Pictures
from orbitwin.apps.view.rescan import Rescan, scan_command
from orbitwin.apps.view.scene import ROOT, Scene
from orbitwin.capture.choices import NAME, Choices, Crop, Length, read_choices, write_choices
from orbitwin.errors import InputError
from orbitwin.geometry import orbit
from orbitwin.geometry.box import Box
from orbitwin.geometry.transforms import compose, transform_points

_ON_MODEL = {
    "Nothing": "Drag to turn the view. To correct the scan, choose what a click marks.",
    "Top": "Click a face that should be the top, or drag the rings round the arrow.",
    "Bottom": "Click the face that it should stand on, or drag the rings round the arrow.",
    "Length": "Click two points on the model, and give the length between them.",
}
_ON_FRAMES = {
    "Object": "Click each thing that belongs to the object. A click on a dot removes it.",
    "Not object": "Click what the outline should not hold. A click on a dot removes it.",
}
_ANCHORS = 8  # cameras, so that a later scan may lose some
_CROP_MARGIN, _CROP_STEP = 0.05, 0.002  # of the model's size
_COLOUR = (220, 40, 160)


class Panel:
    """The page's events wait in a queue for `update`, so that one thread makes all the edits."""

    def __init__(self, scene: Scene, server: viser.ViserServer, rescan: Rescan) -> None:
        self._scene, self._server, self._rescan = scene, server, rescan
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._pictures, self._path = Pictures(scene, server), scene.scan.out / NAME
        self._marks: list[Any] = []
        self._crop_sliders: list[Any] = []
        self._fault = ""
        self._status: Any = None  # until there are controls
        if scene.cameras:
            scene.face(server.initial_camera)
        try:
            self.choices = self._load()
        except InputError as error:
            server.gui.add_html(_paragraphs(f"{error} Or delete {self._path} to begin anew."))
            return
        length = self.choices.length
        self._ends = list(length.ends) if length else []
        self._add_controls(length.metres if length else 0.0)
        self._add_crop_sliders()
        self._is_on_frames: bool | None = None
        self._draw()

    def update(self) -> None:
        if not self._status:
            return
        while not self._events.empty():
            self._events.get()()
            if self._events.empty():
                self._draw()
        self._stop.visible = self._rescan.is_running
        self._start.visible = not self._stop.visible
        self._status.content = _paragraphs(self._fault or self._rescan.last_line)

    def _load(self) -> Choices:
        """In this scan's object frame, if it has a model to show them on."""
        choices, scene = read_choices(self._path) if self._path.exists() else Choices(), self._scene
        if not scene.scan.has("object.glb"):
            return choices
        cameras = {scene.frames[view]["source_index"]: scene.cameras[view] for view in scene.keys}
        chosen = np.array([*cameras])[orbit.spread_out([*cameras.values()], _ANCHORS)].tolist()
        anchors = {index: cameras[index].world_from_camera for index in chosen}
        return replace(choices.in_frame_of(cameras), anchors=anchors)

    def _add_controls(self, metres: float) -> None:
        gui, scene, has_model = self._server.gui, self._scene, self._scene.scan.has("object.glb")
        on_model = [*_ON_MODEL] if has_model else ["Nothing"] * bool(scene.cameras)
        with gui.add_folder("Correct"):
            self._tool = gui.add_dropdown(
                "Click marks", [*on_model[:1], *_ON_FRAMES, *on_model[1:]]
            )
            self._advice = gui.add_html("")
            self._metres = gui.add_number("Length (m)", metres, min=0.0, step=1e-4)
            self._crops: Any = gui.add_checkbox("Crop", bool(self.choices.crop), visible=has_model)
            self._crop_folder = gui.add_folder(None)
            self._summary = gui.add_html("")
            clear = gui.add_button("Clear choices", color="gray")
            self._start, self._stop = gui.add_button("Scan again"), gui.add_button("Stop the scan")
            self._status = gui.add_html("")
        self._gizmo = self._server.scene.add_transform_controls(
            f"{ROOT}/up",
            0.9,
            depth_test=False,
            disable_axes=True,
            disable_sliders=True,
            wxyz=_tilt_to(self.choices.up).as_quat(scalar_first=True),
            position=(0, 0, 0.4),
        )
        for register, action in (
            (self._tool.on_update, lambda _: None),
            (scene.frame.on_update, lambda _: None),
            (self._metres.on_update, lambda _: self._set_length()),
            (self._crops.on_update, lambda _: self._toggle_crop()),
            (self._gizmo.on_update, lambda _: self._set_up()),
            (clear.on_click, lambda _: self._clear()),
            (self._start.on_click, lambda _: self._scan_again()),
            (self._stop.on_click, lambda _: self._rescan.stop()),
            (self._server.scene.on_click(), self._click),
        ):
            register(partial(self._queue, action))

    def _queue(self, action: Callable[[Any], None], event: Any) -> None:
        self._events.put(partial(action, event))

    def _change(self, **changes: Any) -> None:
        self.choices, self._fault = replace(self.choices, **changes), ""
        try:
            write_choices(self.choices, self._path)
        except OSError as error:
            self._fault = f"The choices could not be saved: {error}"

    def _click(self, event: Any) -> None:
        tool, ray = self._tool.value, np.array([event.ray_origin, event.ray_direction])
        if tool in _ON_FRAMES:
            clicks = self._pictures.toggled(self.choices.clicks, ray[0], ray[1], tool == "Object")
            return self._change(clicks=clicks)
        if tool == "Nothing" or not (hit := self._scene.pick(*ray)):
            return
        if tool == "Length":
            self._ends = [*self._ends[: len(self._ends) % 2], hit[0]]
            return self._set_length()
        self._gizmo.wxyz = _tilt_to(hit[1] if tool == "Top" else -hit[1]).as_quat(scalar_first=True)
        self._set_up()

    def _set_up(self) -> None:
        self._change(up=Rotation.from_quat(self._gizmo.wxyz, scalar_first=True).apply([0, 0, 1]))

    def _set_length(self) -> None:
        ends, metres = np.array(self._ends), float(self._metres.value)
        is_whole = len(ends) == 2 and np.ptp(ends, axis=0).any() and metres > 0
        self._change(length=Length(ends, metres) if is_whole else None)

    def _toggle_crop(self) -> None:
        """A new box is round the whole model, and stands as that will."""
        if self._crops.value == bool(self.choices.crop):
            return
        pose = compose(_tilt_to(self.choices.up).as_matrix() / self._scene.scale, np.zeros(3))
        self._change(crop=Crop(pose, self._reach(pose)) if self._crops.value else None)
        self._add_crop_sliders()

    def _reach(self, object_from_box: np.ndarray) -> Box:
        vertices = transform_points(np.linalg.inv(object_from_box), self._scene.scan.mesh.vertices)
        return Box.around(vertices).grown(_CROP_MARGIN)

    def _add_crop_sliders(self) -> None:
        while self._crop_sliders:
            self._crop_sliders.pop().remove()
        if not ((crop := self.choices.crop) and self._crops.visible):
            return
        # Wider than the model, which may have been cut already.
        reach = Box.around(np.vstack([self._reach(crop.frame_from_box).corners, crop.box.corners]))
        limits = np.array([reach.low, reach.high, crop.box.low, crop.box.high]).T.round(3)
        limits[:, :2] += 5 * _CROP_MARGIN * np.array([-1, 1])
        with self._crop_folder:
            for axis, (least, most, *ends) in zip("XYZ", limits.round(3).tolist(), strict=True):
                slider = self._server.gui.add_multi_slider(
                    axis, least, most, _CROP_STEP, tuple(ends), min_range=5 * _CROP_STEP
                )
                slider.on_update(partial(self._queue, lambda _: self._set_crop()))
                self._crop_sliders.append(slider)

    def _set_crop(self) -> None:
        if crop := self.choices.crop:
            box = Box(*np.transpose([slider.value for slider in self._crop_sliders]))
            self._change(crop=replace(crop, box=box))

    def _clear(self) -> None:
        self._ends, self._crops.value, self._gizmo.wxyz = [], False, (1, 0, 0, 0)
        self._change(clicks=(), up=None, crop=None, length=None)
        self._add_crop_sliders()

    def _scan_again(self) -> None:
        self._change()
        words, is_whole = scan_command(self._scene.scan, self.choices)
        if not is_whole:
            self._fault = f"The input's path is not known here. Run: orbitwin {shlex.join(words)}"
        elif not (self._fault or self._rescan.is_running):
            self._rescan.start(words)

    def _draw(self) -> None:
        tool, scene = self._tool.value, self._scene
        name = scene.frames[scene.key_view]["file_path"] * (tool in _ON_FRAMES)
        self._advice.content = _paragraphs((_ON_MODEL | _ON_FRAMES)[tool], name)
        self._summary.content = _paragraphs(
            _describe(self.choices),
            *scene.scan.report.get("warnings", []),
            scene.scan.report.get("error", ""),
        )
        self._metres.visible, self._gizmo.visible = tool == "Length", tool in ("Top", "Bottom")
        is_on_frames = tool in _ON_FRAMES
        scene.root.visible = not is_on_frames
        if is_on_frames:
            self._pictures.show(self.choices.clicks)
        else:
            self._pictures.hide()
            self._draw_marks()
        if is_on_frames != self._is_on_frames:
            for client in self._server.get_clients().values():
                (self._pictures if is_on_frames else scene).face(client.camera)
        self._is_on_frames = is_on_frames

    def _draw_marks(self) -> None:
        while self._marks:
            self._marks.pop().remove()
        if not self._crops.visible:
            return
        api, scene, up, crop = self._server.scene, self._scene, self.choices.up, self.choices.crop
        ends = scene.scale * np.array(self._ends)
        for k, end in enumerate(ends):
            self._marks.append(api.add_icosphere(f"{ROOT}/end{k}", 0.012, _COLOUR, position=end))
        if len(ends) == 2:
            self._marks.append(api.add_line_segments(f"{ROOT}/length", ends[None], _COLOUR))
        if crop:
            self._marks.append(
                scene.draw_box(f"{ROOT}/crop", crop.frame_from_box, crop.box, _COLOUR)
            )
        if up is not None or self._gizmo.visible:
            arrow = self._gizmo.position + np.outer([0, 0.9], [0, 0, 1] if up is None else up)
            self._marks.append(
                api.add_arrows(f"{ROOT}/arrow", arrow[None], _COLOUR, shaft_radius=0.008)
            )


def _tilt_to(up: np.ndarray | None) -> Rotation:
    """The least turn that takes Z there."""
    return Rotation.identity() if up is None else Rotation.align_vectors(up, [0, 0, 1])[0]


def _describe(choices: Choices) -> str:
    made = [
        f"{name} in frame {', '.join(map(str, frames))}"
        for name, is_object in (("object", True), ("not object", False))
        if (frames := sorted({c.source_index for c in choices.clicks if c.is_object == is_object}))
    ]
    made += ["up"] * (choices.up is not None) + ["a crop box"] * bool(choices.crop)
    made += [f"a length of {choices.length.metres:g} m"] if choices.length else []
    return f"Saved in {NAME}: {'; '.join(made)}." if made else ""


def _paragraphs(*texts: str) -> str:
    style = "margin: 0 .75rem .5rem; font-size: .8rem; overflow-wrap: anywhere"
    return "".join(f'<p style="{style}">{html.escape(text)}</p>' for text in texts if text)
