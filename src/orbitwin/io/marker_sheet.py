"""A page of ArUco markers to print and stand the object on."""

import io
from pathlib import Path

import cv2
from PIL import Image, ImageDraw, ImageFont

from orbitwin.errors import InputError
from orbitwin.runtime import store
from orbitwin.settings import Paper

_PAPERS_MM = {Paper.A4: (210, 297), Paper.LETTER: (215.9, 279.4), Paper.A3: (297, 420)}
_MARGIN_MM, _FOOT_MM, _RULER_MM, _TEXT_MM = 10, 20, 100, 3.2
_LEAST_SIDE_MM = 10
_CELLS = 6  # 4x4 bits and the border: the largest cells, which bear blur and a low camera best
_PIXELS_PER_MM = 24  # about; a cell is a whole number of pixels, and the page's resolution follows


def write_marker_sheet(path: Path, side_metres: float, paper: Paper) -> None:
    """A PDF whose markers' black squares are exactly `side_metres` wide at actual size."""
    width_mm, height_mm = _PAPERS_MM[paper]
    side_mm, most_mm = 1000 * side_metres, width_mm - 2 * _MARGIN_MM
    if not _LEAST_SIDE_MM <= side_mm <= most_mm:
        raise InputError(
            f"On {paper} paper the marker size must be from {_LEAST_SIDE_MM / 1000:g} to "
            f"{most_mm / 1000:g} metres."
        )
    if path.suffix.lower() != ".pdf":
        raise InputError(f"The sheet is a PDF, so {path} must end in .pdf.")
    cell = round(_PIXELS_PER_MM * side_mm / _CELLS)
    side, mm = _CELLS * cell, _CELLS * cell / side_mm
    page = Image.new("1", (round(width_mm * mm), round(height_mm * mm)), 1)
    gap = round(1.25 * cell)  # detectors need a white rim of a cell
    room = most_mm * mm, (height_mm - 2 * _MARGIN_MM - _FOOT_MM) * mm
    columns, rows = (max(int((length + gap) / (side + gap)), 1) for length in room)
    left = (page.width + gap - columns * (side + gap)) // 2
    top = round(_MARGIN_MM * mm + (room[1] + gap - rows * (side + gap)) / 2)
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_1000)
    for number in range(columns * rows):
        row, column = divmod(number, columns)
        marker = Image.fromarray(dictionary.generateImageMarker(number, side) > 0)
        page.paste(marker, (left + column * (side + gap), top + row * (side + gap)))
    _draw_foot(page, mm, side_metres)

    document = io.BytesIO()
    page.save(document, "PDF", resolution=25.4 * mm, creationDate=None, modDate=None)
    if path.exists() and path.read_bytes() != document.getvalue():
        raise InputError(f"{path} exists. Choose a new file with -o.")
    with store.replacing(path) as partial:
        partial.write_bytes(document.getvalue())


def _draw_foot(page: Image.Image, mm: float, side_metres: float) -> None:
    """`mm` is in pixels."""
    draw, left, bottom = ImageDraw.Draw(page), _MARGIN_MM * mm, page.height - _MARGIN_MM * mm
    draw.rectangle((left, bottom - mm, left + _RULER_MM * mm - 1, bottom), 0)
    draw.text(
        (left, bottom - 3 * mm),
        f"Print at actual size: this bar must be {_RULER_MM} mm long.\n"
        f"Lay the sheet flat, stand the object on it, and scan with --marker-size {side_metres:g}",
        0,
        ImageFont.load_default(_TEXT_MM * mm),
        "ld",
        spacing=1.5 * mm,
    )
