"""One photo: what its tags say, and its pixels, upright and in sRGB."""

import hashlib
import io
import math
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps

from orbitwin.capture.source import MAX_PIXELS, Frame, PictureReader, fitted_size
from orbitwin.errors import InputError

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)

pillow_heif.register_heif_opener()


class DamagedPhotoError(Exception):
    """One photo cannot be read; the others may do."""


class Photo:
    is_clip, count = False, 1
    seconds = 0.2  # that it lasts in an animation, between clips

    def __init__(self, path: Path, name: PurePath) -> None:
        self.path, self.name = path, name
        self.frame = Frame(0, 0.0, name.as_posix())
        self.is_lossy = False
        try:
            with opened(path) as photo:
                self.frame = _described(photo, name)
                self.is_lossy = photo.format in ("JPEG", "MPO", "HEIF")
        except (OSError, SyntaxError, ValueError):
            pass  # `read` tells of the damage

    def frames(self, wanted: Collection[int]) -> Iterator[tuple[Frame, PictureReader]]:
        yield self.frame, self.read

    def read(self, longest: int) -> np.ndarray:
        return _upright_srgb(self.path, longest)


def opened(path: Path) -> Image.Image:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        try:
            photo = Image.open(path)
            if photo.width * photo.height <= MAX_PIXELS:
                return photo
            photo.close()
        except Image.DecompressionBombError:
            pass
    raise InputError(
        f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
    )


def _described(photo: Image.Image, name: PurePath) -> Frame:
    exif = photo.getexif()
    details = exif.get_ifd(ExifTags.IFD.Exif)
    focal_35mm = float(details.get(ExifTags.Base.FocalLengthIn35mmFilm) or 0)
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    width, height = photo.size[
        :: -1 if orientation in (5, 6, 7, 8) and photo.format != "TIFF" else 1
    ]
    lens = (exif.get(ExifTags.Base.Model), details.get(ExifTags.Base.FocalLength), focal_35mm)
    return Frame(
        0,
        0.0,
        name.as_posix(),
        lens=hashlib.sha256(repr(lens).encode()).hexdigest()[:12],  # no metadata reaches OUT
        focal_ratio=focal_35mm / _FULL_FRAME_DIAGONAL_MM or _by_sensor(details),
        width=width,
        height=height,
        orientation=orientation if isinstance(orientation, int) else 1,
        has_alpha=photo.has_transparency_data and _cuts_something_out(photo),
    )


def _by_sensor(details: dict[int, Any]) -> float:
    """The focal ratio as larger cameras give it; 0 if they do not."""
    tag = ExifTags.Base
    millimetres = {2: 25.4, 3: 10.0, 4: 1.0}.get(details.get(tag.FocalPlaneResolutionUnit, 2), 0)
    focal, density, width, height = (
        float(details.get(key) or 0)
        for key in (
            tag.FocalLength,
            tag.FocalPlaneXResolution,
            tag.ExifImageWidth,
            tag.ExifImageHeight,
        )
    )
    ratio = focal * density / (millimetres * math.hypot(width, height) or math.inf)
    return ratio if 0.2 < ratio < 20 else 0.0


def _cuts_something_out(photo: Image.Image) -> bool:
    """Not so an alpha channel that is opaque, or nearly: a screenshot's has round corners."""
    return 0.05 < float(np.mean(np.asarray(photo.convert("RGBA").getchannel("A")) < 128)) < 1


def _upright_srgb(path: Path, longest: int) -> np.ndarray:
    try:
        with opened(path) as stored:
            size = fitted_size(*stored.size, longest)
            stored.draft(None, size)
            photo = _in_srgb(ImageOps.exif_transpose(stored))
    except (OSError, SyntaxError, ValueError, EOFError, ImageCms.PyCMSError) as error:
        raise DamagedPhotoError from error
    size = size if (size[0] > size[1]) == (photo.width > photo.height) else size[::-1]
    return np.asarray(photo.resize(size, Image.Resampling.LANCZOS))


def _in_srgb(photo: Image.Image) -> Image.Image:
    profile = photo.info.get("icc_profile")
    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(photo.mode, "RGB")
    if photo.has_transparency_data and _cuts_something_out(photo):
        # What was erased may still lie under the alpha, and must not come back in the output.
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "grey"), photo.convert("RGBA"))
    photo = photo.convert(mode)
    if profile:
        srgb = ImageCms.createProfile("sRGB")
        photo = (
            ImageCms.profileToProfile(photo, io.BytesIO(profile), srgb, outputMode="RGB") or photo
        )
    return photo.convert("RGB")
