"""The pretrained weights: at a fixed revision from the hub, or in a folder that the user names."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from orbitwin.errors import InputError
from orbitwin.runtime import progress

_FILES = "config.json", "model.safetensors"


@dataclass(frozen=True)
class Weights:
    name: str  # on the hub
    revision: str  # a commit, so that a cached copy needs no question to the hub
    megabytes: int
    variable: str  # of the environment; it may give a folder that holds a copy

    def fetch(self) -> Path:
        """The folder that holds them. Uses the network only if they are not in the hub's cache."""
        if given := os.environ.get(self.variable):
            folder = Path(given).expanduser()
            if missing := [file for file in _FILES if not (folder / file).is_file()]:
                raise InputError(
                    f"{self.variable} names {folder}, which has no {missing[0]}. Put a copy of "
                    f"{self.name} there, or unset {self.variable}."
                )
            return folder
        return [self._download(file) for file in _FILES][-1].parent

    def _download(self, file: str) -> Path:
        import huggingface_hub as hub  # it takes a third of a second

        cached = hub.try_to_load_from_cache(self.name, file, revision=self.revision)
        if isinstance(cached, str):
            return Path(cached)
        progress.say_once(f"  downloading {self.name} ({self.megabytes} MB); later scans reuse it")
        logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # it logs each retry
        try:
            with hub.utils.disable_progress_bars():
                return Path(hub.hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:  # the HTTP and transfer libraries each raise their own kinds
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise InputError(
                f"The model {self.name} could not be downloaded ({cause}). Go online once to "
                f"fetch it, or set {self.variable} to a folder that holds a copy."
            ) from error


DINO = Weights(
    "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", 88, "ORBITWIN_DINO"
)
SAM = Weights(
    "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5", 156, "ORBITWIN_SAM"
)
