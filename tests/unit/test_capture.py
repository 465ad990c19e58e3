"""Files as people save them give the same frames as clean ones."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from clips import encode, read_all, unlike
from PIL import ExifTags, Image, ImageOps
from PIL.TiffImagePlugin import IFDRational

from orbitwin.apps.synthetic import film
from orbitwin.capture import inputs, selection
from orbitwin.capture.inputs import open_source
from orbitwin.capture.key_frames import Needs, extract_key_frames
from orbitwin.capture.photos import DamagedPhotoError
from orbitwin.errors import InputError
from orbitwin.settings import FrameSettings


@pytest.fixture(scope="module")
def pictures(robot):
    return [film.shoot(robot, camera).image for camera in film.walk_round(12, (160, 120), 60)]


@pytest.mark.parametrize("turns", range(4))
def test_a_rotation_tag_is_applied(tmp_path, pictures, turns):
    path = encode(tmp_path / "a.mov", [np.rot90(p, -turns) for p in pictures], rotation=90 * turns)
    assert unlike(read_all(path)[3][1], pictures[3]) < 4


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "libx265"), ("a:b.webm", "libvpx-vp9"), ("a.MP4", "libx264")]
)
def test_frames_come_in_order_with_their_real_times(tmp_path, pictures, name, codec):
    ticks = [0, 1, 2, 5, 6, 9, 10, 11, 15, 16, 17, 18]
    frames = read_all(encode(tmp_path / name, pictures, codec, ticks=ticks))
    assert [frame.time for frame, _ in frames] == pytest.approx(np.array(ticks) / 10)
    assert max(unlike(read, true) for (_, read), true in zip(frames, pictures, strict=True)) < 5


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
@pytest.mark.parametrize("orientation", range(9))
def test_exif_orientation_is_applied(tmp_path, pictures, orientation, name):
    undo = Image.fromarray(pictures[0])
    undo.getexif()[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(orientation, orientation)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(undo).save(
        tmp_path / name, exif=exif, **({"quality": 98} if "jpg" in name else {})
    )
    ((frame, found),) = read_all(tmp_path)
    assert (frame.size, unlike(found, pictures[0]) < 3) == ((160, 120), True)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.heic", "RGB"), ("a.jpg", "CMYK"), ("a.png", "RGBA"), ("a.TIF", "RGB"), ("a.jfif", "RGB")],
)
def test_photo_formats(tmp_path, pictures, name, mode):
    Image.fromarray(pictures[0]).convert(mode).save(
        tmp_path / name, **({} if "TIF" in name else {"quality": 95})
    )
    assert unlike(read_all(tmp_path)[0][1], pictures[0]) < 4


def test_sixteen_bit_grey_is_not_clipped(tmp_path, pictures):
    grey = pictures[0][..., 1]
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert unlike(read_all(tmp_path)[0][1], grey[..., None]) == 0


def test_a_messy_folder_is_read_in_natural_order_and_leaks_no_metadata(tmp_path, pictures):
    folder, exif = tmp_path / "photos", Image.Exif()
    (folder / "more").mkdir(parents=True)
    exif[ExifTags.Base.Model] = "secret phone"
    names = [f"img{k}.{'JPG' if k % 2 else 'jpg'}" for k in range(1, 12)] + ["more/img1.jpg"]
    for name, picture in zip(names, pictures, strict=True):
        Image.fromarray(picture).save(folder / name, exif=exif, comment="secret place")
    for junk in "._img1.JPG", ".DS_Store", "img1.AAE", "img1.MOV", "zz.jpg":
        (folder / junk).write_bytes(b"junk")
    keys = extract_key_frames(
        open_source(folder), tmp_path / "out", FrameSettings(8, 50, 500), Needs()
    )
    assert [frame.source_name for frame in keys.frames] == names
    assert keys.warnings == ["zz.jpg is damaged and was skipped."]
    assert not any(b"secret" in path.read_bytes() for path in (tmp_path / "out").rglob("*.jpg"))


def test_key_frames_are_spaced_by_motion_and_sharp(rng):
    travel = np.cumsum(np.r_[np.full(300, 0.001), np.zeros(200), np.full(300, 0.009)])
    sharp = rng.choice([1.0, 10.0], len(travel))
    chosen = selection.choose(travel, sharp, 20, 100)
    assert 0.02 < np.diff(travel[chosen]).min() < np.diff(travel[chosen]).max() < 0.13
    assert np.mean(sharp[chosen] == 10) > 0.85


def test_odd_sizes_and_narrow_pixels_behind_a_sound_track_and_a_cover(tmp_path, pictures):
    with av.open(tmp_path / "a.mp4", "w") as container:
        sound = container.add_stream("aac", 8000, layout="mono")
        cover = container.add_stream("mjpeg", width=64, height=64, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        stream = container.add_stream(
            "libx264", 10, {"crf": "5"}, width=213, height=119, pix_fmt="yuv444p"
        )
        stream.codec_context.sample_aspect_ratio = Fraction(160, 213)
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 9600), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux([*sound.encode(silence), *sound.encode()])
        container.mux(cover.encode(av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8))))
        for picture in pictures:
            container.mux(
                stream.encode(
                    av.VideoFrame.from_image(Image.fromarray(picture[:119]).resize((213, 119)))
                )
            )
        container.mux(stream.encode())
    frames = read_all(tmp_path / "a.mp4")
    assert (len(frames), frames[5][0].size) == (12, (160, 119))
    assert unlike(frames[5][1], pictures[5][:119]) < 3


@pytest.mark.parametrize("count", [0, 5, 500])
def test_a_wrong_frame_count_in_the_header(tmp_path, pictures, count):
    data = bytearray(encode(tmp_path / "a.avi", pictures, "mpeg4").read_bytes())
    for tag, offset in (b"avih", 24), (b"strh", 40):
        at = data.index(tag) + offset
        data[at : at + 4] = count.to_bytes(4, "little")
    (tmp_path / "a.avi").write_bytes(data)
    assert [frame.source_index for frame, _ in read_all(tmp_path / "a.avi")] == list(range(12))


def test_a_stream_with_no_count_or_time_stamps(tmp_path, pictures):
    times = [frame.time for frame, _ in read_all(encode(tmp_path / "a.h264", pictures))]
    assert (len(times), np.all(np.diff(times) > 0)) == (12, True)


def test_a_focal_length_in_millimetres_is_a_prior(tmp_path, pictures):
    exif, tag = Image.Exif(), ExifTags.Base
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {
            tag.FocalLength: 50.0,
            tag.FocalPlaneXResolution: 6000 / 3.6,
            tag.FocalPlaneResolutionUnit: 3,
            tag.ExifImageWidth: 6000,
            tag.ExifImageHeight: 4000,
        }
    )
    Image.fromarray(pictures[0]).save(tmp_path / "a.jpg", exif=exif)
    assert read_all(tmp_path)[0][0].focal_ratio == pytest.approx(50 / np.hypot(36, 24), rel=1e-3)


@pytest.mark.parametrize(
    ("value", "millimetres"),
    [
        (26, 26),
        ((26, 26), 26),
        ("26", 26),
        ("26 mm", 0),
        (IFDRational(0, 0), 0),
        (65535, 0),
        (b"\0\1", 0),
    ],
)
def test_an_odd_focal_tag_costs_only_the_prior(tmp_path, pictures, value, millimetres):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = value
    Image.fromarray(pictures[0]).save(tmp_path / "a.jpg", exif=exif)
    ((frame, _),) = read_all(tmp_path)
    assert frame.size == (160, 120)
    assert frame.focal_ratio == pytest.approx(millimetres / np.hypot(36, 24))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("ending", [b"", bytes(99), b"\xff\xd9 a motion photo's clip"])
def test_a_jpeg_needs_no_end_marker(tmp_path, pictures, progressive, ending):
    Image.fromarray(pictures[0]).save(path := tmp_path / "a.jpg", progressive=progressive)
    whole = read_all(path)[0][1]
    path.write_bytes(path.read_bytes()[:-2] + ending)
    assert unlike(read_all(path)[0][1], whole) == 0


def test_half_a_jpeg_is_damaged(tmp_path, pictures):
    Image.fromarray(pictures[0]).save(path := tmp_path / "a.jpg")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DamagedPhotoError):
        read_all(path)


def test_input_past_the_limits_is_refused_from_its_headers(tmp_path, pictures):
    with pytest.raises(InputError, match="limits are 30 minutes"):
        open_source(encode(tmp_path / "long.mkv", pictures[:2], ticks=[0, 31 * 600]))
    jpeg = io.BytesIO()
    Image.fromarray(pictures[0]).save(jpeg, "JPEG")
    (tmp_path / "huge.jpg").write_bytes(jpeg.getvalue().replace(b"\0\x78\0\xa0", b"\x30\0\x30\0"))
    with pytest.raises(InputError, match="120 megapixels"):
        open_source(tmp_path)
    for k in range(inputs.MAX_PHOTOS):
        (tmp_path / f"{k}.jpg").touch()
    with pytest.raises(InputError, match="limit is 5000"):
        open_source(tmp_path)


def test_a_long_clip_gives_its_key_frames_where_the_camera_moves(tmp_path, robot):
    walk = [film.shoot(robot, camera).image for camera in film.walk_round(40, (96, 72), 120)]
    video = open_source(encode(tmp_path / "a.mp4", walk[:1] * 1700 + walk + walk[-1:] * 700))
    keys = extract_key_frames(
        video, tmp_path, FrameSettings(20, 20, 96), Needs(pointed=frozenset([1001]))
    )
    indices = [frame.source_index for frame in keys.frames]
    assert (keys.source_count, 1001 in indices) == (2440, True)
    assert sum(1700 <= index < 1745 for index in indices) >= 17
