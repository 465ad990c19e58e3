"""The atlas's texels, and painting them. Each keeps only its face, so a large atlas stays small."""

from dataclasses import dataclass

import cv2
import numpy as np

from orbitwin.geometry import raster
from orbitwin.runtime.threads import f32, in_ranges, inlined, kernel
from orbitwin.vision import pictures

_BAND = 256  # rows that are worked on at a time
_GUTTER = 2  # texels beyond a chart that filtering reads, and that so take the colour of its edge
_FILL_SIDE = 512
_STEPS = 16  # to a grey level, in the 16-bit sums


@dataclass(frozen=True)
class Texels:
    owner: np.ndarray  # [S, S]: the face, or -1
    faces: np.ndarray  # [F, 3]
    barycentric: np.ndarray  # [F, 6]: a face's first corner, and the inverse of its two edges

    @staticmethod
    def of(uv: np.ndarray, faces: np.ndarray, side: int) -> "Texels":
        faces, owner = faces.astype(np.int32), np.full((side, side), -1, np.int32)
        corners = uv[faces] * side
        # A chart that is thinner than a texel covers no texel's centre.
        columns, rows = np.clip(corners.mean(1), 0, side - 1).astype(int).T
        owner[rows, columns] = np.arange(len(faces))
        for top in range(0, side, _BAND):
            band = owner[top : top + _BAND]
            drawn = raster.rasterise(uv * side - (0, top), np.ones(len(uv)), faces, band.shape)
            np.copyto(band, drawn.face, where=drawn.covered)
        for _ in range(_GUTTER):
            # OpenCV dilates no 32-bit integers.
            beside = cv2.dilate(owner.astype(np.float32), np.ones((3, 3)))
            np.copyto(owner, beside, "unsafe", owner < 0)
        (ax, ay), (bx, by) = np.transpose(corners[:, 1:] - corners[:, :1], (1, 2, 0))
        inverse = np.array([by, -bx, -ay, ax]) / (ax * by - ay * bx + 1e-20)
        return Texels(owner, faces, np.column_stack([corners[:, 0] - 0.5, *inverse]).astype(f32))

    def interpolate(self, values: np.ndarray) -> np.ndarray:
        """The vertices' `values` [M, C] at the texels that have a face, in their order."""
        found = np.empty((np.count_nonzero(self.owner >= 0), values.shape[1]), np.float32)
        _interpolate(self.owner, self.faces, self.barycentric, values.astype(f32, "C"), found)
        return found

    def image(self, values: np.ndarray) -> np.ndarray:
        """[S, S, C] from those texels' values."""
        image = np.zeros((*self.owner.shape, values.shape[1]), np.float32)
        image[self.owner >= 0] = values
        return self._filled(image)

    def new_sums(self, colours: np.ndarray) -> np.ndarray:
        """Sums for `add_picture`, which start at the vertices' `colours` [M, 3]."""
        sums = np.zeros((*self.owner.shape, 3), np.int16)
        for top in range(0, len(sums), _BAND):
            barycentric = self.barycentric - f32([0, top, 0, 0, 0, 0])
            band = Texels(self.owner[top : top + _BAND], self.faces, barycentric)
            sums[top : top + _BAND][band.owner >= 0] = _STEPS * band.interpolate(colours)
        return sums

    def add_picture(
        self, sums: np.ndarray, picture: np.ndarray, pixels: np.ndarray, weights: np.ndarray
    ) -> None:
        """Adds the `picture` [H, W, 3], in which the vertices lie at `pixels` [M, 2]."""
        is_used = np.append((weights > 0)[self.faces.T].any(0), False)
        table = np.column_stack([pixels - 0.5, _STEPS * weights]).astype(f32, "C")
        geometry = self.owner, self.faces, self.barycentric
        in_ranges(_add_picture, len(sums), *geometry, is_used, table, picture, sums)

    def texture(self, sums: np.ndarray) -> np.ndarray:
        np.maximum(sums, 0, out=sums)
        return self._filled(cv2.convertScaleAbs(sums, alpha=1 / _STEPS))

    def _filled(self, image: np.ndarray) -> np.ndarray:
        """Smooth between the charts, where mipmaps read and JPEG would ring."""
        step, is_free = max(len(image) // _FILL_SIDE, 1), self.owner < 0
        small = image[::step, ::step].astype(np.float32)
        small = pictures.filled(small, (~is_free[::step, ::step]).astype(np.float32))
        large = cv2.resize(small.astype(image.dtype), is_free.shape).reshape(image.shape)
        np.copyto(image, large, where=is_free[..., None])
        return image


@inlined
def _shares(barycentric: np.ndarray, face: int, i: int, j: int) -> tuple[float, float, float]:
    """Of the face's corners in a texel. One outside it is moved onto its edge."""
    x, y = f32(j) - barycentric[face, 0], f32(i) - barycentric[face, 1]
    b = barycentric[face, 2] * x + barycentric[face, 3] * y
    c = barycentric[face, 4] * x + barycentric[face, 5] * y
    p, q, r = max(f32(1) - b - c, f32(0)), max(b, f32(0)), max(c, f32(0))
    return p / (p + q + r), q / (p + q + r), r / (p + q + r)


@kernel
def _interpolate(
    owner: np.ndarray,
    faces: np.ndarray,
    barycentric: np.ndarray,
    values: np.ndarray,
    out: np.ndarray,
) -> None:
    n = 0
    for i in range(owner.shape[0]):
        for j in range(owner.shape[1]):
            face = owner[i, j]
            if face >= 0:
                a, b, c = _shares(barycentric, face, i, j)
                p, q, r = faces[face, 0], faces[face, 1], faces[face, 2]
                for k in range(values.shape[1]):
                    out[n, k] = a * values[p, k] + b * values[q, k] + c * values[r, k]
                n += 1


@kernel
def _add_picture(
    first: int,
    last: int,
    owner: np.ndarray,
    faces: np.ndarray,
    barycentric: np.ndarray,
    is_used: np.ndarray,
    table: np.ndarray,
    picture: np.ndarray,
    sums: np.ndarray,
) -> None:
    right, bottom = f32(picture.shape[1] - 1.001), f32(picture.shape[0] - 1.001)
    for i in range(first, last):
        for j in range(owner.shape[1]):
            face = owner[i, j]
            if not is_used[face]:
                continue
            a, b, c = _shares(barycentric, face, i, j)
            p, q, r = faces[face, 0], faces[face, 1], faces[face, 2]
            x = min(max(a * table[p, 0] + b * table[q, 0] + c * table[r, 0], f32(0)), right)
            y = min(max(a * table[p, 1] + b * table[q, 1] + c * table[r, 1], f32(0)), bottom)
            weight = a * table[p, 2] + b * table[q, 2] + c * table[r, 2]
            row, column = int(y), int(x)
            x, y = x - f32(column), y - f32(row)
            for k in range(3):
                above, below = picture[row, column, k], picture[row + 1, column, k]
                above += x * (picture[row, column + 1, k] - above)
                below += x * (picture[row + 1, column + 1, k] - below)
                sums[i, j, k] += int(weight * (above + y * (below - above)) + f32(0.5))
