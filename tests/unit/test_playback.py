"""Awkward videos give the frames that a player shows."""

import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from clips import encode, read_all, unlike

from orbitwin.capture.inputs import open_source
from orbitwin.capture.key_frames import Needs, extract_key_frames
from orbitwin.settings import FrameSettings


@pytest.fixture(scope="module")
def pan():
    """24 pictures, each 4 pixels on from the last."""
    rng = np.random.default_rng(0)
    wall = cv2.resize(rng.integers(40, 215, (12, 28, 3), np.uint8), (224, 96), None, 0, 0, 2)
    return [wall[:, 4 * k : 4 * k + 128].copy() for k in range(24)]


def add_track(container, pictures, options=None, **settings):
    height, width = pictures[0].shape[:2]
    options = {"crf": "10"} | (options or {})
    return container.add_stream("libx264", 10, options, width=width, height=height, **settings)


def write(container, stream, pictures):
    for picture in pictures:
        container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
    container.mux(stream.encode())


@pytest.mark.parametrize("swaps", [False, True])
@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_every_display_matrix_moves_pixels_as_iso_14496_says(tmp_path, pan, swaps, signs):
    matrix = np.diag(signs)[:: -1 if swaps else 1]
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = add_track(container, pan)
        (a, b), (c, d) = (matrix * 2**16).tolist()
        stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 2**30])
        write(container, stream, pan[:3])
    frame, found = read_all(tmp_path / "a.mp4")[2]
    y, x = np.indices((96, 128)).reshape(2, -1)
    moved = np.column_stack([x, y]) @ matrix
    across, down = (moved - moved.min(0)).T
    assert frame.size == found.shape[1::-1]
    assert unlike(found[down, across], pan[2][y, x]) < 4


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("which", [11, 23])
def test_a_damaged_packet_costs_one_frame(tmp_path, pan, which, threads, monkeypatch):
    monkeypatch.setattr("orbitwin.capture.video.WORKERS", threads)
    path = tmp_path / "a.mp4"
    with av.open(path, "w") as container:
        write(container, add_track(container, pan, {"g": "1"}), pan)
    with av.open(path) as container:
        start, size = [(p.pos, p.size) for p in container.demux()][which]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(size))
    found = read_all(path)
    assert len(found) == 23
    assert max(unlike(picture, pan[round(10 * frame.time)]) for frame, picture in found) < 4
    keys = extract_key_frames(open_source(path), tmp_path, FrameSettings(8, 8, 128), Needs())
    assert keys.warnings == ["a.mp4 is damaged: 1 of its 24 frames could not be read."]


@pytest.mark.parametrize("first", ["tff", "bff"])
def test_interlaced_frames_show_their_first_field_with_no_comb(tmp_path, pan, first):
    woven = [picture.copy() for picture in pan[::2]]
    for picture, later in zip(woven, pan[1::2], strict=True):
        picture[first == "tff" :: 2] = later[first == "tff" :: 2]
    with av.open(tmp_path / "a.MTS", "w", format="mpegts") as container:
        stream = add_track(container, pan, {"flags": "+ildct"}, pix_fmt="yuv444p")
        graph = av.filter.Graph()
        source = graph.add_buffer(width=128, height=96, format="yuv444p", time_base=Fraction(1, 10))
        graph.link_nodes(source, graph.add("setfield", first), graph.add("buffersink")).configure()
        for tick, picture in enumerate(woven):
            frame = av.VideoFrame.from_ndarray(picture).reformat(format="yuv444p")
            frame.pts = tick
            graph.push(frame)
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode())
    frames, found = zip(*read_all(tmp_path / "a.MTS"), strict=True)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 10)
    assert min(map(unlike, woven, pan[::2])) > 8
    assert max(map(unlike, found, pan[::2])) < 3


def test_an_edit_list_trims_frames_and_the_next_clip_follows_on(tmp_path, pan):
    data = bytearray(encode(tmp_path / "a.mp4", pan).read_bytes())
    at = data.index(b"elst") + 12
    milliseconds, start = struct.unpack_from(">II", data, at)
    (ticks,) = struct.unpack_from(">I", data, data.index(b"mdhd") + 16)
    struct.pack_into(">II", data, at, milliseconds // 2, start + ticks // 2)
    (tmp_path / "a.mp4").write_bytes(data)
    frames, found = zip(
        *read_all([tmp_path / "a.mp4", encode(tmp_path / "b.mp4", pan[:2])]), strict=True
    )
    assert [frame.source_index for frame in frames] == list(range(14))
    assert max(map(unlike, found, pan[5:17] + pan[:2])) < 4
    assert frames[0].time == 0


@pytest.mark.parametrize("name", ["a.mkv", "a.mov"])
def test_the_default_track_is_read_though_another_comes_first(tmp_path, pan, name):
    with av.open(tmp_path / name, "w") as container:
        other, default = add_track(container, pan), add_track(container, pan)
        default.disposition = av.stream.Disposition.default
        write(container, other, [255 - picture for picture in pan[:4]])
        write(container, default, pan[:4])
    assert unlike(read_all(tmp_path / name)[3][1], pan[3]) < 4


def test_time_runs_on_through_joined_recordings(tmp_path, pan):
    (tmp_path / "b.ts").write_bytes(2 * encode(tmp_path / "a.ts", pan[:8]).read_bytes())
    times = [frame.time for frame, _ in open_source(tmp_path / "b.ts")]
    assert times == pytest.approx(np.arange(16) / 10)
