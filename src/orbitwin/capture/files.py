"""The kinds of file that hold footage, and the order that they are taken in."""

import hashlib
import os
import re
from pathlib import Path, PurePath

_PHOTOS = "jpg jpeg jpe jfif png heic heif hif avif tif tiff webp bmp"
_VIDEOS = "mp4 mov m4v mkv webm avi mts m2ts ts mpg mpeg 3gp wmv mxf flv ogv dv"
_RAW = "dng cr2 cr3 crw nef nrw arw sr2 raf orf rw2 rwl pef srw 3fr iiq x3f gpr raw"


def is_photo(path: PurePath) -> bool:
    return path.suffix[1:].lower() in _PHOTOS.split()


def is_video(path: PurePath) -> bool:
    return path.suffix[1:].lower() in _VIDEOS.split()


def is_raw(path: PurePath) -> bool:
    return path.suffix[1:].lower() in _RAW.split()


def list_files(folder: Path) -> list[Path]:
    """Relative paths in natural order, less hidden files. Links to folders are followed once."""
    found, visited = list[Path](), set(folder.resolve().parents)
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += [path.relative_to(folder) for path in paths if path.is_file()]
    return sorted(found, key=natural_order)


def photo_paths(folder: Path) -> list[Path]:
    return list(filter(is_photo, list_files(folder)))


def natural_order(path: PurePath) -> tuple[list[int | str], str]:
    """A key that puts `img2` before `img10`."""
    pieces = re.split(r"(\d+)", path.as_posix().casefold())
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path.as_posix()


def fingerprint(path: Path) -> str:
    """A digest of a file, or of a folder's photos, that is the same wherever it is moved."""
    digest = hashlib.sha256()
    for name in photo_paths(path) if path.is_dir() else [Path()]:
        with (path / name).open("rb") as file:
            digest.update(bytes(name) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
