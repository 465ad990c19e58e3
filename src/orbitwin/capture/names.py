"""Which photo another file means, when it names one in its own way."""

import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePath, PurePosixPath

from orbitwin.capture.source import Source
from orbitwin.errors import InputError


class PhotoNames:
    """A name matches by as many of its last folders as it takes, with or without its suffix."""

    def __init__(self, paths: Sequence[PurePath] | Mapping[int, PurePath]) -> None:
        self._paths = paths if isinstance(paths, Mapping) else dict(enumerate(paths))
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for index, path in self._paths.items():
            self._by_name[_plain(path.name)].append(index)
            self._by_stem[_plain(path.stem)].append(index)

    @staticmethod
    def of(source: Source) -> "PhotoNames":
        """By source index."""
        return PhotoNames({index: photo.name for index, photo in source.photos.items()})

    def index_of(self, name: PurePath, where: str) -> int | None:
        """`where` says who gave the name."""
        found = (
            self._by_name.get(_plain(name.name))
            or self._by_name.get(_plain(name.stem))  # COLMAP's masks: photo.jpg.png
            or self._by_stem.get(_plain(name.name))  # instant-ngp leaves the suffix off
            or self._by_stem.get(_plain(name.stem))
        )
        if not found:
            return None
        likeness = [_likeness(name.parent, self._paths[index].parent) for index in found]
        best = [index for index, own in zip(found, likeness, strict=True) if own == max(likeness)]
        if len(best) > 1:
            first, second = (self._paths[index].as_posix() for index in best[:2])
            raise InputError(f"{name} in {where} may mean {first} or {second}. Name it in full.")
        return best[0]

    def match_either(
        self, photos: Sequence[str], key_frames: Sequence[str], where: str
    ) -> list[int | None]:
        """A scan knows each picture by two names, and its key frames may come back as photos."""
        first = [self.index_of(PurePosixPath(name), where) for name in photos]
        if None not in first:
            return first
        second = [self.index_of(PurePosixPath(name), where) for name in key_frames]
        return min(first, second, key=lambda indices: indices.count(None))


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _likeness(given: PurePath, photo: PurePath) -> tuple[int, int]:
    """The last folders in common, then the fewer of the photo's that are left over."""
    shared = 0
    for a, b in zip(reversed(given.parts), reversed(photo.parts), strict=False):
        if _plain(a) != _plain(b):
            break
        shared += 1
    return shared, shared == len(photo.parts)
