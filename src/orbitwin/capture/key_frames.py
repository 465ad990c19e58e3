"""The first stage: two passes over the input, one to measure and one to write the chosen frames."""

import shutil
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from orbitwin.capture import selection
from orbitwin.capture.files import fingerprint
from orbitwin.capture.photos import DamagedPhotoError
from orbitwin.capture.source import Frame, PictureReader, Source, number_shots
from orbitwin.errors import InputError, ScanError
from orbitwin.geometry.points import evenly
from orbitwin.runtime import progress, store
from orbitwin.runtime.threads import WORKERS, in_parallel
from orbitwin.settings import FrameSettings

MIN_FRAMES = 8
_MIN_TRAVEL = 0.05  # picture diagonals
_MIN_SIDE = 64
_ENOUGH_MEASURED, _MEASURED_STEP = 800, 0.012  # frames; picture diagonals
_MASKED_KEYS = 6
_WALK_ROUND = "Walk once round the object for 20 to 40 seconds, or take 30 or more photos."


@dataclass(frozen=True)
class KeyFrames:
    frames: list[Frame]
    source_count: int
    is_video: bool  # some are from a clip; `number_shots` tells where the cuts are
    warnings: list[str]
    digest: str = ""  # of their image files

    @property
    def is_one_clip(self) -> bool:
        return not number_shots(self.frames).any()

    def serve(self, out: Path, needs: "Needs") -> bool:
        """Whether they are those that are needed, and `out` holds their images as written. Other
        frames that an earlier scan left there are removed."""
        for path in set(out.glob("images/*")) - {out / frame.image_path for frame in self.frames}:
            path.unlink()
        indices = {frame.source_index for frame in self.frames}
        return not needs.lacking(indices) and fingerprint(out / "images") == self.digest


@dataclass(frozen=True)
class Needs:
    """Frames that the user's options speak of, by source index."""

    pointed: frozenset[int] = frozenset()  # each must be a key frame
    masked: frozenset[int] = frozenset()  # a few must be
    only: frozenset[int] = frozenset()  # if any, those that have a known camera

    def lacking(self, chosen: set[int]) -> set[int]:
        masked = sorted(self.masked & self.only if self.only else self.masked)
        few = {masked[k] for k in evenly(len(masked), _MASKED_KEYS)}
        return {*self.pointed, *(few if len(self.masked & chosen) < len(few) else ())} - chosen


def extract_key_frames(
    source: Source, out: Path, settings: FrameSettings, needs: Needs
) -> KeyFrames:
    """Writes them to `out`/images, which is emptied first."""
    shutil.rmtree(out / "images", ignore_errors=True)
    for note in source.notes:
        progress.say(f"  {note}")
    odometer = selection.Odometer()
    indices, travel, sharp, warnings = _survey(source, needs, odometer)
    if len(indices) < MIN_FRAMES:
        found = f"Only {len(indices)} frames could be read; {MIN_FRAMES} is the least."
        raise ScanError(" ".join([*warnings, found, _WALK_ROUND]))
    source_count = source.expected_count if source.has_clips else len(indices)
    if needs.only:
        indices, travel, sharp = (
            own[np.isin(indices, list(needs.only))] for own in (indices, travel, sharp)
        )
        if len(indices) < MIN_FRAMES:
            raise InputError(
                f"Only {len(indices)} frames have a known camera. Give the input that they are of."
            )
    is_photo = np.isin(indices, list(source.photos))
    chosen = _choose(indices, travel, sharp, is_photo, settings, odometer.enough(settings.fewest))
    if travel[-1] < _MIN_TRAVEL or len(chosen) < MIN_FRAMES:
        raise ScanError(
            f"Almost nothing moves in these {len(indices)} frames, so they show no depth. "
            + _WALK_ROUND
        )
    chosen |= needs.lacking(chosen) & set(indices.tolist())

    def save(found: tuple[Frame, PictureReader]) -> Frame:
        frame, read = found
        with store.replacing(out / frame.image_path) as path:
            Image.fromarray(read(settings.longest_side)).save(path, quality=96, subsampling=0)
        return frame

    frames = list[Frame]()
    waiting = progress.track(source.frames(chosen), "saving key frames", len(chosen))
    while batch := list(islice(waiting, 2 * WORKERS)):  # no more, as decoded frames are large
        frames += in_parallel(save, batch)
    is_video = not all(frame.source_name for frame in frames)
    return KeyFrames(frames, source_count, is_video, warnings, fingerprint(out / "images"))


def _choose(
    indices: np.ndarray,
    travel: np.ndarray,
    sharp: np.ndarray,
    is_photo: np.ndarray,
    settings: FrameSettings,
    enough: int,
) -> set[int]:
    steps = np.diff(travel, prepend=0.0)

    def among(own: np.ndarray, fewest: int, most: int) -> set[int]:
        if not own.any():
            return set()
        kept = selection.choose(np.cumsum(steps[own]), sharp[own], fewest, most)
        return set(indices[own][kept].tolist())

    # Each photo was taken on purpose, so all are kept that the budget allows.
    budget = settings.most if is_photo.all() else settings.most // 2
    photos = among(is_photo, budget, budget)
    left = min(settings.most - len(photos), enough)
    return photos | among(~is_photo, min(settings.fewest, left), left)


def _survey(
    source: Source, needs: Needs, odometer: selection.Odometer
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """A long video's frames are measured the more seldom, the slower the picture moves."""
    indices, travel, sharp, warnings = [], [], [], []
    widest = source.expected_count // _ENOUGH_MEASURED + 1
    needed, due = needs.lacking(set()) | needs.only | set(source.starts), 0
    of_photos = in_parallel(lambda p: _thumbnail(next(p.frames([0]))[1]), source.photos.values())
    decoded = np.zeros(source.expected_count, bool)
    for frame, read in progress.track(source, "measuring motion", source.expected_count):
        decoded[frame.source_index] = True
        if frame.source_index < due and frame.source_index not in needed:
            continue
        if (grey := next(of_photos) if frame.source_name else _thumbnail(read)) is None:
            warnings.append(f"{frame.source_name} is damaged and was skipped.")
            continue
        if min(grey.shape) < _MIN_SIDE:
            if not frame.source_name:
                raise ScanError("The video is too small or narrow to scan. Film at 720p or more.")
            warnings.append(f"{frame.source_name} is too small or narrow and was skipped.")
            continue
        indices.append(frame.source_index)
        travel.append(odometer.advance(grey))
        sharp.append(selection.sharpness(grey))
        speed = np.ptp(travel[-2:]) / max(np.ptp(indices[-2:]), 1)
        due = frame.source_index + min(int(_MEASURED_STEP / (speed + 1e-9)), widest)
    for shot, start in zip(source.shots, source.starts, strict=True):
        if lost := np.sum(~decoded[start : start + shot.count]):
            warnings.append(
                f"{shot.name} is damaged: {lost} of its {shot.count} frames could not be read."
            )
    if not indices:
        raise InputError(" ".join([*warnings[:3], "No frame could be read. Copy the input again."]))
    return np.array(indices), np.array(travel), np.array(sharp), warnings


def _thumbnail(read: PictureReader) -> np.ndarray | None:
    try:
        return cv2.cvtColor(read(selection.THUMBNAIL), cv2.COLOR_RGB2GRAY)
    except DamagedPhotoError:
        return None


def read_image(out: Path, frame: Frame) -> np.ndarray:
    with Image.open(out / frame.image_path) as image:
        return np.asarray(image)


def image_size(out: Path, frame: Frame) -> np.ndarray:
    with Image.open(out / frame.image_path) as image:
        return np.array(image.size)
