"""The key frames as the stages read them: pictures, DINOv2 features and SAM, each on demand."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from orbitwin.capture.key_frames import KeyFrames, image_size, read_image
from orbitwin.capture.source import Source, fitted_size
from orbitwin.geometry.points import evenly
from orbitwin.runtime.devices import torch_device
from orbitwin.runtime.threads import in_background, with_progress
from orbitwin.settings import Device
from orbitwin.vision.features import Patches
from orbitwin.vision.masks import Promptable
from orbitwin.vision.weights import DINO, SAM


@dataclass(frozen=True)
class Networks:
    device: Device
    are_needed: bool  # for certain, by a later stage

    @cached_property
    def loading(self) -> Future[tuple[Any, Any]]:
        def load() -> tuple[Any, Any]:
            from orbitwin.vision.dino import Dino
            from orbitwin.vision.sam import Sam

            return Dino(device := torch_device(self.device)), Sam(device)

        return in_background(load)


@dataclass(frozen=True)
class Footage:
    """A frame is a position among the key frames."""

    source: Source
    keys: KeyFrames
    folder: Path
    networks: Networks
    _patches: dict[int, Patches] = field(default_factory=dict)
    _early: list[Future[Any]] = field(default_factory=list)

    @property
    def key(self) -> str:
        return repr(self.keys)

    def __len__(self) -> int:
        return len(self.keys.frames)

    def read(self, frame: int, longest_side: int | None = None) -> np.ndarray:
        image = read_image(self.folder, self.keys.frames[frame])
        size = fitted_size(image.shape[1], image.shape[0], longest_side or max(image.shape))
        return cv2.resize(image, size, interpolation=cv2.INTER_AREA)

    def size(self, frame: int) -> np.ndarray:
        return image_size(self.folder, self.keys.frames[frame])

    def prefetch(self, count: int) -> None:
        """PyTorch, the weights and the features of `count` frames take seconds, which can pass
        while cameras are solved."""
        if self.networks.are_needed:
            for weights in DINO, SAM:
                weights.fetch()  # to refuse now, not after the cameras
            _ = self.networks.loading
            self._early.append(in_background(lambda: list(map(self._look, self.sample(count)))))

    def sample(self, count: int) -> list[int]:
        """Evenly through the key frames."""
        return evenly(len(self), count).tolist()

    def describe(self, frames: Sequence[int]) -> list[Patches]:
        wait(self._early)
        with_progress(self._look, [k for k in frames if k not in self._patches], "features")
        return [self._patches[frame] for frame in frames]

    def _look(self, frame: int) -> None:
        self._patches[frame] = self.networks.loading.result()[0].describe(self.read(frame))

    def tokens(self, frames: Sequence[int]) -> list[np.ndarray]:
        return [patches.tokens for patches in self.describe(frames)]

    def encode(self, image: np.ndarray, window: np.ndarray) -> Promptable:
        return self.networks.loading.result()[1].encode(image, window)


def open_footage(source: Source, keys: KeyFrames, folder: Path, networks: Networks) -> Footage:
    return Footage(source, keys, folder, networks)
