"""Small videos and photos for the tests of input."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from orbitwin.capture.inputs import open_source


def encode(path, pictures, codec="libx264", rotation=0, ticks=None):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, {"crf": "10"})
        stream.height, stream.width = pictures[0].shape[:2]
        stream.set_display_rotation(rotation)
        for tick, picture in zip(ticks or range(len(pictures)), pictures, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))
            frame.pts, frame.time_base = tick, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def save(folder, pattern, pictures):
    """`pattern` takes each picture's number."""
    for k, picture in enumerate(pictures):
        path = folder / pattern.format(k)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(path)
    return folder


def read_all(inputs):
    return [(frame, read(1000)) for frame, read in open_source(inputs)]


def unlike(a, b):
    return np.abs(a.astype(float) - b).mean()
