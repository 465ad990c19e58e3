"""The videos, zip archives and photo folders in a folder."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from orbitwin.capture.files import is_photo, is_video, list_files
from orbitwin.capture.key_frames import MIN_FRAMES
from orbitwin.errors import InputError
from orbitwin.runtime import progress, publishing


def find_captures(folder: Path, by_folder: bool = False) -> dict[str, Path]:
    """By name: the path within the folder, less a file's suffix unless two would then be alike."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give one that holds videos or folders of photos."
        )
    paths = [path.relative_to(folder) for path in _within(folder, by_folder, set())]
    if not paths:
        raise InputError(
            f"{folder} holds no video or folder of photos. For one capture, use `orbitwin scan`."
        )
    short = [path.with_suffix("") if _is_capture_file(path) else path for path in paths]
    taken = Counter(own.as_posix().casefold() for name in short for own in (name, *name.parents))
    return {
        (name if taken[name.as_posix().casefold()] == 1 else path).as_posix(): folder / path
        for name, path in zip(short, paths, strict=True)
    }


def _within(folder: Path, by_folder: bool, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    entries = _entries(folder)
    if photos := sum(map(is_photo, entries)):
        progress.say(f"Left out: {photos} loose photos in {folder}.")
    for path in entries:
        try:
            if not path.is_dir():
                yield from [path] * _is_capture_file(path)
            elif path.resolve() not in visited and not publishing.is_scan(path):
                is_one = _holds_footage(path) if by_folder else _is_photo_folder(path)
                yield from [path] if is_one else _within(path, by_folder, visited)
        except OSError:  # its scan says why, and the summary has a line for it
            yield path


def _is_photo_folder(folder: Path) -> bool:
    """Photos beside videos may be only their thumbnails."""
    entries = _entries(folder)
    has_more = any(entry.is_dir() or _is_capture_file(entry) for entry in entries)
    return sum(map(is_photo, entries)) >= (MIN_FRAMES if has_more else 1)


def _holds_footage(folder: Path) -> bool:
    return any(is_photo(name) or is_video(name) for name in list_files(folder))


def _is_capture_file(path: Path) -> bool:
    return is_video(path) or path.suffix.lower() == ".zip"


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
