"""Reading cameras from a COLMAP model, or from nerfstudio's or instant-ngp's transforms.json."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.optimize import least_squares

from orbitwin.errors import InputError
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import OPENGL_FROM_OPENCV, unit
from orbitwin.motion.sfm.colmap_text import ColmapImage, read_text_model
from orbitwin.runtime.processes import run_child

# COLMAP's parameters by model, in its order. The names are nerfstudio's.
_PARAMETERS = {
    "SIMPLE_PINHOLE": "fl_x cx cy",
    "PINHOLE": "fl_x fl_y cx cy",
    "SIMPLE_RADIAL": "fl_x cx cy k1",
    "RADIAL": "fl_x cx cy k1 k2",
    "OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2",
    "FULL_OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "SIMPLE_RADIAL_FISHEYE": "fl_x cx cy k1",
    "RADIAL_FISHEYE": "fl_x cx cy k1 k2",
    "OPENCV_FISHEYE": "fl_x fl_y cx cy k1 k2 k3 k4",
}
_DISTORTION = "k1", "k2", "k3", "k4", "p1", "p2"  # in the order of nerfstudio's distortion_params
_NUMBERS = (
    *_DISTORTION,
    "k5",
    "k6",
    "w",
    "h",
    "fl_x",
    "fl_y",
    "cx",
    "cy",
    "camera_angle_x",
    "camera_angle_y",
)
_MOST_MISFIT = 0.0005  # of the picture's diagonal


@dataclass(frozen=True)
class Record:
    name: str  # of its picture
    source_index: int  # -1 unless orbitwin wrote the file
    world_from_camera: np.ndarray  # [4, 4], in OpenCV's axes
    model: str
    lens: dict[str, float]
    joints: dict[str, float] = field(default_factory=dict)
    file_path: str = ""  # in a transforms.json; orbitwin's has the key frame here, not the photo

    def camera(self, usual_size: np.ndarray) -> Camera:
        """`usual_size` is that of the picture, for a file that gives none."""
        lens = self.lens
        size = np.array([lens.get("w", usual_size[0]), lens.get("h", usual_size[1])])
        across = (
            lens["fl_x"] if "fl_x" in lens else size[0] / 2 / np.tan(lens["camera_angle_x"] / 2)
        )
        down = size[1] / 2 / np.tan(angle / 2) if (angle := lens.get("camera_angle_y")) else across
        centre = np.array([lens.get("cx", size[0] / 2), lens.get("cy", size[1] / 2)])
        focal = np.array([across, lens.get("fl_y", down)])
        k1, k2, p1, p2, *higher = (
            lens.get(k, 0.0) for k in ["k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"]
        )
        camera = Camera(
            self.world_from_camera,
            focal,
            centre,
            np.array([k1, k2]),
            size.round().astype(int),
            np.array([p1, p2]) * ("FISHEYE" not in self.model),
            "FISHEYE" in self.model,
        )
        return self._nearest(camera) if any(higher) else camera

    def _bend(self, squared: np.ndarray) -> np.ndarray:
        """The radial factor. k4 goes with r⁸, but in OpenCV's rational model it divides."""
        k = [1.0, *(self.lens.get(f"k{n}", 0.0) for n in range(1, 7))]
        if self.model == "FULL_OPENCV" or any(k[5:]):
            return polyval(squared, k[:4]) / polyval(squared, [1.0, *k[4:]])
        return polyval(squared, k[:5])

    def _nearest(self, camera: Camera) -> Camera:
        """The camera of our lens model that bends rays most like this one."""
        grid = np.moveaxis(np.mgrid[0:1:12j, 0:1:12j], 0, -1).reshape(-1, 2) * camera.size
        seen = (grid - camera.centre) / camera.focal
        # Rays that land near the grid, by inverting the radial part; then where exactly they land.
        radii = np.linspace(0, 1.5 if camera.is_fisheye else 3, 1000)  # angles, or their tangents
        bent = np.maximum.accumulate(radii * self._bend(radii**2))
        end = bent.argmax() + 1  # where the polynomial turns back
        radius = np.interp(np.hypot(*seen.T), bent[:end], radii[:end])[:, None]
        direction = unit(seen)
        rays = np.column_stack(
            [direction * (np.tan(radius) if camera.is_fisheye else radius), np.ones(len(seen))]
        )
        straight = replace(camera, world_from_camera=np.eye(4), radial=np.zeros(2))
        pixels = straight.project(rays)[0] + camera.focal * direction * radius * (
            self._bend(radius**2) - 1
        )

        def trial(values: np.ndarray) -> Camera:
            return replace(
                camera,
                focal=camera.focal * (1 + values[0]),
                radial=values[1:3],
                tangential=values[3:] * (not camera.is_fisheye),
            )

        fit = least_squares(
            lambda values: (
                replace(trial(values), world_from_camera=np.eye(4)).project(rays)[0] - pixels
            ).ravel(),
            np.zeros(5),
        )
        if np.sqrt(np.mean(fit.fun**2)) > _MOST_MISFIT * np.hypot(*camera.size):
            raise InputError(
                f"The {self.model} lens of {self.name} bends too much for two radial terms. "
                "Undistort the pictures first, as `colmap image_undistorter` does."
            )
        return trial(fit.x)


def _camera_file(path: Path) -> Path:
    """The JSON that `path` stands for, or the cameras' file of the model in or under a folder."""
    if path.is_file() and path.suffix.lower() == ".json":
        return path
    folder = path.parent if path.is_file() else path
    for model in folder, folder / "0", folder / "sparse", folder / "sparse" / "0":
        for suffix in ".bin", ".txt":
            if all((model / f"{name}{suffix}").is_file() for name in ("cameras", "images")):
                return model / f"cameras{suffix}"
    if (folder / "transforms.json").is_file() and path.is_dir():
        return folder / "transforms.json"
    raise InputError(
        f"{path} holds no cameras. Give a transforms.json, or the folder of a COLMAP model."
    )


def read_records(path: Path) -> list[Record]:
    first = _camera_file(path)
    records = _from_json(first) if first.suffix.lower() == ".json" else _from_colmap(first)
    for record in records:
        rotation, lens = record.world_from_camera[:3, :3], record.lens
        if record.model not in _PARAMETERS:
            raise InputError(
                f"{first} has a camera of the model {record.model}. These can be used: "
                f"{', '.join(_PARAMETERS)}."
            )
        if not np.isfinite([*record.world_from_camera.ravel(), *lens.values()]).all():
            raise InputError(
                f"In {first}, the camera of {record.name} has a number that is not finite."
            )
        if not (
            np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) and np.linalg.det(rotation) > 0
        ):
            raise InputError(
                f"In {first}, the matrix of {record.name} is no camera pose: it mirrors or shears."
            )
        sizes = [lens[key] for key in ("w", "h", "fl_x", "fl_y", "camera_angle_x") if key in lens]
        if not {"fl_x", "camera_angle_x"} & set(lens) or min(sizes) <= 0:
            raise InputError(
                f"In {first}, {record.name} needs a positive size and fl_x or camera_angle_x."
            )
    return records


def _from_json(path: Path) -> list[Record]:
    try:
        document = json.loads(path.read_bytes())
        return [_from_entry(document | frame) for frame in document["frames"]]
    except KeyError as error:
        raise InputError(f"{path} lacks {error}, which nerfstudio and instant-ngp write.") from None
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{path} is not a transforms.json that can be read ({error}).") from None


def _from_entry(entry: dict[str, Any]) -> Record:
    if terms := entry.get("distortion_params"):
        if len(terms) != len(_DISTORTION):
            raise ValueError(f"distortion_params must be {', '.join(_DISTORTION)}")
        entry = entry | dict(zip(_DISTORTION, terms, strict=True))
    pose = np.eye(4)
    pose[:3] = np.array(entry["transform_matrix"], float).reshape(-1, 4)[[0, 1, 2]]
    pose[:3, :3] /= (
        np.linalg.norm(pose[:3, :3], axis=0).mean() or 1
    )  # some tools scale the whole matrix
    usual_model = "OPENCV_FISHEYE" if entry.get("is_fisheye") else "OPENCV"
    return Record(
        entry.get("source_name", entry["file_path"]).replace("\\", "/"),
        int(entry.get("source_index", -1)),
        pose @ OPENGL_FROM_OPENCV,
        (entry.get("camera_model") or usual_model).strip().upper(),
        {key: float(entry[key]) for key in _NUMBERS if entry.get(key) is not None},
        {name: float(value) for name, value in entry.get("joints", {}).items()},
        entry["file_path"].replace("\\", "/"),
    )


def _from_colmap(cameras: Path) -> list[Record]:
    folder = cameras.parent
    if cameras.suffix == ".txt":
        images = read_text_model(folder)
    else:
        reader = "orbitwin.motion.sfm.colmap_reader"
        images = run_child(reader, str(folder.resolve()), list[ColmapImage])
    for image in images:
        if len(names := _PARAMETERS.get(image.model, "").split()) not in (0, len(image.parameters)):
            raise InputError(
                f"In {cameras}, the {image.model} camera of {image.name} has "
                f"{len(image.parameters)} parameters, not {len(names)}. Export the model again."
            )
    return [
        Record(
            image.name.replace("\\", "/"),
            -1,
            image.world_from_camera,
            image.model,
            dict(
                zip(
                    f"w h {_PARAMETERS.get(image.model, '')}".split(),
                    [*image.size.tolist(), *image.parameters.tolist()],
                    strict=False,
                )
            ),
        )
        for image in images
    ]
