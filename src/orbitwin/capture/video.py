"""Frames of a video file, one at a time."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path, PurePath

import av
import av.container
import numpy as np

from orbitwin.capture import hdr
from orbitwin.capture.source import MAX_PIXELS, Frame, PictureReader, fitted_size
from orbitwin.errors import InputError
from orbitwin.runtime.threads import WORKERS

MAX_MINUTES = 30
_COPY_AGAIN = "Copy it again from the camera, or give a folder of photos."


class Video:
    is_clip = True

    def __init__(self, path: Path, name: PurePath) -> None:
        self.path, self.name = path, name
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty. {_COPY_AGAIN}")
        try:
            with self._open() as container:
                self.count, self.seconds = self._count_packets(container)
        except av.FFmpegError as error:
            raise InputError(
                f"{path} is not a video, or is cut off ({error.strerror}). {_COPY_AGAIN}"
            ) from None

    def frames(self, wanted: Collection[int]) -> Iterator[tuple[Frame, PictureReader]]:
        index = 0
        try:
            with self._open() as container:
                stream = self._picture_stream(container)
                stream.thread_type, stream.thread_count = "AUTO", WORKERS
                aspect = float(stream.sample_aspect_ratio or 1)
                start = float((stream.start_time or 0) * (stream.time_base or 0))
                for index, picture in enumerate(container.decode(stream)):
                    if index not in wanted:
                        continue
                    rate = float(stream.guessed_rate or 30)
                    time = index / rate if picture.pts is None else picture.time - start
                    size = round(picture.width * aspect), picture.height
                    width, height = size[:: -1 if round(picture.rotation / 90) % 2 else 1]
                    frame = Frame(index, time, width=width, height=height)
                    yield frame, partial(_upright_srgb, picture, aspect)
        except av.FFmpegError as error:
            raise InputError(
                f"{self.path} is damaged after frame {index} ({error.strerror}). {_COPY_AGAIN}"
            ) from None

    def _open(self) -> av.container.InputContainer:
        # Absolute, so that a name with a colon is not taken for a protocol.
        return av.open(str(self.path.resolve()), metadata_errors="replace")

    def _picture_stream(self, container: av.container.InputContainer) -> av.VideoStream:
        cover = av.stream.Disposition.attached_pic
        streams = [s for s in container.streams.video if not s.disposition & cover]
        # FFmpeg is willing to show a text file as a video of its characters.
        if not streams or container.format.name == "tty" or streams[0].codec_context is None:
            raise InputError(f"{self.path} is not a video. Give a video or a folder of photos.")
        return streams[0]

    def _count_packets(self, container: av.container.InputContainer) -> tuple[int, float]:
        """Read through without decoding, to refuse a file at once if it ends too early."""
        stream = self._picture_stream(container)
        # An AVI's duration is only its frame count, which recorders often leave wrong.
        declared = (container.format.name != "avi") * (container.duration or 0) / av.time_base
        self._check_limits(stream, declared)
        count, reached = 0, 0.0
        for packet in container.demux():
            count += packet.stream.index == stream.index and packet.size > 0
            if packet.pts is not None and packet.time_base:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                reached = max(reached, float(end))
        if count == 0 or 0 < reached < 0.97 * declared - 0.2:
            raise InputError(
                f"{self.path} is cut off: it ends at {reached:.1f} s of {declared:.1f} s. "
                + _COPY_AGAIN
            )
        self._check_limits(stream, seconds := declared or count / float(stream.guessed_rate or 30))
        return count, seconds

    def _check_limits(self, stream: av.VideoStream, seconds: float) -> None:
        if seconds > 60 * MAX_MINUTES or stream.width * stream.height > MAX_PIXELS:
            raise InputError(
                f"{self.path} has {seconds / 60:.0f} minutes of {stream.width}x{stream.height}; "
                f"the limits are {MAX_MINUTES} minutes and {MAX_PIXELS // 10**6} megapixels. "
                "Trim it to the walk round the object, or scale it down."
            )


def _upright_srgb(picture: av.VideoFrame, aspect: float, longest: int) -> np.ndarray:
    width, height = fitted_size(picture.width * aspect, picture.height, longest)
    is_hdr = picture.color_trc in (hdr.PQ, hdr.HLG)
    scaling = av.video.reformatter.Interpolation
    pixels = picture.to_ndarray(
        width=width,
        height=height,
        format="rgb48le" if is_hdr else "rgb24",
        interpolation=scaling.BICUBIC | scaling.ACCURATE_RND | scaling.FULL_CHR_H_INT,
    )
    if is_hdr:
        pixels = hdr.srgb_from_hdr(pixels.astype(np.float32) / 65535, picture.color_trc)
    return np.ascontiguousarray(np.rot90(pixels, round(picture.rotation / 90)))
