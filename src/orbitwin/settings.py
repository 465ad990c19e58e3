"""The quality presets. A stage's settings are part of the key that its result is stored under."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from orbitwin.errors import InputError

Choice = TypeVar("Choice", bound=StrEnum)

MAX_PARTS = 10
TEXTURE_SIDES = 256, 8192  # the least and the most
SEGMENTERS = "ncut", "transformer"
SEGMENTER = "ncut"


class Quality(StrEnum):
    PREVIEW = "preview"
    STANDARD = "standard"
    HIGH = "high"


class Until(StrEnum):
    FRAMES = "frames"
    CAMERAS = "cameras"
    DISCOVER = "discover"


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


class Format(StrEnum):
    OBJ = "obj"
    PLY = "ply"
    STL = "stl"
    USDZ = "usdz"
    URDF = "urdf"
    MJCF = "mjcf"
    COLMAP = "colmap"
    NERFSTUDIO = "nerfstudio"


class Up(StrEnum):
    Y = "y"
    Z = "z"


class Units(StrEnum):
    M = "m"
    MM = "mm"


class Paper(StrEnum):
    A4 = "a4"
    LETTER = "letter"
    A3 = "a3"


def choice(kind: type[Choice], word: str) -> Choice:
    try:
        return kind(word)
    except ValueError as error:
        raise InputError(f"{error}. The choices are {', '.join(kind)}.") from None


@dataclass(frozen=True)
class FrameSettings:
    fewest: int  # key frames of a video that moves little
    most: int  # key frames of any input
    longest_side: int  # pixels


@dataclass(frozen=True)
class CameraSettings:
    features: int  # for each frame, in the first try
    longest_side: int  # pixels of the picture that features are found in


@dataclass(frozen=True)
class CloudSettings:
    views: int  # that get a depth map of the whole scene
    feature_views: int  # that get DINOv2 features, and a mask of what stands still


@dataclass(frozen=True)
class MaskSettings:
    probes: int  # views that the salient points prompt
    views: int  # that get a mask of all parts, where there are joints


@dataclass(frozen=True)
class ViewSettings:
    views: int  # that the surface is fitted to
    object_pixels: int  # across the box's diagonal, at most


@dataclass(frozen=True)
class FitSettings:
    voxels: int  # across the box's diagonal, at the finest level
    steps: tuple[int, ...]  # for each level; each has voxels half as large as the last


@dataclass(frozen=True)
class MeshSettings:
    triangles: int
    texture_side: int


@dataclass(frozen=True)
class Preset:
    frames: FrameSettings
    cameras: CameraSettings
    cloud: CloudSettings
    masks: MaskSettings
    views: ViewSettings
    fit: FitSettings
    mesh: MeshSettings


PRESETS = {
    Quality.PREVIEW: Preset(
        FrameSettings(40, 100, 1024),
        CameraSettings(1500, 800),
        CloudSettings(32, 14),
        MaskSettings(5, 14),
        ViewSettings(36, 360),
        FitSettings(120, (120,)),
        MeshSettings(15_000, 1024),
    ),
    Quality.STANDARD: Preset(
        FrameSettings(60, 140, 1600),
        CameraSettings(2500, 1024),
        CloudSettings(48, 24),
        MaskSettings(6, 24),
        ViewSettings(60, 800),
        FitSettings(180, (200,)),
        MeshSettings(40_000, 2048),
    ),
    Quality.HIGH: Preset(
        FrameSettings(100, 200, 2400),
        CameraSettings(4000, 1600),
        CloudSettings(100, 60),
        MaskSettings(10, 60),
        ViewSettings(100, 1100),
        FitSettings(440, (400, 128)),
        MeshSettings(120_000, 4096),
    ),
}
