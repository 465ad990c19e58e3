"""Scan the captures with default settings and print the tables of docs/benchmarks.md.

    python benchmarks/table.py [SHARED] [--out runs/benchmark] [--only NAME ...] [--jobs 2]
                               [--quality preview] [--no-yardstick] [--no-peer]

SHARED holds captures/GROUP/NAME, score.py and yardstick.py. The group `made` needs none of them:
it is filmed here, and scored by `orbitwin evaluate`. A capture that already has a result under
--out is not run again.

By default one scan runs at a time, on every core; run nothing else meanwhile, as `seconds` are
wall-clock. If OpenMVS is on the PATH, it is run wherever the yardstick is. With --jobs above 1,
that many single-threaded scans run side by side, and only CPU seconds are given.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import made
import numpy as np
import openmvs

from orbitwin.runtime.processes import limit_threads

Row = dict[str, Any]

# Each table has those for which one of its rows has a value.
COLUMNS = (
    "right placed joints_found joints_true types_right axis_deg pivot hinge_rmse slider_rmse "
    "hinge_off chamfer_percent f@1%diagonal chamfer f@0.5 f@1 part_iou silhouette_iou mask_iou "
    "boundary_iou box_iou tilt_deg camera_rmse longest_gap closed photo_psnr steps_deg seconds "
    "cpu_seconds yardstick peak_mb peer_chamfer peer_f@0.5 peer_seconds"
)


def find_captures(shared: Path | None, out: Path) -> list[Path]:
    found = sorted(shared.glob("captures/*/*")) if shared else []
    return [
        *(capture for capture in found if source_of(capture).exists()),
        *(out / "made" / name for name in made.SCENES),
    ]


def source_of(capture: Path) -> Path:
    return capture / "photos" if (capture / "photos").is_dir() else capture / "video.mp4"


def table_of(capture: Path) -> str:
    """Its group, and whether it is rigid if its truth says so."""
    for truth in capture / "truth/scene.json", capture / "truth/expected.json":
        if truth.exists():
            is_jointed = json.loads(truth.read_text())["joints"]
            return f"{capture.parent.name}, {'jointed' if is_jointed else 'rigid'}"
    return capture.parent.name


def run_timed(*command: object, threads: int | None = None) -> Row:
    """CPU seconds take in those of the command's own child processes."""
    began, words = time.perf_counter(), [sys.executable, *map(str, command)]
    environment = limit_threads(threads) if threads else None
    with subprocess.Popen(words, stdout=sys.stderr, env=environment) as child:
        _, status, usage = os.wait4(child.pid, 0)
    row = {"exit": os.waitstatus_to_exitcode(status), "cpu_seconds": round(sum(usage[:2]))}
    return row if threads else row | {"seconds": round(time.perf_counter() - began)}


def scored(shared: Path, out: Path, capture: Path) -> Row:
    return json.loads(subprocess.check_output([sys.executable, shared / "score.py", out, capture]))


def measure(capture: Path, options: argparse.Namespace) -> Row:
    out = options.out / f"{capture.parent.name}-{capture.name}"
    stored, source, shared = out.with_name(f"{out.name}.json"), source_of(capture), options.shared
    if stored.exists():
        return json.loads(stored.read_text())
    is_made, is_alone = capture.parent == options.out / "made", options.jobs == 1
    if is_made and not source.exists():
        made.make_capture(capture)
    shutil.rmtree(out / "stages", ignore_errors=True)  # an interrupted run would flatter the time
    scan = "-m", "orbitwin", "scan", source, "-o", out, "--quality", options.quality
    row = run_timed(*scan, threads=None if is_alone else 1)
    if row["exit"] == 0:
        report = json.loads((out / "report.json").read_text())
        row["joints_found"] = len(report["joints"])
        row["peak_mb"] = report["peak_memory_mb"]
        row["placed"] = f"{report['cameras']['placed']} of {report['frames']['key']}"
        row |= made.score(out, capture) if is_made else scored(shared, out, capture)
        if capture.name == "turntable":
            row["steps_deg"] = steps_deg(out)
        row = worst_joints(row.get("joints", [])) | row
    has_yardstick = table_of(capture) == "rendered, rigid" and source.is_file()
    if has_yardstick and is_alone and not options.no_yardstick:
        yardstick = run_timed(shared / "yardstick.py", source, beside(out, "yardstick"))
        row["yardstick"] = yardstick["seconds"]
        if openmvs.is_installed() and not options.no_peer and yardstick["exit"] == 0:
            row |= measure_peer(shared, capture, out, row["yardstick"])
    stored.write_text(json.dumps(row))
    return row


def measure_peer(shared: Path, capture: Path, out: Path, yardstick_seconds: float) -> Row:
    seconds = openmvs.run(beside(out, "yardstick"), capture / "truth", beside(out, "openmvs"))
    scores = scored(shared, beside(out, "openmvs"), capture)
    row = {f"peer_{name}": scores[name] for name in ("chamfer", "f@0.5")}
    return row | {"peer_seconds": round(yardstick_seconds + seconds)}


def beside(out: Path, tool: str) -> Path:
    return out.with_name(f"{out.name}-{tool}")


def steps_deg(out: Path) -> str:
    """The least and the greatest step between neighbouring cameras, on the circle through all."""
    frames = json.loads((out / "transforms.json").read_text())["frames"]
    centres = np.array([frame["transform_matrix"] for frame in frames])[:, :3, 3]
    flat = (centres - centres.mean(0)) @ np.linalg.svd(centres - centres.mean(0))[2][:2].T
    centre = np.linalg.lstsq(np.column_stack([2 * flat, np.ones(len(flat))]), (flat**2).sum(1))[0]
    places = (flat - centre[:2]) @ [1, 1j]
    steps = np.abs(np.angle(places / np.roll(places, 1), deg=True))
    return f"{steps.min():.2f} to {steps.max():.2f}"


def worst_joints(joints: list[Row]) -> Row:
    followed = [joint for joint in joints if "motion_rmse" in joint]
    columns = {
        "axis_deg": [joint["axis_deg"] for joint in joints],
        "pivot": [joint["pivot"] for joint in joints if "pivot" in joint],
        "hinge_rmse": [joint["motion_rmse"] for joint in followed if joint["type"] == "revolute"],
        "slider_rmse": [joint["motion_rmse"] for joint in followed if joint["type"] == "prismatic"],
    }
    worst = {name: max(values) for name, values in columns.items() if values}
    return worst | {"types_right": all(joint["type_right"] for joint in joints)} if joints else {}


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def print_table(title: str, rows: dict[str, Row]) -> None:
    columns = [name for name in COLUMNS.split() if any(name in row for row in rows.values())]
    print(f"## {title}\n")
    print("| capture |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name, row in rows.items():
        label = f"{name} (exit {row['exit']})" if row["exit"] else name
        print("|", " | ".join([label, *(cell(row.get(column, "")) for column in columns)]), "|")
    if timed := [row for row in rows.values() if "yardstick" in row]:
        ours, yardstick = (sum(row[key] for row in timed) for key in ("seconds", "yardstick"))
        print(f"\nTime, summed: {ours / yardstick:.2f} yardsticks.")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("shared", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument(
        "--only", nargs="+", metavar="NAME", help="such as mug, real or real/laptop"
    )
    parser.add_argument("--jobs", type=int, default=1, help="scans side by side")
    parser.add_argument("--no-yardstick", action="store_true")
    parser.add_argument("--no-peer", action="store_true", help="leave OpenMVS out")
    parser.add_argument("--quality", default="standard", help="give each its own --out")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    names = {f"{c.parent.name}/{c.name}": c for c in find_captures(options.shared, options.out)}
    captures = [
        c
        for name, c in names.items()
        if not options.only or {name, *name.split("/")} & set(options.only)
    ]
    if not captures:
        parser.error(f"--only names none of {', '.join(names)}")
    tables: dict[str, dict[str, Row]] = {}
    with ThreadPoolExecutor(options.jobs) as pool:
        for capture, row in zip(
            captures, pool.map(lambda c: measure(c, options), captures), strict=True
        ):
            tables.setdefault(table_of(capture), {})[capture.name] = row
    for title, rows in sorted(tables.items()):
        print_table(title, rows)


if __name__ == "__main__":
    main()
