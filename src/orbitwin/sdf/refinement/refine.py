"""Move the fitted mesh to where the pictures put it, and keep it flat or smooth in between.

Each round sweeps the normals, and then minimises over the offsets d, by reweighted least squares,

    sum over both scores of weight * cauchy(d - peak)  +  stiffness * |curvature(d) - rest|

Bending costs in proportion, not by its square, so a face stays flat right up to its edge. The
curvature at rest is that of creases and of the broad shape, so a round thing is evenly round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orbitwin.geometry.triangles import Triangles, joined
from orbitwin.runtime import progress
from orbitwin.runtime.threads import f32
from orbitwin.sdf.refinement.alignment import align_views
from orbitwin.sdf.refinement.plate import Plate
from orbitwin.sdf.refinement.sweep import score_consistency, score_contours
from orbitwin.sdf.refinement.views import Shown, Views
from orbitwin.sdf.scene import Scene


@dataclass(frozen=True)
class _Round:
    """Lengths are in pixels."""

    step: float  # of the sweep
    radius: float  # of the patch that a score is averaged over
    noise: float  # of a peak; one that lies further from the surface counts less
    stiffness: float
    flat: float  # a curve of a larger radius than half of this costs by its square
    contours: float  # the weight of their score, against photo-consistency's
    iterations: int  # of conjugate gradients; the first rounds must settle broad dents


# Each pair of rounds finds what the views show, and aligns them in between.
_PAIRS = (
    (_Round(1.2, 7.0, 1.0, 0.6, 1000, 12.0, 130), _Round(1.0, 6.0, 1.0, 0.6, 1250, 12.0, 130)),
    (_Round(0.8, 5.0, 0.7, 0.6, 2000, 12.0, 130), _Round(0.8, 5.0, 0.7, 0.6, 2000, 12.0, 130)),
    (_Round(0.6, 3.5, 0.5, 1.2, 3000, 6.0, 25), _Round(0.6, 3.5, 0.5, 1.2, 3000, 6.0, 25)),
)
_LONGEST_EDGE = 2.6  # pixels; a coarser mesh is split for the last pair
_REWEIGHTINGS = 4.0, 2.0, 1.0  # times the noise
# Weights that keep a vertex where it is: any; one that hardly a view shows, or unseen sides would
# swell and dark creases fill; one on the ground. A sharp peak's is about 0.1.
_HOLD, _HIDDEN_HOLD, _GROUND_HOLD = 1e-4, 0.005, 0.02
_RELIEF_HOLD, _AGREED = 0.15, 0.03  # photo-consistency's weight at which that hold is halved
_FIRM = 0.01  # the weight at which a concave bend keeps half of its curvature at rest
_BROAD, _GENTLE = 20.0, 60.0  # pixels: how far curvature is averaged; the least radius that counts
_MOST_RINGS = 60
_FEW_VIEWS = 2
_CRISP = 0.03  # a contour's weight levels off here: the crispest edges are as often print
_MANY_CONTOURS = 4  # views, for half of the weight; one view's error would raise a wart
_ON_GROUND = 0.2  # pixels


def refine_meshes(meshes: Sequence[Triangles], scene: Scene, pixel: float) -> list[Triangles]:
    """`meshes` are the parts', and `pixel` is the size of one on the object."""
    whole = joined(meshes)
    vertices, faces = whole.vertices / pixel, whole.faces
    parts = np.repeat(np.arange(len(meshes)), [len(mesh.vertices) for mesh in meshes])
    floors = np.array([0 if scene.stands(part) else -np.inf for part in range(len(meshes))])
    plate = Plate.of(vertices, faces, parts, vertices[:, 2] < floors[parts] + _ON_GROUND)
    views = Views.of(scene, pixel)
    for first, second in progress.track(_PAIRS, "refining"):
        if first is _PAIRS[-1][0] and plate.edge > _LONGEST_EDGE:
            plate = plate.subdivided()
        plate = plate.relaxed()
        shown = Shown.of(plate, views)
        plate = _swept(plate, views, shown, first).relaxed()
        views = align_views(plate, views, shown)
        plate = _swept(plate, views, shown, second)
    vertices = pixel * plate.vertices.astype(float)
    vertices[:, 2] = np.where(plate.on_ground, 0, np.maximum(vertices[:, 2], floors[plate.parts]))
    return replace(plate, vertices=vertices).split()


def _swept(plate: Plate, views: Views, shown: Shown, settings: _Round) -> Plate:
    rings, square = plate.rings(settings.radius), plate.edge**2
    consistency = score_consistency(plate, views, shown, settings.step, rings)
    contours, counts = score_contours(plate, views, shown, settings.step, rings // 2 + 1)
    trust = settings.contours * counts / (counts + _MANY_CONTOURS)
    holds = _HIDDEN_HOLD / (1 + (shown.weights.sum(0, f32) / (255 * _FEW_VIEWS)) ** 2)
    holds += _HOLD + _GROUND_HOLD * plate.on_ground
    offsets = np.zeros(len(plate.vertices), f32)
    agreed = plate.blurred(consistency.peaks(offsets, 2 * settings.noise)[1], 2)
    # Contrast on which the views do not agree is relief finer than a patch: leave it as fitted.
    holds += _RELIEF_HOLD * plate.blurred(shown.contrast, 2) / (1 + (agreed / _AGREED) ** 2)
    # A real crease in plain view shows as a line; a dent that shows nothing is a reflection's.
    firm = (holds + agreed) ** 2
    rest = np.minimum(plate.rest_bends, plate.rest_bends * firm / (firm + _FIRM**2))
    rest += _broad_bends(plate, plate.bends(offsets) - rest)
    for share in _REWEIGHTINGS:
        noise, weights, pulls = share * settings.noise, holds, np.zeros_like(offsets)
        edges, crisp = contours.peaks(offsets, 2 * noise)
        crisp *= trust / (1 + crisp / _CRISP)
        for peaks, sure in consistency.peaks(offsets, 2 * noise), (edges, crisp):
            sure /= 1 + ((peaks - offsets) / noise) ** 2
            weights, pulls = weights + sure, pulls + sure * peaks
        bends = plate.blurred(plate.bends(offsets) - rest, 1)
        stiffness = settings.stiffness / (square * np.hypot(bends, square / settings.flat))
        offsets = plate.solve(pulls, weights, stiffness, rest, offsets, settings.iterations)
    return plate.moved(plate.kept_apart(np.clip(offsets, -plate.edge, plate.edge), weights))


def _broad_bends(plate: Plate, bends: np.ndarray) -> np.ndarray:
    """The mean of the gentle `bends` round each vertex. Were all pulled towards flat, a cost in
    proportion would as soon have facets and lumps as a sphere."""
    bends = plate.blurred(bends, 3)
    weights = 1 / (1 + (2 * _GENTLE * bends / plate.edge**2) ** 2)
    rings = min(plate.rings(_BROAD), _MOST_RINGS)
    return plate.blurred(weights * bends, rings) / plate.blurred(weights, rings)
