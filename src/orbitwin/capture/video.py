"""Frames of a video file as a player shows them, one at a time."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path, PurePath

import av
import av.container
import av.filter
import numpy as np
from av.video.reformatter import Interpolation

from orbitwin.capture.colour import ColourSpace
from orbitwin.capture.source import MAX_PIXELS, Frame, PictureReader, fitted_size, turn_upright
from orbitwin.errors import InputError
from orbitwin.geometry.points import evenly
from orbitwin.runtime.threads import WORKERS

MAX_MINUTES = 30
_COPY_AGAIN = "Copy it again from the camera, or give a folder of photos."
_UNTAGGED, _PROGRESSIVE = 2, 1  # FFmpeg's numbers for a colour matrix, and for a field order
_HD_SIDE = 1280  # pixels, from which players take untagged video for BT.709, not BT.601
_PEAK_SAMPLES, _PEAK_SIDE = 16, 320  # frames; pixels
_SCALING = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


class Video:
    is_clip = True

    def __init__(self, path: Path, name: PurePath) -> None:
        self.path, self.name = path, name
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. {_COPY_AGAIN}")
        with self._opened() as (container, stream):
            self.count, self.seconds, self._intra_count = self._read_through(container, stream)
            may_have_fields = stream.codec_context.field_order > _PROGRESSIVE
        if may_have_fields:  # each in a packet of its own
            with self._opened() as (container, stream):
                self.count = sum(1 for _ in _decode(container.demux(stream)))

    def frames(self, wanted: Collection[int]) -> Iterator[tuple[Frame, PictureReader]]:
        with self._opened() as (container, stream):
            aspect, rate = float(stream.sample_aspect_ratio or 1), float(stream.guessed_rate or 30)
            start = float((stream.start_time or 0) * (stream.time_base or 0))
            pictures = _deinterlace(_decode(container.demux(stream)))
            time, orientation = -1 / rate, 0
            for index, picture in enumerate(itertools.islice(pictures, max(wanted) + 1)):
                # Stamps may be missing, or start again where recordings were joined.
                stamp = -np.inf if picture.pts is None else picture.time - start
                time = stamp if stamp > time else time + 1 / rate
                orientation = orientation or _orientation(picture)
                if index in wanted:
                    size = round(picture.width * aspect), picture.height
                    width, height = size[:: -1 if orientation > 4 else 1]
                    frame = Frame(index, time, width=width, height=height)
                    yield frame, partial(self._read, picture, aspect, orientation)

    def _read(
        self, picture: av.VideoFrame, aspect: float, orientation: int, longest: int
    ) -> np.ndarray:
        space = _colour_space(picture)
        if space.is_srgb:
            return turn_upright(_scale(picture, aspect, longest, "rgb24"), orientation)
        peak = self._peak if space.is_hdr else 1
        signal = _scale(picture, aspect, longest, "rgb48le")
        return turn_upright(space.convert(signal, peak), orientation)

    @cached_property
    def _peak(self) -> float:
        """One for the whole clip, so that a surface keeps its colour from frame to frame."""
        chosen = set(evenly(self._intra_count, _PEAK_SAMPLES).tolist())
        with self._opened() as (container, stream):
            intra = (p for p in container.demux(stream) if p.is_keyframe or not p.size)
            pictures = _decode(p for k, p in enumerate(intra) if k in chosen or not p.size)
            peaks = [
                _colour_space(own).measure_peak(_scale(own, 1, _PEAK_SIDE, "rgb48le"))
                for own in pictures
            ]
        return max(peaks, default=1.0)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
        try:
            # Absolute, so that a name with a colon is not taken for a protocol.
            with av.open(str(self.path.resolve()), metadata_errors="replace") as container:
                stream = self._choose_stream(container)
                stream.thread_type, stream.thread_count = "AUTO", WORKERS
                yield container, stream
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path} is not a video, or is cut off ({error.strerror}). {_COPY_AGAIN}"
            ) from None

    def _choose_stream(self, container: av.container.InputContainer) -> av.VideoStream:
        """As FFmpeg does: the default track, or else the largest."""
        flag = av.stream.Disposition
        streams = [
            s
            for s in container.streams.video
            if s.codec_context and not s.disposition & flag.attached_pic
        ]
        # FFmpeg is willing to show a text file as a video of its characters.
        if not streams or container.format.name == "tty":
            raise InputError(f"{self.path} is not a video. Give a video or a folder of photos.")
        return max(streams, key=lambda s: (bool(s.disposition & flag.default), s.width * s.height))

    def _read_through(
        self, container: av.container.InputContainer, stream: av.VideoStream
    ) -> tuple[int, float, int]:
        """Frames, seconds and intra frames. Nothing is decoded, so a file that ends too early is
        refused at once."""
        # An AVI's duration is only its frame count, which recorders often leave wrong.
        declared = (container.format.name != "avi") * (container.duration or 0) / av.time_base
        self._check_limits(stream, declared)
        count, intra_count, reached = 0, 0, 0.0
        for packet in container.demux():
            if packet.stream.index == stream.index and packet.size:
                count += not packet.is_discard  # as an edit list leaves those before its start
                intra_count += packet.is_keyframe
            if packet.pts is not None and packet.time_base:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                reached = max(reached, float(end))
        if count == 0 or 0 < reached < 0.97 * declared - 0.2:
            raise InputError(
                f"{self.path} is cut off: it ends at {reached:.1f} s of {declared:.1f} s. "
                + _COPY_AGAIN
            )
        seconds = max(declared, count / float(stream.guessed_rate or 30))
        self._check_limits(stream, declared or seconds)
        return count, seconds, intra_count

    def _check_limits(self, stream: av.VideoStream, seconds: float) -> None:
        if seconds > 60 * MAX_MINUTES or stream.width * stream.height > MAX_PIXELS:
            raise InputError(
                f"{self.path} has {seconds / 60:.0f} minutes of {stream.width}x{stream.height}; "
                f"the limits are {MAX_MINUTES} minutes and {MAX_PIXELS // 10**6} megapixels. "
                "Trim it to the walk round the object, or scale it down."
            )


def _decode(packets: Iterable["av.Packet[av.VideoStream]"]) -> Iterator[av.VideoFrame]:
    """A damaged packet costs its own frame only."""
    for packet in packets:
        try:
            yield from packet.decode()
        except av.FFmpegError:
            continue


def _deinterlace(pictures: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """One frame for each, at the time of its first field."""
    kinds = itertools.groupby(
        pictures, lambda p: (p.interlaced_frame, p.width, p.height, p.format.name, p.time_base)
    )
    for (is_interlaced, width, height, format, tick), run in kinds:
        if not is_interlaced:
            yield from run
            continue
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(width=width, height=height, format=format, time_base=tick),
            graph.add("bwdif", "mode=send_frame"),
            graph.add("buffersink"),
        ).configure()
        for picture in itertools.chain(run, [None]):
            graph.vpush(picture)
            with contextlib.suppress(av.BlockingIOError, av.EOFError):
                while True:
                    yield graph.vpull()


def _orientation(picture: av.VideoFrame) -> int:
    """The display matrix as the nearest of EXIF's eight."""
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    swaps = abs(b) + abs(c) > abs(a) + abs(d)
    across, down = (c, b) if swaps else (a, d)
    return 4 * swaps + [[1, 4], [2, 3]][across < 0][down < 0]


def _colour_space(picture: av.VideoFrame) -> ColourSpace:
    return ColourSpace(picture.color_primaries, picture.color_trc)


def _scale(picture: av.VideoFrame, aspect: float, longest: int, format: str) -> np.ndarray:
    width, height = fitted_size(picture.width * aspect, picture.height, longest)
    is_hd = picture.colorspace == _UNTAGGED and max(picture.width, picture.height) >= _HD_SIDE
    return picture.to_ndarray(
        width=width,
        height=height,
        format=format,
        src_colorspace="ITU709" if is_hd else None,
        interpolation=_SCALING,
        threads=1,
    )
