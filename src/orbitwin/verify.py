"""What the product measures of its own result, and whether it then calls it a success.

The silhouettes' edges come from the pictures, not from the stereo that made the model. Discovery
prompts them, though, so a part that both leave out goes unnoticed.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from orbitwin.discovery.located import Located
from orbitwin.errors import ScanError
from orbitwin.geometry import orbit, raster
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.mesh.drawing import compare_with_frame
from orbitwin.mesh.model import Model
from orbitwin.runtime.threads import in_parallel
from orbitwin.sdf.crops import Crops
from orbitwin.vision import pictures
from orbitwin.vision.masks import Mask
from orbitwin.vision.stereo import LEAST_SPAN_DEG

_SIDE, _COLOUR_SIDE = 640, 480  # pixels, at which silhouettes and colours are compared
_BAND = 0.012  # of a mask's diagonal: so near its edge, SAM may be wrong
# Of the silhouette, in the median view: rigid, and with joints, whose thin parts SAM draws worse.
_MOST_MISSING, _MOST_EXCESS = (0.025, 0.04), (0.05, 0.1)
_SHIFTED, _MOST_WRONG_VIEWS = 0.06, 0.15  # of the silhouette; of the views
_LOST_PART = 0.12  # of the silhouette, in a quarter of the views
_DEPTH_TOLERANCE = 0.015  # of the object's longest side
_GOOD_AGREEMENT, _MOST_CONFLICT = 0.45, 0.15  # of the object's pixels
_SURE_SUPPORT = 3  # consistent views
_LEAST_CORRELATION, _GOOD_CORRELATION = 0.45, 0.6
_LEAST_NCC = 0.55  # of the typical frame's
_OUTLINED_SPAN_DEG = 60  # from views that lie closer together, silhouettes bound no depth
_LEAST_AGREEMENT = 0.33  # of the object's pixels, that stereo must then confirm
_GOOD_ARC_DEG, _GOOD_SEEN_SHARE = 300, 0.6


@dataclass(frozen=True)
class Measures:
    missing: np.ndarray  # for each view with a mask, the share of it that the model lacks
    excess: np.ndarray  # and the share of the model that lies outside it
    stereo_agreement: float  # share of the object's pixels where stereo confirms the mesh
    stereo_conflict: float  # and where it is sure of another depth
    seen_share: float  # of the surface, that some frame shows
    held_out_psnr: float  # decibels, of the model against the frames that were kept out of the fit
    held_out_correlation: float
    mismatched: np.ndarray  # the views that do not show the model where their cameras say
    lost_share: float  # their share of all views
    has_joints: bool
    is_carried: bool
    span_deg: float  # the widest angle between two views, of the part for which it is least

    @property
    def lacks_a_part(self) -> bool:
        return bool(np.quantile(self.missing, 0.75) > _LOST_PART)

    @property
    def lacks_depth(self) -> bool:
        is_confirmed = self.stereo_agreement >= _LEAST_AGREEMENT
        return self.span_deg < (LEAST_SPAN_DEG if is_confirmed else _OUTLINED_SPAN_DEG)

    @property
    def fault(self) -> str:
        """Why the model is not to be trusted, if it is not."""
        missing, excess = np.median(self.missing), np.median(self.excess)
        # A wrong camera shifts the silhouette. A mask that only adds or drops something is SAM's.
        misfits = np.minimum(self.missing - missing, self.excess - excess) > _SHIFTED
        wrong = max(misfits.mean() * (not self.has_joints), self.lost_share)
        if wrong > _MOST_WRONG_VIEWS:
            return (
                f"{wrong:.0%} of the frames do not show the model where their cameras put it. Keep "
                "the object still, and go round it in small steps."
            )
        if missing > _MOST_MISSING[self.has_joints]:
            return (
                f"The model lacks {missing:.0%} of the object that the frames show, as it would if "
                "a part moved or were clear. A few stickers on that part help."
            )
        if excess > _MOST_EXCESS[self.has_joints]:
            return (
                f"{excess:.0%} of the model lies outside the object that the frames show. Give the "
                "object room on a patterned surface, or pick it with --point or --masks."
            )
        if (
            self.stereo_conflict > max(self.stereo_agreement, _MOST_CONFLICT)
            and not self.has_joints
        ):
            return (
                "Stereo contradicts most of the model's surface, as it does on glass and mirrors. "
                "Dust the object with a matt spray, and film it in soft, even light."
            )
        if self.lacks_depth and not (self.has_joints and self.is_carried):  # a tool is flat
            return (
                f"The views span only {self.span_deg:.0f} degrees, and stereo confirms only "
                f"{self.stereo_agreement:.0%} of the surface, so its depth is unknown. Film the "
                "object from all sides."
            )
        if self.held_out_correlation < _LEAST_CORRELATION:
            return (
                "The model does not look like the frames kept out of the fit (correlation "
                f"{self.held_out_correlation:.2f}). Film it again, slowly, in even light."
            )
        return ""

    def warnings(self, arc_deg: float, stands: bool) -> list[str]:
        notes = []
        if arc_deg < _GOOD_ARC_DEG:
            notes.append(
                f"The cameras span only {arc_deg:.0f} degrees round the object, so its far side "
                f"is guessed. {'Walk' if stands else 'Turn it'} all the way round."
            )
        if self.stereo_agreement < _GOOD_AGREEMENT:
            notes.append(
                f"Stereo confirms only {self.stereo_agreement:.0%} of the surface in view. The "
                "rest follows the silhouettes, which show no hollows; soft, even light helps."
            )
        if self.held_out_correlation < _GOOD_CORRELATION:
            notes.append(
                "The model matches the frames kept out of the fit only loosely (correlation "
                f"{self.held_out_correlation:.2f}). Film in soft, even light, and move slowly."
            )
        if self.seen_share < _GOOD_SEEN_SHARE:
            advice = (
                "Add a lap from higher and one from lower" if stands else "Show its other sides"
            )
            notes.append(
                f"No frame shows {1 - self.seen_share:.0%} of the surface, so its shape and colour "
                f"are guessed. {advice}."
            )
        return notes


def measure_model(
    located: Located, trajectory: Trajectory, masks: dict[int, Mask], crops: Crops, model: Model
) -> Measures:
    """`masks` are those of all parts, by view. With none, discovery's are taken."""

    def count(index: int) -> list[int]:
        view, mesh = crops.views[index], model.in_view(crops.chosen[index])
        drawn = raster.render(mesh.vertices, mesh.faces, view.depth_camera)
        agreeing = np.abs(drawn.depth - view.depth) < _DEPTH_TOLERANCE
        contradicting = drawn.covered & ~agreeing & (view.support >= _SURE_SUPPORT)
        return [agreeing.sum(), contradicting.sum(), drawn.covered.sum()]

    agreeing, contradicting, covered = np.sum(list(in_parallel(count, range(len(crops.views)))), 0)
    masks = masks or located.by_view(located.segmentation.masks)
    ncc, psnr = _compare_with_frames(located, trajectory, model)
    kept_out = trajectory.held_out & np.isfinite(ncc)
    kept_out = kept_out if kept_out.any() else np.isfinite(ncc)
    mismatched = np.flatnonzero(ncc < _LEAST_NCC * np.nanmedian(ncc))
    return Measures(
        *compare_silhouettes(model, trajectory.cameras, masks),
        float(agreeing / max(covered, 1)),
        float(contradicting / max(covered, 1)),
        model.mesh.seen_share,
        float(np.median(psnr[kept_out])),
        float(np.median(ncc[kept_out])),
        mismatched,
        len(mismatched) / len(trajectory.cameras),
        bool(model.joints),
        not trajectory.stands,
        _span_deg(trajectory, located.found.box.centre),
    )


def _span_deg(trajectory: Trajectory, centre: np.ndarray) -> float:
    spans = []
    for poses in np.linalg.inv(trajectory.root_from_parts):
        cameras = list(map(Camera.moved, trajectory.cameras, poses))
        spans.append(orbit.angles_deg(cameras, centre).max())
    return float(min(spans))


def _compare_with_frames(located: Located, trajectory: Trajectory, model: Model) -> np.ndarray:
    """[2, V]: NCC and PSNR; NaN in a view that is not placed or shows too little of the model."""
    texture = cv2.resize(model.mesh.texture, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)

    def compare(view: int) -> tuple[float, float]:
        camera, mesh = trajectory.cameras[view], replace(model.in_view(view), texture=texture)
        camera = camera.resized(min(_COLOUR_SIDE / camera.size.max(), 1))
        return compare_with_frame(mesh, camera, located.read(view), model.occluders[view])

    found = np.transpose(list(in_parallel(compare, range(len(trajectory.cameras)))))
    return np.where(trajectory.placed, found, np.nan)


def refuse_if_wrong(measures: Measures) -> None:
    if measures.fault:
        raise ScanError(measures.fault)


def compare_silhouettes(
    model: Model, cameras: list[Camera], masks: dict[int, Mask]
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the masks, by view: the shares that the model lacks, and has too much."""

    def compare(view: int) -> tuple[float, float]:
        camera = cameras[view].resized(_SIDE / cameras[view].size.max())
        drawn = model.mask(view, camera)
        mask = masks[view].at(camera.size) & ~pictures.stretched(model.occluders[view], camera)
        band = max(_BAND * np.hypot(*cv2.boundingRect(mask.astype(np.uint8))[2:]), 1.5)
        off_model, off_mask = (
            cv2.distanceTransform((~inside).astype(np.uint8), cv2.DIST_L2, 3) > band
            for inside in (drawn, mask)
        )
        area = max((drawn | mask).sum(), 1)
        return (mask & off_model).sum() / area, (drawn & off_mask).sum() / area

    missing, excess = np.transpose(list(in_parallel(compare, masks)))
    return missing, excess
