"""Mask IoU of the key frames and of the added ones: every_frame.py OUT CAPTURE

OUT is a scan made with --every-frame, and CAPTURE a rendered capture with true labels.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

import orbitwin
from orbitwin.apps.evaluation.measures import mask_iou

if __name__ == "__main__":
    frames = orbitwin.load(sys.argv[1]).frames
    labels = np.load(Path(sys.argv[2], "truth/frames.npz"))["labels"]
    print(f"{len(frames)} of {len(labels)} frames placed")
    for name, is_key in ("key", True), ("added", False):
        scores = [
            mask_iou(
                cv2.resize(frame.read_mask() * np.uint8(255), labels.shape[:0:-1]) > 127,
                labels[frame.source_index] > 0,
            )
            for frame in frames
            if frame.is_key == is_key
        ]
        print(f"{name}: {np.mean(scores):.4f}")
