"""Score one capture with each of the papers' components switched off in turn.

    python benchmarks/ablations.py SHARED rendered/biplane [--out FOLDER] [--quality preview]

Only the surface and what follows it are computed again for each row.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from table import scored

import orbitwin
from orbitwin.sdf import descent, fit, rays, skinning

_COLUMNS = "chamfer", "f@0.5", "mask_iou", "part_iou"


def only_constraints(on_object: bool) -> Any:
    every = fit._point_constraints

    def some(*arguments: Any) -> np.ndarray:
        rows = every(*arguments)
        return rows[np.isfinite(rows[:, 4]) == on_object]

    return patch.object(fit, "_point_constraints", some)


ABLATIONS = {
    "All terms": nullcontext(),
    "No ground-point term": only_constraints(on_object=True),
    "No object-point term": only_constraints(on_object=False),
    "No Beta prior": patch.object(descent, "BETA", 0.0),
    "No mask term": patch.object(rays, "_MASK_WEIGHT", 0.0),
}
WITH_JOINTS = {"No geodesic assignment": patch.object(skinning, "_SPARSE_WEIGHT", 0.0)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("capture")
    parser.add_argument("--out", type=Path, default=Path("runs/ablations"))
    parser.add_argument("--quality", default="standard")
    options = parser.parse_args()
    capture = options.shared / "captures" / options.capture
    out, result = options.out / capture.name, None
    print(f"| {capture.name} | {' | '.join(_COLUMNS)} |\n|{'---|' * (len(_COLUMNS) + 1)}")
    for name, ablation in (ABLATIONS | WITH_JOINTS).items():
        if name in WITH_JOINTS and not (result and result.urdf):
            break
        with ablation:
            result = orbitwin.scan(capture / "video.mp4", out, quality=options.quality)
        # A patch changes no source file, so the cache would not notice it.
        for stage in "surface", "texture", "verify":
            (out / f"stages/{stage}.npz").unlink()
        scores = scored(options.shared, out, capture)
        print(
            f"| {name} | {' | '.join(str(scores.get(key, '')) for key in _COLUMNS)} |", flush=True
        )


if __name__ == "__main__":
    main()
