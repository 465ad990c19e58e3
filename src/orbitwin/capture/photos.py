"""One photo: what its tags say, and its pixels, upright and in sRGB."""

import contextlib
import hashlib
import io
import math
import warnings
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, JpegImagePlugin

from orbitwin.capture.colour import ColourSpace
from orbitwin.capture.source import MAX_PIXELS, Frame, PictureReader, fitted_size, turn_upright
from orbitwin.errors import InputError

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_FOCAL_RATIOS = 0.1, 40  # from a fisheye to a long telephoto; beyond, the tags are wrong
_END_OF_JPEG = b"\xff\xd9"
_DAMAGE = OSError, SyntaxError, ValueError, EOFError, RuntimeError  # as decoders report it

pillow_heif.register_heif_opener()


class DamagedPhotoError(Exception):
    """One photo cannot be read; the others may do."""


class Photo:
    is_clip, count = False, 1
    seconds = 0.2  # that it lasts in an animation, between clips

    def __init__(self, path: Path, name: PurePath) -> None:
        self.path, self.name = path, name
        self.sides, self._format = [0, 0], ""  # the shorter first; 0 if it is damaged
        with contextlib.suppress(*_DAMAGE), opened(path) as photo:
            self.sides, self._format = sorted(photo.size), photo.format or ""

    @property
    def is_lossy(self) -> bool:
        return self._format in ("JPEG", "MPO", "HEIF", "AVIF")

    @cached_property
    def frame(self) -> Frame:
        with contextlib.suppress(*_DAMAGE), opened(self.path) as photo:
            return _described(photo, self.name)
        return Frame(0, 0.0, self.name.as_posix())  # `read` tells of the damage

    def frames(self, wanted: Collection[int]) -> Iterator[tuple[Frame, PictureReader]]:
        yield self.frame, self.read

    def read(self, longest: int) -> np.ndarray:
        try:
            is_jpeg = self._format in ("JPEG", "MPO")
            with _decode_jpeg(self.path, longest) if is_jpeg else opened(self.path) as photo:
                width, height = self.sides[:: -1 if photo.width > photo.height else 1]
                size = fitted_size(width, height, longest)
                pixels = _in_srgb(photo, size, self.frame.has_alpha, self.path)
        except _DAMAGE as error:
            raise DamagedPhotoError from error
        # Pillow turns a TIFF by itself.
        return turn_upright(pixels, 1 if self._format == "TIFF" else self.frame.orientation)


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
    focal_35mm = _number(details.get(ExifTags.Base.FocalLengthIn35mmFilm))
    ratios = focal_35mm / _FULL_FRAME_DIAGONAL_MM, _by_sensor(details)
    tag = _number(exif.get(ExifTags.Base.Orientation))
    orientation = int(tag) if tag in range(1, 9) else 1
    width, height = photo.size[:: -1 if orientation > 4 and photo.format != "TIFF" else 1]
    lens = (exif.get(ExifTags.Base.Model), details.get(ExifTags.Base.FocalLength), focal_35mm)
    return Frame(
        0,
        0.0,
        name.as_posix(),
        lens=hashlib.sha256(repr(lens).encode()).hexdigest()[:12],  # no metadata reaches OUT
        focal_ratio=next((r for r in ratios if _FOCAL_RATIOS[0] < r < _FOCAL_RATIOS[1]), 0.0),
        width=width,
        height=height,
        orientation=orientation,
        has_alpha=photo.has_transparency_data and _cuts_something_out(photo),
    )


def _number(tag: Any) -> float:
    """0 for what is none: cameras also write 0/0, lists and words."""
    with contextlib.suppress(TypeError, ValueError, IndexError):
        number = float(tag[0] if isinstance(tag, tuple) else tag)
        return number if math.isfinite(number) else 0.0
    return 0.0


def _by_sensor(details: dict[int, Any]) -> float:
    """The focal ratio as larger cameras give it; 0 if they do not."""
    tag = ExifTags.Base
    millimetres = {2: 25.4, 3: 10.0, 4: 1.0}.get(details.get(tag.FocalPlaneResolutionUnit, 2), 0)
    focal, density, width, height = (
        _number(details.get(key))
        for key in (
            tag.FocalLength,
            tag.FocalPlaneXResolution,
            tag.ExifImageWidth,
            tag.ExifImageHeight,
        )
    )
    return focal * density / (millimetres * math.hypot(width, height) or math.inf)


def _cuts_something_out(photo: Image.Image) -> bool:
    """Not so an alpha channel that is opaque, or nearly: a screenshot's has round corners."""
    return 0.05 < float(np.mean(np.asarray(photo.convert("RGBA").getchannel("A")) < 128)) < 1


def _decode_jpeg(path: Path, longest: int) -> Image.Image:
    """Some cameras leave off the end marker. If more is missing, the decoder fills in grey."""
    data = path.read_bytes()
    photo = JpegImagePlugin.JpegImageFile(io.BytesIO(data + _END_OF_JPEG))
    photo.draft(None, fitted_size(*photo.size, longest))
    last_row = photo.crop((0, photo.height - 1, photo.width, photo.height))
    if not data.endswith(_END_OF_JPEG) and (np.asarray(last_row) == 128).all():
        raise EOFError
    return photo


def _in_srgb(photo: Image.Image, size: tuple[int, int], has_alpha: bool, path: Path) -> np.ndarray:
    """Scaled first, since the colours of a large photo take longer than its decoding."""
    profile, codes = photo.info.get("icc_profile"), photo.info.get("nclx_profile")
    space = codes and ColourSpace(codes["color_primaries"], codes["transfer_characteristics"])
    if space and space.is_hdr and photo.info["bit_depth"] > 8 and photo.mode == "RGB":
        signal = np.asarray(pillow_heif.open_heif(path, convert_hdr_to_8bit=False))
        signal = cv2.resize(signal, size, interpolation=cv2.INTER_AREA)
        return space.convert(signal, space.measure_peak(signal))
    if photo.format == "HEIF":
        photo.draft(None, size)  # its thumbnail, if that is large enough
    if photo.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    mode = {"L": "L", "LA": "L", "CMYK": "CMYK"}.get(photo.mode, "RGB")
    if has_alpha:
        # What was erased may still lie under the alpha, and must not come back in the output.
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "grey"), photo.convert("RGBA"))
    photo = photo.convert(mode).resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    if profile:
        with contextlib.suppress(ImageCms.PyCMSError):  # viewers too pass over a broken profile
            srgb = ImageCms.createProfile("sRGB")
            photo = (
                ImageCms.profileToProfile(photo, io.BytesIO(profile), srgb, outputMode="RGB")
                or photo
            )
    pixels = np.asarray(photo.convert("RGB"))
    if space and not space.is_srgb:
        signal = pixels * np.uint16(257)
        return space.convert(signal, space.measure_peak(signal))
    return pixels
