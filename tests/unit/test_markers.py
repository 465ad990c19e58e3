"""True size from markers, and the sheet that is printed for it."""

from dataclasses import replace

import cv2
import numpy as np
import pypdfium2
import pytest

from orbitwin.apps.synthetic import film
from orbitwin.errors import ScanError
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import look_at
from orbitwin.motion.marker_scale import measure_scale
from orbitwin.vision.markers import Marker, find_markers

LENS = film.walk_round(1, (400, 300))[0]
CAMERAS = [
    replace(LENS, world_from_camera=look_at(eye, np.zeros(3)), radial=np.zeros(2))
    for eye in (np.array([np.cos(turn), np.sin(turn), 1.2]) for turn in range(6))
]
TRAJECTORY = Trajectory.rigid(np.arange(6), CAMERAS, True)


class Pictures(list):
    def read(self, frame):
        return np.dstack([self[frame]] * 3)


def photograph(page, pixel, camera):
    """Of a page on the floor, blurred as light is: before the gamma, which shrinks the black."""
    x, y = -pixel * (np.array(page.shape[::-1]) - 1) / 2
    fine = camera.resized(3)
    warp = fine.index_matrix @ fine.camera_from_world[:3, [0, 1, 3]]
    warp = warp @ [[pixel, 0, x], [0, -pixel, -y], [0, 0, 1]]
    light = cv2.warpPerspective(page.astype(np.float32) / 255, warp, fine.size, borderValue=1)
    light = cv2.GaussianBlur(
        cv2.resize(light, camera.size, interpolation=cv2.INTER_AREA), None, 0.6
    )
    return (255 * (0.03 + 0.8 * light) ** (1 / 2.2)).astype(np.uint8)


@pytest.mark.parametrize("name", ["4X4_50", "6X6_250", "ARUCO_ORIGINAL", "APRILTAG_36h11"])
def test_any_dictionary_gives_the_scale(name):
    book = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{name}"))
    tiles = [np.pad(book.generateImageMarker(k, 168), 40, constant_values=255) for k in (3, 20)]
    pictures = Pictures(photograph(np.hstack(tiles), 0.002, camera) for camera in CAMERAS)
    scale = measure_scale(find_markers(pictures, 0.04), TRAJECTORY, 0.04)
    assert scale.metres == pytest.approx(0.04 / 0.336, rel=0.003)
    assert (scale.count, scale.dictionary[:3], scale.uncertainty < 0.003) == (2, name[:3], True)


def marker(side, x, cameras=CAMERAS):
    corners = side * np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]) + (x, 0, 0)
    return Marker("", np.arange(6), np.array([c.project(corners)[0] / c.size for c in cameras]))


def test_the_most_markers_that_agree_decide():
    markers = [marker(0.1, -0.3), marker(0.2, 0), marker(0.1, 0.3, CAMERAS[:4] + CAMERAS[:2])]
    scale = measure_scale(markers, TRAJECTORY, 0.05)
    assert (scale.metres, scale.count) == (pytest.approx(0.5), 2)
    with pytest.raises(ScanError, match="differ in size"):
        measure_scale(markers[:2], TRAJECTORY, 0.05)


def test_markers_beside_a_turntable_give_no_scale():
    with pytest.raises(ScanError, match="do not hold still"):
        measure_scale([marker(0.1, 0.3, CAMERAS[:1] * 6)], TRAJECTORY, 0.05)


def test_markers_that_are_not_there_end_the_scan_before_its_cameras(clip, tmp_path, command):
    status, said = command("scan", clip, "-o", tmp_path, "--marker-size", 0.04)
    assert (status, "No ArUco or AprilTag marker" in said, "sfm" in said) == (3, True, False)
    assert command("scan", clip, "-o", tmp_path, "--marker-size", 0.04, "--size", 1)[0] == 2


@pytest.mark.parametrize(
    ("words", "side_mm", "paper_mm"),
    [("", 40, (210, 297)), ("--marker-size 0.0333 --paper letter", 33.3, (215.9, 279.4))],
)
def test_the_sheet_prints_at_true_size(tmp_path, command, words, side_mm, paper_mm):
    path = tmp_path / "é.pdf"
    assert command("markers", "-o", path, *words.split())[0] == 0
    (page,) = pypdfium2.PdfDocument(path)
    np.testing.assert_allclose(np.array(page.get_size()) * 25.4 / 72, paper_mm, atol=0.05)
    printed = page.render(5 * 25.4 / 72, grayscale=True).to_numpy().squeeze()
    found = find_markers(Pictures([printed] * 3), side_mm)
    corners = np.array([each.corners[0] for each in found]) * paper_mm
    assert len(found) >= 20
    sides = np.linalg.norm(corners - np.roll(corners, 1, 1), axis=2)
    assert sides.mean() == pytest.approx(side_mm, rel=0.001)
    assert (printed[-53] < 128).sum() / 5 == pytest.approx(100, abs=0.5)  # the bar


def test_the_sheet_replaces_no_other_file(tmp_path, command):
    (path := tmp_path / "thesis.pdf").write_text("mine")
    assert (command("markers", "-o", path)[0], path.read_text()) == (2, "mine")
    assert command("markers", "-o", tmp_path / "big.pdf", "--marker-size", 40)[0] == 2
