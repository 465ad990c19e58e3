"""Time and memory of the key-frame stage, on usual input and on ten times as much.

    python benchmarks/long_input.py VIDEO

Later stages see only the key frames, apart from one more decoding of a video for its tracks.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image

_WIDTH, _HEIGHT = 3840, 2160


def write_video(pictures: list[av.VideoFrame], repeats: int, path: Path) -> None:
    with av.open(path, "w") as container:
        options = {"preset": "ultrafast", "g": "30"}
        stream = container.add_stream("libx264", 30, options, width=_WIDTH, height=_HEIGHT)
        for number, picture in enumerate(pictures):
            large = picture.reformat(_WIDTH, _HEIGHT)
            for repeat in range(repeats):
                large.pts, large.time_base = (
                    number * repeats + repeat,
                    1 / stream.codec_context.framerate,
                )
                large.pict_type = av.video.frame.PictureType.NONE
                container.mux(stream.encode(large))
        container.mux(stream.encode())


def write_photos(pictures: list[av.VideoFrame], count: int, folder: Path) -> None:
    folder.mkdir()
    for number in range(count):
        picture = pictures[number * len(pictures) // count].to_ndarray(format="rgb24")
        Image.fromarray(np.roll(picture, number % 3, 1)).save(folder / f"{number}.jpg")


def measure(source: Path) -> str:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, out = spent(), source.with_name(f"{source.stem}-out")
    command = [sys.executable, "-m", "orbitwin", "scan", source, "-o", out, "--until", "frames"]
    subprocess.run(command, check=True, capture_output=True)
    report = json.loads((out / "report.json").read_text())
    return f"{report['frames']}, {spent() - before:.0f} CPU s, {report['peak_memory_mb']} MB"


def decoding(video: Path) -> str:
    before = time.process_time()
    with av.open(video) as container:
        for _ in container.decode(video=0):
            pass
    return f"one decoding alone takes {time.process_time() - before:.0f} CPU s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    with av.open(parser.parse_args().video) as container:
        pictures = list(container.decode(video=0))
    with tempfile.TemporaryDirectory() as name:
        for factor in 1, 10:
            video, folder = Path(name, f"video{factor}.mp4"), Path(name, f"photos{factor}")
            write_video(pictures, factor, video)
            print(f"4K video: {measure(video)}; {decoding(video)}", flush=True)
            write_photos(pictures, 200 * factor, folder)
            print(f"Photos: {measure(folder)}", flush=True)


if __name__ == "__main__":
    main()
