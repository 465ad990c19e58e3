"""What the product checks of its own result before it calls it a success."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orbitwin.errors import ScanError
from orbitwin.geometry import orbit, raster
from orbitwin.geometry.camera import Camera
from orbitwin.mesh.model import Model
from orbitwin.mesh.texture import TexturedMesh
from orbitwin.motion.joints.observe import FILM_AGAIN
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.crops import Crops
from orbitwin.vision.pictures import overlaps

_LEAST_ARC_DEG, _GOOD_ARC_DEG = 60, 300
_TOLERANCE = 0.015  # of the object's longest side
_LEAST_AGREEMENT, _GOOD_AGREEMENT = 0.25, 0.45
_GOOD_SEEN_SHARE = 0.6
_LEAST_CORRELATION, _GOOD_CORRELATION = 0.25, 0.5
_LEAST_COVERED = 0.6
_LEAST_OVERLAP = 0.72
_HELD_OUT = 16  # one frame in so many
_LEAST_LIKENESS = 0.35  # of the typical frame's


@dataclass(frozen=True)
class Checks:
    arc_deg: float  # of the circle round the object that the cameras span
    stereo_agreement: float  # share of the object's pixels where stereo confirms the mesh; or 0
    seen_share: float  # of the surface, that some frame shows
    held_out_psnr: float  # decibels, of the model against the frames that were kept out of the fit
    held_out_correlation: float

    def warnings(self, is_held: bool) -> list[str]:
        notes, lap = [], "Turn it" if is_held else "Walk"
        if self.arc_deg < _GOOD_ARC_DEG:
            notes.append(
                f"The cameras span only {self.arc_deg:.0f} degrees round the object, so its far "
                f"side is guessed. {lap} all the way round."
            )
        if 0 < self.stereo_agreement < _GOOD_AGREEMENT:
            notes.append(
                f"Stereo confirms only {self.stereo_agreement:.0%} of the surface in view. Plain "
                "or glossy parts may be rough; soft, even light helps."
            )
        if self.held_out_correlation < _GOOD_CORRELATION:
            notes.append(
                "The model matches the frames kept out of the fit only loosely (correlation "
                f"{self.held_out_correlation:.2f}). Film in soft, even light, and move slowly."
            )
        if self.seen_share < _GOOD_SEEN_SHARE:
            notes.append(
                f"No frame shows {1 - self.seen_share:.0%} of the surface, so its shape and colour "
                "are guessed. "
                + (
                    "Show its other sides too."
                    if is_held
                    else "Add a lap from higher and one from lower."
                )
            )
        return notes


def has_arc(cameras: Sequence[Camera]) -> bool:
    """`cameras` are in the object frame."""
    return orbit.arc_deg(cameras) >= _LEAST_ARC_DEG


def check_arc(cameras: Sequence[Camera]) -> None:
    if not has_arc(cameras):
        raise ScanError(
            f"The cameras span only {orbit.arc_deg(cameras):.0f} degrees round the object, so most "
            "of it was never seen. Walk all the way round it."
        )


def check_part_count(joints: int, wanted: int | None) -> None:
    if joints < (wanted or 0):
        raise ScanError(
            f"The motion shows {joints + 1} parts, fewer than were asked for. {FILM_AGAIN}"
        )


def check_whole(drawn: np.ndarray, outlines: np.ndarray) -> None:
    """Both are [V, H, W]: the model, and the object as the frames alone show it."""
    shares = (drawn & outlines).sum((1, 2)) / np.maximum(outlines.sum((1, 2)), 1)
    if (share := np.median(shares)) < _LEAST_COVERED:
        raise ScanError(
            f"The model covers only {share:.0%} of the object in the frames, so its cameras or "
            f"joints are wrong. {FILM_AGAIN}"
        )


def check_outlines(
    model: Model, cameras: Sequence[Camera], masks: np.ndarray, stands: bool
) -> None:
    """`masks` [V, h, w] are a held object's, from before there was a model. Where it `stands`
    on a turntable, they may take that in too."""
    size = np.array(masks.shape[:0:-1])
    drawn = np.array([model.mask(k, camera.at_size(size)) for k, camera in enumerate(cameras)])
    if (
        share := np.quantile(overlaps(drawn, masks & drawn if stands else masks), 0.4)
    ) < _LEAST_OVERLAP:
        raise ScanError(
            f"The model fills only {share:.0%} of the outline that the frames show. The object may "
            "bend, or have a part that moves. Put it down and walk round it."
        )


def held_out(usable: np.ndarray) -> np.ndarray:
    """[V]: the frames that neither the surface nor the texture is fitted to."""
    views = np.flatnonzero(usable)
    count = max(len(views) // _HELD_OUT, 1)
    chosen = views[((np.arange(count) + 0.5) * len(views) / count).astype(int)]
    return np.isin(np.arange(len(usable)), chosen)


def mismatched_views(mesh: TexturedMesh) -> np.ndarray:
    """Among the views that were baked, those that do not show the model where their cameras say."""
    return np.flatnonzero(mesh.likeness < _LEAST_LIKENESS * np.nanmedian(mesh.likeness))


def check_model(
    model: Model, close: Crops, cameras: Sequence[Camera], kept_out: np.ndarray
) -> Checks:
    """`kept_out` is for each frame that was baked or compared."""

    def count(index: int) -> tuple[int, int]:
        view, mesh = close.views[index], model.in_view(close.chosen[index])
        drawn = raster.render(mesh.vertices, mesh.faces, view.depth_camera)
        return int((np.abs(drawn.depth - view.depth) < _TOLERANCE).sum()), int(drawn.covered.sum())

    agreeing, covered = np.sum([(0, 0), *in_parallel(count, range(len(close.views)))], axis=0)
    agreement = float(agreeing / max(covered, 1))
    if close.views and agreement < _LEAST_AGREEMENT:
        raise ScanError(
            f"Stereo confirms only {agreement:.0%} of the surface in view, too little to trust. "
            "The object may have moved, or be clear or mirror-like. Keep it still and film it in "
            "soft, even light."
        )
    shown = np.isfinite(model.mesh.likeness)
    kept_out = kept_out & shown if (kept_out & shown).any() else shown
    psnr, correlation = (
        float(np.median(own[kept_out])) for own in (model.mesh.psnr, model.mesh.likeness)
    )
    if correlation < _LEAST_CORRELATION:
        raise ScanError(
            "The model does not look like the frames kept out of the fit (correlation "
            f"{correlation:.2f}). The object may have moved, or the cameras are wrong. Film it "
            "again, slowly."
        )
    return Checks(orbit.arc_deg(cameras), agreement, model.mesh.seen_share, psnr, correlation)
