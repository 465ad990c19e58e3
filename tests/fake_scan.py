"""A run whose stages only write a word into a few files."""

import json
import shutil

from orbitwin.runtime import publishing

MODEL = "object.glb", "transforms.json", "masks/000001.png", "images/000001.jpg"
JOINTED = *MODEL, "object.urdf", "meshes/base.obj", "images/000002.jpg"


def run(out, word, status="done", names=MODEL):
    with publishing.claimed(out):
        staging = publishing.prepare_staging(out)
        shutil.rmtree(staging / "images")
        for name in names:
            (staging / name).parent.mkdir(exist_ok=True)
            (staging / name).write_text(word)
        with publishing.publishing(out, status == "failed"):
            report = {"format": 1, "status": status, "seconds": word, "peak_memory_mb": 0}
            (staging / "report.json").write_text(json.dumps(report))


def results(out):
    aside = {".orbitwin", "stages", "previous", "failed", "kept"}
    paths = (path.relative_to(out) for path in out.rglob("*") if path.is_file())
    return {p.as_posix(): (out / p).read_bytes() for p in paths if p.parts[0] not in aside}
