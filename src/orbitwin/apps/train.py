"""`train_segmenter`: the point Transformer, taught by the Normalized Cut's results on many scans.

The cut is often wrong about the object's rim, so its labels are noise-aware: its points are
positive, those outside its enlarged box are negative, and the rest say nothing.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from orbitwin.discovery.discover import Discovery
from orbitwin.discovery.transformer import PointTransformer, upright_places
from orbitwin.errors import InputError
from orbitwin.geometry.transforms import transform_points
from orbitwin.options import PathName
from orbitwin.runtime import progress, store
from orbitwin.runtime.publishing import STAGES
from orbitwin.vision.fusion import Cloud

_ENLARGED = 0.1  # of the box's longest side
_KEPT_POINTS, _STEP_POINTS = 8000, 3000
_RATE, _CLIP = 1e-3, 0.5
_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Training:
    weights: Path
    trained_on: list[str]
    validated_on: list[str]
    validation_iou: float  # against the pseudo-labels, of the epoch that was kept


@dataclass(frozen=True)
class _Example:
    places: torch.Tensor
    keys: torch.Tensor
    summary: torch.Tensor
    labels: torch.Tensor  # 1, 0, or NaN


def pseudo_labels(points: np.ndarray, found: Discovery) -> np.ndarray:
    """1, 0 or NaN for points in the world."""
    local = transform_points(found.support_from_world, points.astype(float))
    chosen = KDTree(found.points).query(local, distance_upper_bound=found.spacing / 10)[0] < np.inf
    return np.where(chosen, 1, np.where(found.box.grown(_ENLARGED).contains(local), np.nan, 0))


def train_segmenter(
    outputs: PathName,
    weights: PathName,
    *,
    epochs: int = 20,
    seed: int = 0,
    show_progress: bool = False,
) -> Training:
    """Train on the scans under `outputs`, and write safetensors to the new file `weights`."""
    outputs, weights = Path(outputs), Path(weights)
    if weights.exists():
        raise InputError(f"{weights} exists. Remove it, or choose another file with -o.")
    if epochs < 1 or seed < 0:
        raise InputError("There must be an epoch or more, and the seed must be 0 or more.")
    scans, rng = _cut_scans(outputs), np.random.default_rng(seed)
    order = rng.permutation(len(scans))
    held, taught = np.split(order, [max(round(_VALIDATION_SHARE * len(scans)), 1)])
    with progress.shown(show_progress), torch.random.fork_rng([]):
        examples = [_example(scan, rng) for scan in progress.track(scans, "reading scans")]
        torch.manual_seed(seed)
        model, best, kept = PointTransformer(), -1.0, b""
        adam = torch.optim.Adam(model.parameters(), _RATE)
        for epoch in range(epochs):
            for index in rng.permutation(taught).tolist():
                adam.zero_grad()
                _loss(model, examples[index], rng).backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), _CLIP)
                adam.step()
            iou = float(np.mean([_iou(model, examples[index]) for index in held.tolist()]))
            progress.say(f"epoch {epoch + 1}: validation IoU {iou:.3f}")
            if iou > best:
                best, kept = iou, safetensors.torch.save(model.state_dict())
    with store.replacing(weights) as partial:
        partial.write_bytes(kept)
    names = [
        [scans[k].relative_to(outputs).as_posix() for k in sorted(own)] for own in (taught, held)
    ]
    return Training(weights, names[0], names[1], best)


def _cut_scans(outputs: Path) -> list[Path]:
    """Those that did not fail, and whose object the cut chose."""
    scans = []
    for stage in sorted(outputs.rglob(f"{STAGES}/discover.npz")):
        path = stage.parents[1] / "report.json"
        report = json.loads(path.read_bytes()) if path.exists() else {}
        if report.get("segmenter") == "ncut" and report["status"] != "failed":
            scans.append(path.parent)
    if len(scans) < 2:
        raise InputError(
            f"{outputs} holds {len(scans)} scans whose object the Normalized Cut found; 2 is the "
            "least. Make some with `orbitwin batch --until discover --segmenter ncut`."
        )
    return scans


def _example(scan: Path, rng: np.random.Generator) -> _Example:
    try:
        cloud = store.load(scan / STAGES / "cloud.npz", Cloud)
        found = store.load(scan / STAGES / "discover.npz", Discovery)
    except Exception as error:  # a damaged file, or an older version's, can fail in any way
        raise InputError(f"The stages of {scan} cannot be read. Scan it again.") from error
    kept = rng.permutation(len(cloud.points))[:_KEPT_POINTS]
    places = upright_places(cloud.points[kept], cloud.cameras)
    labels = pseudo_labels(cloud.points[kept], found).astype(np.float32)
    return _Example(*map(torch.from_numpy, (places, cloud.features[kept], cloud.summary, labels)))


def _loss(model: PointTransformer, example: _Example, rng: np.random.Generator) -> torch.Tensor:
    """On some of the points, turned about the vertical, and at another size and place."""
    some = torch.from_numpy(rng.permutation(len(example.labels))[:_STEP_POINTS])
    turn = Rotation.from_rotvec([*rng.normal(0, 0.05, 2), rng.uniform(-np.pi, np.pi)])
    places = turn.apply(example.places[some].numpy()) * rng.uniform(0.7, 1.4) + rng.normal(
        0, 0.04, 3
    )
    logits, labels = (
        model(torch.from_numpy(places).float(), example.keys[some], example.summary),
        example.labels[some],
    )
    return torch.nn.functional.binary_cross_entropy_with_logits(
        logits[labels.isfinite()], labels[labels.isfinite()]
    )


def _iou(model: PointTransformer, example: _Example) -> float:
    with torch.inference_mode():
        found = (
            model(example.places, example.keys, example.summary) > 0
        ) & example.labels.isfinite()
    return float(
        (found & (example.labels == 1)).sum() / (found | (example.labels == 1)).sum().clamp(min=1)
    )
