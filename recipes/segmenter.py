"""Make the shipped segmenter weights, and measure discovery on scenes that they never saw.

    python recipes/segmenter.py ASSETS WORK scenes [--share 0/1]
    orbitwin train-segmenter WORK/train/scans -o src/orbitwin/discovery/segmenter.safetensors
    python recipes/segmenter.py ASSETS WORK score [--segmenter NAME]

Training sees only the Normalized Cut's pseudo-labels. The true meshes serve `score` alone.
"""

import argparse
import contextlib
import json
from pathlib import Path

from generated_scenes import TEST_SCANS, TRAINING_SCANS, write_scene

import orbitwin

SPLITS = {"test": (range(1000, 1030), TEST_SCANS, 24), "train": (range(110), TRAINING_SCANS, 10)}


def discover(work: Path, seed: int, segmenter: str) -> Path:
    scene, out = work / f"scenes/{seed}", work / f"scans/{seed}"
    with contextlib.suppress(orbitwin.ScanError):  # its report says so, and it counts as a miss
        orbitwin.scan(
            scene / "photos",
            out,
            quality="preview",
            until="discover",
            cameras=scene / "transforms.json",
            segmenter=segmenter,
        )
    return out


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("assets", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("step", choices=["scenes", "score"])
    parser.add_argument("--share", default="0/1", help="K/N makes every Nth scene, from the Kth")
    parser.add_argument("--segmenter", default="transformer")
    options = parser.parse_args()
    if options.step == "score":
        work = options.work / "test"
        outs = [discover(work, seed, options.segmenter) for seed in SPLITS["test"][0]]
        scores = orbitwin.evaluate(outs, mesh=work / "scenes/{name}/truth.ply")
        print(*(f"{row.get('box_iou', 0):.2f}" for row in scores["scans"]))
        return print(json.dumps(scores["summary"]))
    first, step = map(int, options.share.split("/"))
    for split, (seeds, scans, views) in SPLITS.items():
        for seed in seeds[first::step]:
            if not (options.work / f"{split}/scans/{seed}/report.json").exists():
                write_scene(
                    options.assets, seed, scans, views, options.work / f"{split}/scenes/{seed}"
                )
                print(discover(options.work / split, seed, "ncut"), flush=True)


if __name__ == "__main__":
    main()
