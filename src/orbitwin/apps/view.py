"""A scan in the browser, served to this machine alone."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
import viser
from scipy.spatial.transform import Rotation

from orbitwin.geometry.box import Box
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import transform_points
from orbitwin.io.folder import ScanFolder
from orbitwin.mesh.model import joint_name

_EDGES = [(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]
_TICK = 0.03  # seconds


class Viewer:
    def __init__(self, scan: ScanFolder, server: viser.ViserServer) -> None:
        self._scan, self._server = scan, server
        self._times = np.array([frame.get("time", k / 5) for k, frame in enumerate(scan.frames)])
        self._clock = float(self._times[0])
        # The scene is shown at a size of about 1, which the page's lights and controls expect.
        self._scale = 1 / max(scan.report.get("box", {}).get("size", [1]))
        server.gui.configure_theme(show_share_button=False, show_logo=False)
        server.scene.set_up_direction("+z")
        server.initial_camera.position = tuple(0.85 * self._scale * scan.cameras[0].position)
        server.initial_camera.look_at = (0.0, 0.0, 0.3)
        self._parts = self._add_model() if scan.has("object.glb") else []
        self._frustums = self._add_cameras()
        self._add_discovery()
        self._frame: Any = server.gui.add_slider("Frame", 0, len(scan.frames) - 1, 1, 0)
        self._frame.on_update(lambda _: self._show(self._frame.value))
        self._playing = server.gui.add_checkbox("Play", False)
        self._sliders = [self._add_slider(k, joint) for k, joint in enumerate(scan.joints)]
        self._show(0)

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self._server.get_port()}"

    def tick(self) -> None:
        """Wait a moment, and go on with the playback, at the speed that it was filmed at."""
        time.sleep(_TICK)
        if self._playing.value:
            self._clock = self._clock + _TICK if self._clock < self._times[-1] else self._times[0]
            self._frame.value = int(np.abs(self._times - self._clock).argmin())
        else:
            self._clock = float(self._times[self._frame.value])

    def _layer(self, name: str, shown: bool = True) -> str:
        node = self._server.scene.add_frame(f"/{name}", show_axes=False, visible=shown)
        box = self._server.gui.add_checkbox(name, shown)
        box.on_update(lambda _: setattr(node, "visible", box.value))
        return f"/{name}"

    def _add_model(self) -> list[Any]:
        mesh, layer, handles = self._scan.mesh, self._layer("Model"), []
        for part in range(len(self._scan.joints) + 1):
            own: Any = mesh.submesh(
                [np.flatnonzero(self._scan.parts[mesh.faces[:, 0]] == part)],
                append=True,
                repair=False,
            )
            own.apply_transform(trimesh.transformations.scale_matrix(self._scale))
            handles.append(self._server.scene.add_mesh_trimesh(f"{layer}/{part}", own))
        return handles

    def _add_cameras(self) -> list[Any]:
        layer = self._layer("Cameras")
        return [
            self._server.scene.add_camera_frustum(
                f"{layer}/{k}",
                fov=2 * np.arctan(camera.size[1] / 2 / camera.focal[1]),
                aspect=camera.size[0] / camera.size[1],
                scale=0.05,
                thickness=0.004,
                wxyz=_quaternion(camera.world_from_camera),
                position=self._scale * camera.position,
            )
            for k, camera in enumerate(self._scan.cameras)
        ]

    def _add_discovery(self) -> None:
        if not (box := self._scan.report.get("box")):
            return
        scene, half = self._server.scene, np.array(box["size"]) / 2
        corners = self._scale * transform_points(
            np.array(box["object_from_box"]), Box(-half, half).corners
        )
        scene.add_line_segments(f"{self._layer('Box')}/edges", corners[_EDGES], (240, 170, 0))
        layer = self._layer("Cloud", not self._parts)
        scene.add_point_cloud(
            f"{layer}/points", self._scale * self._scan.cloud, (40, 200, 110), point_size=0.006
        )

    def _add_slider(self, index: int, joint: Joint) -> Any:
        low, high = (
            round(_shown(joint) * float(end), 4) for end in (joint.values.min(), joint.values.max())
        )
        label = joint_name(index) + (" (degrees)" if joint.is_hinge else "")
        slider = self._server.gui.add_slider(label, low, high, 0.1 if joint.is_hinge else 1e-4, low)
        slider.on_update(lambda _: self._pose())
        return slider

    def _show(self, frame: int) -> None:
        for k, frustum in enumerate(self._frustums):
            frustum.color = (230, 40, 40) if k == frame else (40, 100, 200)
        for slider, joint in zip(self._sliders, self._scan.joints, strict=True):
            slider.value = round(_shown(joint) * float(joint.values[frame]), 4)
        self._pose()

    def _pose(self) -> None:
        joints = [
            Joint(j.is_hinge, j.axis, j.pivot, np.array([slider.value / _shown(j)]), j.parent)
            for j, slider in zip(self._scan.joints, self._sliders, strict=True)
        ]
        for handle, pose in zip(self._parts, world_from_parts(joints, 1)[:, 0], strict=False):
            handle.wxyz, handle.position = _quaternion(pose), self._scale * pose[:3, 3]


@contextmanager
def serving(out: Path, port: int) -> Iterator[Viewer]:
    scan = ScanFolder.opened(out)
    scan.needed("transforms.json")
    server = viser.ViserServer("127.0.0.1", port, verbose=False)
    try:
        yield Viewer(scan, server)
    finally:
        server.stop()


def _shown(joint: Joint) -> float:
    return 180 / np.pi if joint.is_hinge else 1.0


def _quaternion(pose: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
