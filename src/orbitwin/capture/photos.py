"""Photos of a folder and its subfolders, in natural order."""

import contextlib
import hashlib
import io
import math
import re
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps

from orbitwin.capture.source import MAX_PIXELS, Frame, PictureReader, fitted_size
from orbitwin.errors import InputError

MAX_PHOTOS = 5000
_SUFFIXES = {".jpg", ".jpeg", ".png", ".heic", ".heif", ".avif", ".tif", ".tiff", ".webp", ".bmp"}
_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)

pillow_heif.register_heif_opener()


class DamagedPhotoError(Exception):
    """One photo cannot be read; the others may do."""


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def photo_paths(folder: Path) -> list[Path]:
    """Relative paths, with `img2` before `img10`, less hidden files and other kinds of file."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    photos = [
        path for path in found if is_photo(path) and not any(p.startswith(".") for p in path.parts)
    ]
    return sorted(photos, key=_natural_order)


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split(r"(\d+)", path.as_posix().casefold())
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path.as_posix()


class PhotoFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paths = photo_paths(folder)
        self.expected_count = len(self.paths)
        if not self.paths:
            raise InputError(
                f"{folder} holds no photos. Give a folder of JPEG, PNG, HEIC, AVIF, TIFF or WebP "
                "files, or the path of a video."
            )
        if len(self.paths) > MAX_PHOTOS:
            raise InputError(
                f"{folder} holds {len(self.paths)} photos; the limit is {MAX_PHOTOS}. "
                "Give a folder with only the photos of one object."
            )
        for path in self.paths:  # only to refuse now, not halfway, one that is too large
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                opened(folder / path).close()

    def __iter__(self) -> Iterator[tuple[Frame, PictureReader]]:
        for index, path in enumerate(self.paths):
            try:
                with opened(self.folder / path) as photo:
                    frame = _described(photo, index, path)
            except (OSError, SyntaxError, ValueError):
                frame = Frame(index, source_name=path.as_posix())  # its reader tells of the damage
            yield frame, partial(_upright_srgb, self.folder / path)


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


def _described(photo: Image.Image, index: int, path: Path) -> Frame:
    exif = photo.getexif()
    details = exif.get_ifd(ExifTags.IFD.Exif)
    focal_35mm = float(details.get(ExifTags.Base.FocalLengthIn35mmFilm) or 0)
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    width, height = photo.size[
        :: -1 if orientation in (5, 6, 7, 8) and photo.format != "TIFF" else 1
    ]
    lens = (exif.get(ExifTags.Base.Model), details.get(ExifTags.Base.FocalLength), focal_35mm)
    return Frame(
        index,
        source_name=path.as_posix(),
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
