"""HDR video and wide-gamut photos against their sRGB twins, by the standards' own formulas."""

import struct

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from orbitwin.apps.synthetic import film
from orbitwin.capture.inputs import open_source

BT2020_FROM_SRGB = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)
BT709 = 0.2126, 0.7152, 0.0722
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


def srgb(light):
    return np.where(light > 0.0031308, 1.055 * np.abs(light) ** (1 / 2.4) - 0.055, 12.92 * light)


def write_ten_bits(path, signals, tags, weights=(0.2627, 0.678, 0.0593)):
    """`tags` are H.273's numbers for transfer, primaries and matrix."""
    height, width = signals[0].shape[:2]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0", "g": "1"})
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p10le"
        context = stream.codec_context
        context.color_trc, context.color_primaries, context.colorspace = tags
        for signal in signals:
            luma = signal @ weights
            differences = ((signal[..., k] - luma) / (2 - 2 * weights[k]) for k in (2, 0))
            chroma = [512 + 896 * d.reshape(-1, 2, width // 2, 2).mean((1, 3)) for d in differences]
            frame = av.VideoFrame(width, height, "yuv420p10le")
            for plane, values in zip(frame.planes, (64 + 876 * luma, *chroma), strict=True):
                padded = np.pad(values, ((0, 0), (0, plane.line_size // 2 - values.shape[1])))
                plane.update(padded.round().astype("<u2").tobytes())
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return [read(max(width, height)) for _, read in open_source(path)]


@pytest.mark.parametrize(("curve", "transfer"), [(pq, 16), (hlg, 18)])
def test_ten_bit_hdr_is_not_washed_out(tmp_path, twin, curve, transfer):
    signal = curve(203 * linear(twin) @ BT2020_FROM_SRGB.T)
    (found,) = write_ten_bits(tmp_path / "a.mkv", [signal], (transfer, 9, 9))
    assert np.abs(found - twin.astype(float)).mean() < 2


@pytest.mark.parametrize(("curve", "transfer"), [(pq, 16), (hlg, 18)])
def test_highlights_stay_apart_and_alike_in_every_frame(tmp_path, curve, transfer):
    nits = np.array([5, 26, 100, 203, 300, 450, 700, 1000.0])
    steps = np.tile(nits.repeat(16)[:, None], (64, 1, 3))
    signals = [curve(np.minimum(steps, 203)), curve(steps)]
    dim, bright = write_ten_bits(tmp_path / "a.mkv", signals, (transfer, 9, 9))
    levels = bright[32, 8::16, 1].astype(int)
    assert np.diff(levels).min() > 10
    assert levels[-1] > 250
    assert levels[:2] == pytest.approx(255 * srgb(nits[:2] / 203), rel=0.08)
    assert dim[32, 8:64:16, 1].tolist() == levels[:4].tolist()


def test_bt2020_without_hdr_keeps_its_saturation(tmp_path):
    flat = np.tile([230, 60, 20], (64, 64, 1))
    signal = srgb(linear(flat) @ BT2020_FROM_SRGB.T)
    assert np.abs(write_ten_bits(tmp_path / "a.mkv", [signal], (14, 9, 9))[0] - flat).max() < 5


@pytest.mark.parametrize(
    ("size", "weights"),
    [((16, 1280), BT709), ((1280, 16), BT709), ((16, 720), (0.299, 0.587, 0.114))],
)
def test_untagged_video_is_bt709_from_hd_on(tmp_path, size, weights):
    flat = np.tile([230, 60, 20], (*size, 1))
    (found,) = write_ten_bits(tmp_path / "a.mkv", [flat / 255], (2, 2, 2), weights)
    assert np.abs(found - flat).max() < 3


@pytest.mark.parametrize(
    ("primaries", "transfer", "curve"),
    [
        (9, 16, lambda light: pq(203 * light @ BT2020_FROM_SRGB.T)),
        (9, 18, lambda light: hlg(203 * light @ BT2020_FROM_SRGB.T)),
        (12, 13, lambda light: srgb(light @ P3_FROM_SRGB.T)),
    ],
)
def test_heif_with_colour_codes_in_place_of_a_profile(tmp_path, primaries, transfer, curve):
    flat = np.tile([230, 60, 20], (64, 96, 1))
    signal = (65535 * curve(linear(flat))).astype("<u2")
    pillow_heif.from_bytes("RGB;16", (96, 64), signal.tobytes()).save(
        tmp_path / "a.HIF", quality=-1, color_primaries=primaries, transfer_characteristics=transfer
    )
    assert np.abs(next(iter(open_source(tmp_path)))[1](96) - flat).max() < 6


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


@pytest.mark.parametrize(
    ("mode", "profile"),
    [
        ("RGB", b"junk"),
        ("RGB", display_p3_profile()[:200]),
        ("L", display_p3_profile()),
        ("CMYK", display_p3_profile()),
    ],
    ids=["junk", "cut off", "for colour on grey", "for light on ink"],
)
def test_a_profile_that_cannot_apply_is_passed_over(tmp_path, twin, mode, profile):
    photo = Image.fromarray(twin).convert(mode)
    photo.save(tmp_path / "a.jpg", icc_profile=profile, quality=98, subsampling=0)
    found = next(iter(open_source(tmp_path)))[1](160)
    assert np.abs(found - np.asarray(photo.convert("RGB"), float)).mean() < 2
