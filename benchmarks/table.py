"""Scan the captures with default settings and print the tables of docs/benchmarks.md.

    python benchmarks/table.py SHARED [--out runs/benchmark] [--only NAME ...] [--no-yardstick]
                                      [--quality preview] [--no-peer]

SHARED holds captures/, score.py and yardstick.py. A capture that already has a result under --out
is not run again. Run nothing else meanwhile: the times are wall-clock. If the programs of
OpenMVS are on the PATH, it is run wherever the yardstick is.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import openmvs
import turned

Row = dict[str, Any]

TABLES = {
    "rendered/biplane rendered/mustard rendered/drill rendered/mug": (
        "chamfer f@0.5 f@1 mask_iou boundary_iou box_iou tilt_deg longest_gap closed photo_psnr "
        "joints_found seconds yardstick peak_mb peer_chamfer peer_f@0.5 peer_seconds"
    ),
    "rendered/chest rendered/laptop rendered/cabinet rendered/stapler rendered/scissors": (
        "joints_found joints_true types_right axis_deg pivot hinge_rmse slider_rmse chamfer f@1 "
        "part_iou mask_iou longest_gap closed seconds peak_mb"
    ),
    "made/turned": "chamfer f@1 mask_iou longest_gap closed joints_found seconds peak_mb",
    "real/teddy real/chair real/bulldozer real/plant real/two_toys real/turntable "
    "real/laptop real/microwave real/scissors real/drawer real/tripod_box": (
        "placed joints_found mask_iou longest_gap closed photo_psnr steps_deg seconds peak_mb"
    ),
}


def timed(*command: object) -> tuple[float, int]:
    began = time.perf_counter()
    status = subprocess.run([sys.executable, *map(str, command)], stdout=sys.stderr).returncode
    return round(time.perf_counter() - began), status


def scored(shared: Path, out: Path, capture: Path) -> Row:
    return json.loads(subprocess.check_output([sys.executable, shared / "score.py", out, capture]))


def measure(shared: Path, capture: Path, out: Path, quality: str, with_yardstick: bool) -> Row:
    source = capture / "photos" if (capture / "photos").is_dir() else capture / "video.mp4"
    for stage in out.glob("stages/*.npz"):  # of an interrupted run, which would flatter the time
        stage.unlink()
    seconds, status = timed("-m", "orbitwin", "scan", source, "-o", out, "--quality", quality)
    row: Row = {"seconds": seconds, "exit": status}
    if status == 0:
        report = json.loads((out / "report.json").read_text())
        row["joints_found"] = len(report["joints"])
        row["peak_mb"] = report["peak_memory_mb"]
        row["placed"] = f"{report['cameras']['placed']} of {report['frames']['key']}"
        row |= scored(shared, out, capture)
        if capture.name == "turntable":
            row["steps_deg"] = steps_deg(out)
        row |= worst_joints(row.get("joints", []))
    if with_yardstick:
        row["yardstick"] = timed(shared / "yardstick.py", source, beside(out, "yardstick"))[0]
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
    columns = {
        "axis_deg": [joint["axis_deg"] for joint in joints],
        "pivot": [joint["pivot"] for joint in joints if "pivot" in joint],
        "hinge_rmse": [joint["motion_rmse"] for joint in joints if joint["type"] == "revolute"],
        "slider_rmse": [joint["motion_rmse"] for joint in joints if joint["type"] == "prismatic"],
    }
    worst = {name: max(values) for name, values in columns.items() if values}
    return worst | {"types_right": all(joint["type_right"] for joint in joints)}


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def print_table(rows: dict[str, Row], columns: list[str]) -> None:
    print("| capture |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name, row in rows.items():
        label = f"{name} (exit {row['exit']})" if row["exit"] else name
        print("|", " | ".join([label, *(cell(row.get(column, "")) for column in columns)]), "|")
    if all("yardstick" in row for row in rows.values()):
        own, yardstick = (
            sum(row[key] for row in rows.values()) for key in ("seconds", "yardstick")
        )
        print(f"\nTime, summed: {own / yardstick:.2f} yardsticks.")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("shared", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--only", nargs="+", metavar="NAME", help="such as mug, or real/laptop")
    parser.add_argument("--no-yardstick", action="store_true")
    parser.add_argument("--no-peer", action="store_true", help="leave OpenMVS out")
    parser.add_argument("--quality", default="standard", help="give each its own --out")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for names, columns in TABLES.items():
        rows = {}
        for name in names.split():
            if options.only and not {name, Path(name).name} & set(options.only):
                continue
            out = options.out / name.replace("/", "-")
            stored = out.with_suffix(".json")
            if not stored.exists():
                with_yardstick = "yardstick" in columns and not options.no_yardstick
                capture = options.shared / "captures" / name
                if name == "made/turned":
                    turned.make_capture(capture := options.out / "turned-capture")
                row = measure(options.shared, capture, out, options.quality, with_yardstick)
                if with_yardstick and openmvs.is_installed() and not options.no_peer:
                    row |= measure_peer(options.shared, capture, out, row["yardstick"])
                stored.write_text(json.dumps(row))
            rows[name] = json.loads(stored.read_text())
        if rows:
            print_table(rows, columns.split())


if __name__ == "__main__":
    main()
