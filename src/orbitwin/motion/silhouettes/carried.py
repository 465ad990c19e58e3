"""A carried object with a joint, whose tracks alone do not give its poses: a rig that is fitted to
its silhouettes and to what tracks there are.

Each layout is followed through the clip. The best few are refined, and followed again, as they are
and with their depths reversed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np

from orbitwin.geometry.camera import Camera
from orbitwin.geometry.trajectory import Trajectory
from orbitwin.geometry.transforms import unit
from orbitwin.motion.joints.carried import Carried
from orbitwin.motion.joints.growth import INLIER
from orbitwin.motion.silhouettes.following import follow, reverse_depth
from orbitwin.motion.silhouettes.layouts import lay_out, stoutness
from orbitwin.motion.silhouettes.masks import relabel
from orbitwin.motion.silhouettes.outlines import Outlines
from orbitwin.motion.silhouettes.parts import describe_parts
from orbitwin.motion.silhouettes.reprojection import Reprojection, thin_out
from orbitwin.motion.silhouettes.rig import NOISE, Rig, adjust, subdivide
from orbitwin.motion.tracks import TrackedView, Tracks, in_space
from orbitwin.runtime import progress
from orbitwin.vision.footage import Footage
from orbitwin.vision.foreground import Foreground
from orbitwin.vision.masks import Mask
from orbitwin.vision.pictures import overlaps

_SIDE = 960  # pixels of the masks
_STOUTEST = 0.2  # the widest disc's radius, over the mask's length: a stout thing is not flat
_BEAM, _FINALISTS = 4, 3
_RANKED_VIEWS = 28  # at least, that each layout is followed through
_ROUNDS, _STEPS = 3, 20  # of mending the masks and adding primitives; in each
_LAST_STEPS, _LAST_FLATNESS = 60, 0.03
_CELLS, _LAST_CELLS = 7, 20  # along the object, that give a track each
_MOST_ERROR = 2.5  # pixels, of a track that takes part in the last steps
_LEAST_OVERLAP = 0.7  # with the masks
_LEAST_SWING = 0.04, np.radians(12)  # a slider's, a hinge's
_JOINT_GAIN = 0.45  # of its own cost, by which it must beat the best rigid explanation
_LEAST_EXPLAINED = 0.75  # of the tracks that a rigid object does
_LOST = 3.0  # times the usual view's cost


def follow_silhouettes(
    footage: Footage,
    found: Foreground,
    tracked: Sequence[TrackedView],
    lens: Camera,
    rigid_share: float,
) -> tuple[Carried, Foreground] | None:
    """Also gives better masks. None unless a slender object with a joint explains them. A rigid
    object explains `rigid_share` of the tracks' observations."""
    small = lens.resized(min(_SIDE / lens.size.max(), 1))
    masks, hands = (
        np.array([m.at(small.size) for m in own]) for own in (found.objects, found.hands)
    )
    images = (
        cv2.resize(footage.read(k), small.size, interpolation=cv2.INTER_AREA)
        for k in range(len(footage))
    )
    times = np.array([frame.time for frame in footage.keys.frames])
    rays = in_space(tracked, [replace(lens, world_from_camera=np.eye(4))] * len(tracked))[0]
    if not (fitted := fit_carried(masks, hands, images, small, times, rays, rigid_share)):
        return None
    rig, outlines, masks = fitted
    costs = rig.compare(outlines, 2 * NOISE).costs
    views = np.flatnonzero((costs < _LOST * np.median(costs)) & masks.any((1, 2)))
    root_points, parts = describe_parts(rig.in_views(views), outlines.in_views(views))
    poses = np.linalg.inv(rig.camera_from_root[views])
    rigid = Trajectory.rigid(views, [replace(lens, world_from_camera=p) for p in poses], False)
    trajectory = replace(rigid, joints=[part.joint for part in parts])
    return Carried(trajectory, root_points, parts), replace(found, objects=[*map(Mask.of, masks)])


def fit_carried(
    masks: np.ndarray,
    hands: np.ndarray,
    images: Iterable[np.ndarray],
    lens: Camera,
    times: np.ndarray,
    tracks: Tracks | None = None,
    rigid_share: float = 0,
) -> tuple[Rig, Outlines, np.ndarray] | None:
    """Also gives better masks, and their outlines."""
    if np.median([stoutness(mask) for mask in masks]) > _STOUTEST:
        return None

    few = thin_out(tracks, _CELLS) if tracks else None

    def outline(masks: np.ndarray) -> Outlines:
        return replace(Outlines.of(masks, hands & ~masks, [lens] * len(masks)), tracks=few)

    outlines, pictures = outline(masks), list(images)
    if not (starts := _rank_layouts(outlines, times)):
        return None
    rig = _search(starts, outlines)
    given = outlines, masks
    for done in range(_ROUNDS):
        relabelled = relabel(pictures, rig.masks(lens), masks, hands & ~masks)
        both = given, (outline(relabelled), relabelled)
        outlines, better = both[np.argmin([rig.cost(own, 2 * NOISE) for own, _ in both])]
        again = follow(rig, _best_view(rig, outlines), outlines.thinned(2), _BEAM)
        fits = (adjust(each, outlines, 8, 2 * NOISE) for each in (rig, again))
        rig = min(fits, key=lambda fit: fit[1])[0]
        rig = adjust(subdivide(rig, outlines, 3), outlines, _STEPS)[0]
        # The outlines of a rigid thing that turns right round can pass for a flat one's.
        if done == 0 and tracks and _explained(rig, tracks) < _LEAST_EXPLAINED * rigid_share:
            return None
        if done == 1 and not _needs_joint(rig, outlines):
            return None
    if tracks:
        errors = Reprojection(tracks, rig.camera_from_root, rig.joints, NOISE).errors
        fitting = tracks.selected(errors[tracks.owners] < _MOST_ERROR)
        outlines = replace(outlines, tracks=thin_out(fitting, _LAST_CELLS))
    # Flatness yields only now, or a new primitive would leave the plane to explain clutter.
    rig = adjust(replace(rig, flatness=_LAST_FLATNESS), outlines, _LAST_STEPS)[0]
    overlap = np.median(overlaps(rig.masks(lens) & ~hands, masks & ~hands))
    return (rig, outlines, better) if overlap >= _LEAST_OVERLAP else None


def _explained(rig: Rig, tracks: Tracks) -> float:
    errors = Reprojection(tracks, rig.camera_from_root, rig.joints, NOISE).errors
    return float(np.average(errors < INLIER, weights=np.diff(tracks.starts)))


def _needs_joint(rig: Rig, outlines: Outlines) -> bool:
    (joint,), rigid = rig.joints, rig.welded()
    if np.ptp(np.quantile(joint.values, [0.05, 0.95])) < _LEAST_SWING[joint.is_hinge]:
        return False
    for _ in range(2):  # a rigid thing that is not flat can pass for a flat one with a joint
        rigid = adjust(subdivide(rigid, outlines, 2), outlines, 12, 2 * NOISE)[0]
    # Tracks that fit neither say nothing, so only the outlines' cost sets the scale.
    gain = rigid.cost(outlines, 2 * NOISE) - rig.cost(outlines, 2 * NOISE)
    return bool(gain > _JOINT_GAIN * rig.compare(outlines, 2 * NOISE).costs.sum())


def _rank_layouts(outlines: Outlines, times: np.ndarray) -> list[Rig]:
    stride = max(len(times) // _RANKED_VIEWS, 1)
    coarse = outlines.in_views(np.arange(0, len(times), stride)).thinned(2)
    tried = [
        adjust(follow(rig, first, coarse, 1), coarse, 8, 3 * NOISE)
        for first, rig in progress.track(list(lay_out(coarse, times[::stride])), "trying joints")
    ]
    tried.sort(key=lambda fit: fit[1])
    return [replace(rig.in_views(np.arange(len(times)) // stride), times=times) for rig, _ in tried]


def _search(starts: list[Rig], outlines: Outlines) -> Rig:
    coarse = outlines.thinned(2)
    other = [rig for rig in starts if rig.joints[0].kind != starts[0].joints[0].kind]
    finalists = [*starts[: _FINALISTS - 1], *other[:1]]  # a wrong kind can make a good start
    rivals = [each for rig in finalists for each in (rig, _mirrored(rig))]
    for count in progress.track([2, 1], "following the parts"):
        again = [follow(rig, _best_view(rig, coarse), coarse, _BEAM) for rig in rivals]
        fits = [adjust(rig, coarse, 12, 2 * NOISE) for rig in (rivals[0], *again)]
        fits.sort(key=lambda own: own[1])
        rivals = [
            adjust(subdivide(rig, outlines, 3), outlines, 10, 2 * NOISE)[0]
            for rig, _ in fits[:count]
        ]
    return rivals[0]


def _best_view(rig: Rig, outlines: Outlines) -> int:
    """One that fits well, and whose pose is far from face on, where the two reversals meet."""
    costs, poses = rig.compare(outlines, 2 * NOISE).costs, rig.camera_from_root
    facing = np.abs(np.einsum("vi,vi->v", poses[:, :3, 2], unit(poses[:, :3, 3])))
    return int(np.where(costs <= np.median(costs), np.abs(facing - 0.8), 1).argmin())


def _mirrored(rig: Rig) -> Rig:
    """The same outlines from far away, with shape and poses reversed in depth."""
    flip, shape = np.array([1, 1, -1]), rig.shape
    vectors = shape.vectors * flip
    vectors[:, 1] *= -1
    joints = [
        replace(j, axis=j.axis * flip * (-1 if j.is_hinge else 1), pivot=j.pivot * flip)
        for j in rig.joints
    ]
    return replace(reverse_depth(rig), shape=replace(shape, vectors=vectors), joints=joints)
