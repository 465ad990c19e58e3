"""Reading a scan's output folder."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from trimesh.visual.material import PBRMaterial

from orbitwin.errors import InputError
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.kinematics import Joint
from orbitwin.io.asset import Asset
from orbitwin.io.gltf_reader import read_unmoved
from orbitwin.io.results import CLOUD
from orbitwin.motion.sfm.records import read_records
from orbitwin.runtime import publishing


@dataclass(frozen=True)
class ScanFolder:
    out: Path
    report: dict[str, Any]

    @staticmethod
    def opened(out: Path) -> "ScanFolder":
        publishing.recover(out)
        publishing.check_format(out)
        if "status" not in (report := publishing.read_report(out)):
            raise InputError(f"{out} holds no finished scan. Give the folder that `scan -o` wrote.")
        return ScanFolder(out, report)

    def has(self, name: str) -> bool:
        return (self.out / name).is_file()

    def needed(self, name: str) -> Path:
        if not self.has(name):
            raise InputError(
                f"{self.out} has no {name}; its status is '{self.report['status']}'. "
                "Run the scan to its end."
            )
        return self.out / name

    @cached_property
    def frames(self) -> list[dict[str, Any]]:
        path = self.needed("transforms.json")
        try:
            frames = list(json.loads(path.read_bytes())["frames"])
            names = {joint["name"] for joint in self.report.get("joints", [])}
            if frames and all(
                {"file_path", "source_index"} <= frame.keys()
                and names <= {*frame.get("joints", ())}
                for frame in frames
            ):
                return frames
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise InputError(f"{path} is damaged, or is not this scan's. Run the scan again.")

    @cached_property
    def cameras(self) -> list[Camera]:
        return [
            record.camera(np.zeros(2)) for record in read_records(self.needed("transforms.json"))
        ]

    @cached_property
    def _asset(self) -> Asset:
        return read_unmoved(self.needed("object.glb"))

    @cached_property
    def mesh(self) -> trimesh.Trimesh:
        """Textured, in the cameras' frame, with every joint at 0."""
        asset, material = self._asset, PBRMaterial(baseColorTexture=self.texture, metallicFactor=0)
        visual = trimesh.visual.TextureVisuals(asset.uv, material)
        return trimesh.Trimesh(
            asset.vertices, asset.faces, vertex_normals=asset.normals, visual=visual, process=False
        )

    @property
    def texture(self) -> Image.Image:
        return self._asset.maps["texture"]

    @property
    def uv(self) -> np.ndarray:
        """From the texture's bottom left."""
        return self._asset.uv

    @property
    def parts(self) -> np.ndarray:
        """[N]: each vertex's heaviest bone."""
        return self._asset.parts

    @cached_property
    def joints(self) -> list[Joint]:
        described = self.report.get("joints", []) if self.has("object.glb") else []
        names = ["base", *(joint["child"] for joint in described)]
        return [
            Joint(
                joint["type"] == "revolute",
                np.array(joint["axis"]),
                np.array(joint["pivot"]),
                np.array([frame["joints"][joint["name"]] for frame in self.frames]),
                names.index(joint["parent"]),
            )
            for joint in described
        ]

    @property
    def cloud(self) -> np.ndarray:
        """[N, 3]: the points that discovery chose, if the scan came that far and kept them."""
        cloud: Any = trimesh.load(self.out / CLOUD) if self.has(CLOUD) else None
        return np.asarray(getattr(cloud, "vertices", np.zeros((0, 3))))
