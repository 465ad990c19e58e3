"""The checks of joints that need no scorer: a filmed chain, and real videos at half their rate.

    python benchmarks/joints.py SHARED [--out runs/benchmark] [--only arm laptop microwave]

Scans that benchmarks/table.py left under --out are reused.
"""

import argparse
import itertools
import json
from pathlib import Path

import av
import numpy as np
import trimesh

import orbitwin
from orbitwin.apps.synthetic import film, scenes


def scan_once(video: Path, out: Path) -> tuple[list[dict], dict[int, np.ndarray]]:
    """The joints, and the cameras' poses by source index."""
    if not (out / "object.glb").exists():
        orbitwin.scan(video, out)
    frames = json.loads((out / "transforms.json").read_text())["frames"]
    poses = {frame["source_index"]: np.array(frame["transform_matrix"]) for frame in frames}
    return json.loads((out / "report.json").read_text())["joints"], poses


def angle_deg(
    axis: list[float], other: np.ndarray, ours: list[np.ndarray], theirs: list[np.ndarray]
) -> float:
    """Between two axes, each in the frame of its cameras."""
    u, _, vt = np.linalg.svd(
        sum(b[:3, :3] @ a[:3, :3].T for a, b in zip(ours, theirs, strict=True))
    )
    return float(np.degrees(np.arccos(min(abs(u @ vt @ axis @ trimesh.unitize(other)), 1))))


def check_arm(out: Path) -> str:
    stage, cameras = scenes.arm_on_table(150), film.walk_round(150, (800, 600))
    film.write_video(stage, cameras, out / "arm.mp4")
    joints, poses = scan_once(out / "arm.mp4", out / "arm")
    true = [cameras[k].world_from_camera * (1, -1, -1, 1) for k in poses]
    pairs = zip(joints, stage.joints, strict=True)
    errors = [
        angle_deg(joint["axis"], truth.axis, [*poses.values()], true) for joint, truth in pairs
    ]
    return f"{[(j['type'], j['parent']) for j in joints]}, {np.round(errors, 2)} degrees off"


def check_half_rate(video: Path, out: Path) -> str:
    half = out.with_name(f"{out.name}-half.mp4")
    with av.open(video) as source, av.open(half, "w") as target:
        given = source.streams.video[0]
        stream = target.add_stream(
            "libx264", given.average_rate / 2, {"crf": "12"}, width=given.width, height=given.height
        )
        for frame in itertools.islice(source.decode(given), 0, None, 2):
            target.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"))))
        target.mux(stream.encode())
    ((joint,), poses), ((other,), others) = (
        scan_once(video, out),
        scan_once(half, half.with_suffix("")),
    )
    shared = [k for k in others if 2 * k in poses]
    moved = angle_deg(
        joint["axis"], other["axis"], [poses[2 * k] for k in shared], [others[k] for k in shared]
    )
    return f"the axis moves by {moved:.2f} degrees"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("shared", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--only", nargs="+", default=["arm", "laptop", "microwave"])
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        video = options.shared / f"captures/real/{name}/video.mp4"
        print(
            f"{name}:",
            check_arm(options.out)
            if name == "arm"
            else check_half_rate(video, options.out / f"real-{name}"),
            flush=True,
        )


if __name__ == "__main__":
    main()
