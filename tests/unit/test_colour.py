"""HDR video and wide-gamut photos against their sRGB twins, by the standards' own formulas."""

import struct

import av
import numpy as np
import pytest
from PIL import Image

from orbitwin.apps.synthetic import film
from orbitwin.capture.inputs import open_source

BT2020_FROM_SRGB = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)
P3_FROM_SRGB = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
P3_PRIMARIES_D50 = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)


@pytest.fixture(scope="module")
def twin(robot):
    return film.shoot(robot, film.walk_round(1, (160, 120))[0]).image


def linear(image):
    return np.where(image > 10, ((image / 255 + 0.055) / 1.055) ** 2.4, image / 255 / 12.92)


def pq(nits):
    power = (nits / 10_000) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def hlg(nits):
    scene = nits / 1000 * (nits @ [0.2627, 0.678, 0.0593] / 1000)[..., None] ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


@pytest.mark.parametrize(("curve", "transfer"), [(pq, 16), (hlg, 18)])
def test_ten_bit_hdr_is_not_washed_out(tmp_path, twin, curve, transfer):
    red, green, blue = np.moveaxis(curve(203 * linear(twin) @ BT2020_FROM_SRGB.T), -1, 0)
    luma = 0.2627 * red + 0.678 * green + 0.0593 * blue
    chroma = [
        512 + 896 * own.reshape(60, 2, 80, 2).mean((1, 3))
        for own in ((blue - luma) / 1.8814, (red - luma) / 1.4746)
    ]
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("libx265", 10, {"x265-params": "lossless=1:log-level=none"})
        stream.width, stream.height, stream.pix_fmt = 160, 120, "yuv420p10le"
        context = stream.codec_context
        context.color_trc, context.color_primaries, context.colorspace = transfer, 9, 9
        frame = av.VideoFrame(160, 120, "yuv420p10le")
        for plane, values in zip(frame.planes, (64 + 876 * luma, *chroma), strict=True):
            padded = np.pad(values, ((0, 0), (0, plane.line_size // 2 - values.shape[1])))
            plane.update(padded.round().astype("<u2").tobytes())
        container.mux([*stream.encode(frame), *stream.encode()])
    found = next(iter(open_source(tmp_path / "a.mkv")))[1](160)
    assert np.abs(found - twin.astype(float)).mean() < 2


def display_p3_profile():
    def numbers(kind, *values):
        return kind + struct.pack(f">{len(values)}i", *(round(65536 * value) for value in values))

    curve = numbers(b"para\0\0\0\0\0\3\0\0", 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    white = numbers(b"", 0.9642, 1, 0.8249)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + white}
    for letter, primary in zip((b"r", b"g", b"b"), P3_PRIMARIES_D50, strict=True):
        tags |= {letter + b"XYZ": numbers(b"XYZ \0\0\0\0", *primary), letter + b"TRC": curve}
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data
    size = struct.pack(">I", 128 + len(table) + len(body))
    header = size + bytes(4) + b"\4\0\0\0mntrRGB XYZ " + bytes(12) + b"acsp" + bytes(28) + white
    return header.ljust(128, b"\0") + table + body


@pytest.mark.parametrize("name", ["a.jpg", "a.heic", "a.png"])
def test_display_p3_photos_become_srgb(tmp_path, name):
    flat = np.tile(np.array([230, 60, 20], np.uint8), (120, 160, 1))
    encoded = 255 * (1.055 * (linear(flat) @ P3_FROM_SRGB.T) ** (1 / 2.4) - 0.055)
    assert np.abs(encoded - flat).max() > 15
    Image.fromarray(encoded.round().astype(np.uint8)).save(
        tmp_path / name, icc_profile=display_p3_profile(), quality=98
    )
    assert np.abs(next(iter(open_source(tmp_path)))[1](160) - flat.astype(float)).max() < 5
