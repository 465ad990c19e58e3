"""The model, the cameras and the discovered cloud in 3D, with the sliders that pose them."""

from pathlib import Path
from typing import Any

import numpy as np
import trimesh
import viser
from scipy.spatial.transform import Rotation

from orbitwin.geometry import raster
from orbitwin.geometry.box import Box
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint, world_from_parts
from orbitwin.geometry.transforms import (
    axes_around,
    compose,
    transform_grouped,
    transform_points,
    unit,
)
from orbitwin.io.folder import ScanFolder
from orbitwin.mesh.model import joint_name

ROOT = "/scan"
_EDGES = [(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit]
_MIDDLE, _DISTANCE = np.array([0, 0, 0.35]), 1.7  # of the page's first view, to take in a unit cube
_FLAT, _FLAT_RAD = 0.02, np.radians(20)  # how far a scanned face strays: of the size, and by angle


class Scene:
    """A scan that found no cameras has only its `frames`."""

    def __init__(self, scan: ScanFolder, server: viser.ViserServer) -> None:
        self.scan, self._server = scan, server
        self.cameras = scan.cameras if scan.has("transforms.json") else []
        self.frames = scan.frames if self.cameras else _list_images(scan.out)
        self.keys = np.flatnonzero([frame.get("is_key", True) for frame in self.frames])
        self._times = np.array([frame.get("time", k / 5) for k, frame in enumerate(self.frames)])
        self._clock = float(self._times[0])
        # The scene is shown at a size of about 1, which the page's lights and controls expect.
        self.scale = 1 / max(scan.report.get("box", {}).get("size", [1]))
        self.root = server.scene.add_frame(ROOT, show_axes=False)
        server.scene.set_up_direction("+z")
        self._layers = server.gui.add_folder("Show")
        self._parts = self._add_model() if scan.has("object.glb") else []
        self._frustums = self._add_cameras() if self.cameras else {}
        self._add_discovery()
        self.frame: Any = server.gui.add_slider("Frame", 0, len(self.frames) - 1, 1, 0)
        self.frame.on_update(lambda _: self._show(self.frame.value))
        self._playing = server.gui.add_checkbox("Play", False)
        self._sliders = [self._add_slider(k, joint) for k, joint in enumerate(scan.joints)]
        self._show(0)

    @property
    def key_view(self) -> int:
        """The key frame that is nearest to the frame that is shown."""
        return int(self.keys[np.abs(self.keys - self.frame.value).argmin()])

    def face(self, camera: Any) -> None:
        """Puts the page's camera on the first frame's side."""
        camera.position = _MIDDLE + _DISTANCE * unit(
            self.scale * self.cameras[0].position - _MIDDLE
        )
        camera.look_at = _MIDDLE

    def advance(self, seconds: float) -> None:
        """Goes on with the playback, at the speed that it was filmed at."""
        if self._playing.value:
            self._clock = self._clock + seconds if self._clock < self._times[-1] else self._times[0]
            self.frame.value = int(np.abs(self._times - self._clock).argmin())
        else:
            self._clock = float(self._times[self.frame.value])

    def pick(self, origin: np.ndarray, ray: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Where a ray of the page meets the posed model, and the normal of the flat face there."""
        scan, origin, ray, one = self.scan, origin / self.scale, unit(ray), np.ones(2, int)
        vertices = transform_grouped(self._poses(), np.array(scan.mesh.vertices), scan.parts)
        pixel = Camera(compose(axes_around(ray), origin), 1e3 * one, one / 2, np.zeros(2), one)
        drawn = raster.render(vertices, scan.mesh.faces, pixel)
        if not drawn.covered.item():
            return None
        mesh = trimesh.Trimesh(vertices, scan.mesh.faces, process=False)
        point, normal = origin + drawn.depth.item() * ray, mesh.face_normals[drawn.face.item()]
        for _ in range(5):
            is_flush = np.abs((mesh.triangles_center - point) @ normal) * self.scale < _FLAT
            is_flush &= mesh.face_normals @ normal > np.cos(_FLAT_RAD)
            normal = unit(is_flush * mesh.area_faces @ mesh.face_normals + 1e-9 * normal)
        return point, normal

    def draw_box(self, name: str, object_from_box: np.ndarray, box: Box, colour: Any) -> Any:
        corners = self.scale * transform_points(object_from_box, box.corners)
        return self._server.scene.add_line_segments(name, corners[_EDGES], colour)

    def _layer(self, name: str, shown: bool = True) -> str:
        node = self._server.scene.add_frame(f"{ROOT}/{name}", show_axes=False, visible=shown)
        with self._layers:
            box = self._server.gui.add_checkbox(name, shown)
        box.on_update(lambda _: setattr(node, "visible", box.value))
        return node.name

    def _add_model(self) -> list[Any]:
        mesh, layer, handles = self.scan.mesh, self._layer("Model"), []
        for part in range(len(self.scan.joints) + 1):
            own: Any = mesh.submesh(
                [np.flatnonzero(self.scan.parts[mesh.faces[:, 0]] == part)],
                append=True,
                repair=False,
            )
            own.apply_transform(trimesh.transformations.scale_matrix(self.scale))
            handles.append(self._server.scene.add_mesh_trimesh(f"{layer}/{part}", own))
        return handles

    def _add_cameras(self) -> dict[int, Any]:
        layer = self._layer("Cameras")
        return {
            k: self._server.scene.add_camera_frustum(
                f"{layer}/{k}",
                fov=2 * np.arctan(camera.size[1] / 2 / camera.focal[1]),
                aspect=camera.size[0] / camera.size[1],
                scale=0.05,
                thickness=0.004,
                wxyz=quaternion(camera.world_from_camera),
                position=self.scale * camera.position,
            )
            for k, camera in enumerate(self.cameras)
            if k in self.keys
        }

    def _add_discovery(self) -> None:
        if not (self.cameras and (box := self.scan.report.get("box"))):
            return
        pose, half = np.array(box["object_from_box"]), np.array(box["size"]) / 2
        self.draw_box(f"{self._layer('Box')}/edges", pose, Box(-half, half), (240, 170, 0))
        layer = self._layer("Cloud", not self._parts)
        self._server.scene.add_point_cloud(
            f"{layer}/points", self.scale * self.scan.cloud, (40, 200, 110), point_size=0.006
        )

    def _add_slider(self, index: int, joint: Joint) -> Any:
        filmed = joint.values.min(), joint.values.max()
        limits = self.scan.report["joints"][index].get("limits", filmed)
        low, high = (round(_shown(joint) * float(end), 4) for end in limits)
        label = joint_name(index) + (" (degrees)" if joint.is_hinge else "")
        slider = self._server.gui.add_slider(label, low, high, 0.1 if joint.is_hinge else 1e-4, low)
        slider.on_update(lambda _: self._pose())
        return slider

    def _show(self, frame: int) -> None:
        for k, frustum in self._frustums.items():
            frustum.color = (230, 40, 40) if k == self.key_view else (40, 100, 200)
        for slider, joint in zip(self._sliders, self.scan.joints, strict=True):
            slider.value = round(_shown(joint) * float(joint.values[frame]), 4)
        self._pose()

    def _poses(self) -> np.ndarray:
        joints = [
            Joint(j.is_hinge, j.axis, j.pivot, np.array([slider.value / _shown(j)]), j.parent)
            for j, slider in zip(self.scan.joints, self._sliders, strict=True)
        ]
        return world_from_parts(joints, 1)[:, 0]

    def _pose(self) -> None:
        for handle, pose in zip(self._parts, self._poses(), strict=False):
            handle.wxyz, handle.position = quaternion(pose), self.scale * pose[:3, 3]


def _list_images(out: Path) -> list[dict[str, Any]]:
    paths = sorted(out.glob(f"images/{'[0-9]' * 6}.jpg"))
    return [{"file_path": f"images/{path.name}", "source_index": int(path.stem)} for path in paths]


def _shown(joint: Joint) -> float:
    return 180 / np.pi if joint.is_hinge else 1.0


def quaternion(pose: np.ndarray) -> np.ndarray:
    return Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True)
