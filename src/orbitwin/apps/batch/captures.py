"""The videos and photo folders in a folder."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from orbitwin.capture.files import is_photo
from orbitwin.capture.key_frames import MIN_FRAMES
from orbitwin.errors import InputError
from orbitwin.runtime import publishing

_VIDEOS = {".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".3gp"}


def find_captures(folder: Path) -> dict[str, Path]:
    """By name: the path within the folder, less a video's suffix unless two would then be alike."""
    if not folder.is_dir():
        raise InputError(
            f"{folder} is not a folder. Give one that holds videos or folders of photos."
        )
    paths = [path.relative_to(folder) for path in _within(folder, set())]
    if not paths:
        raise InputError(
            f"{folder} holds no video or folder of photos. For one capture, use `orbitwin scan`."
        )
    short = [path if (folder / path).is_dir() else path.with_suffix("") for path in paths]
    taken = Counter(own.as_posix().casefold() for name in short for own in (name, *name.parents))
    return {
        (name if taken[name.as_posix().casefold()] == 1 else path).as_posix(): folder / path
        for name, path in zip(short, paths, strict=True)
    }


def _within(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for path in _entries(folder):
        if not path.is_dir():
            yield from [path] * _is_video(path)
        elif path.resolve() not in visited and not publishing.is_scan(path):
            # A Live Photo's clip is no capture, and neither is a video's thumbnail.
            photos = sum(map(is_photo, entries := _entries(path)))
            has_more = any(entry.is_dir() or _is_video(entry) for entry in entries)
            yield from (
                [path] if photos >= (MIN_FRAMES if has_more else 1) else _within(path, visited)
            )


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in _VIDEOS
