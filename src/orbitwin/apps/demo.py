"""Film the procedural scene and scan that video, like any other."""

import tempfile
from pathlib import Path

from orbitwin.api import ScanResult, scan
from orbitwin.apps.synthetic import film, scenes
from orbitwin.runtime import progress, publishing, store
from orbitwin.settings import Quality
from orbitwin.vision.weights import DINO, SAM


def run_demo(out: Path, quality: Quality, jointed: bool) -> ScanResult:
    with tempfile.TemporaryDirectory(prefix="orbitwin-") as folder:
        video = Path(folder) / "demo.mp4"
        with publishing.claimed(out, video), progress.shown(True):
            for weights in DINO, SAM:
                weights.fetch()  # to refuse now, not after filming
            progress.say("demo:")
            frames = 150 if jointed else 90
            stage = scenes.chest_on_table(frames) if jointed else scenes.robot_on_table()
            film.write_video(stage, film.walk_round(frames, (800, 600)), video)
            with store.replacing(out / video.name) as kept:
                kept.write_bytes(video.read_bytes())
        return scan(video, out, quality=quality, show_progress=True)
