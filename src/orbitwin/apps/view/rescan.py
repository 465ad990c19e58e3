"""The scan that made a folder, run again in a child process with the user's choices."""

import os
import signal
import subprocess
import sys
import threading
from typing import get_args

from orbitwin.arguments import ScanArguments
from orbitwin.capture.choices import NAME, Choices
from orbitwin.io.folder import ScanFolder
from orbitwin.runtime.origins import recall_paths
from orbitwin.runtime.publishing import REPORT


def scan_command(scan: ScanFolder, choices: Choices) -> tuple[list[str], bool]:
    """The words after `orbitwin`, and whether they are whole. An unknown path is in capitals."""
    paths, options = recall_paths(scan.out / REPORT), dict(scan.report.get("options", {}))
    options |= {"until": None, "choices": (scan.out / NAME).absolute()}
    if choices.length:
        options |= {"size": None, "marker_size": None}
    if choices.up is not None and not options.get("cameras"):
        options["up"] = None
    if options.get("up"):
        options["up"] = ",".join(map(str, options["up"]))
    for name, if_path in {"cameras": True, "masks": True, "segmenter": "weights"}.items():
        if options.get(name) == if_path:
            (options[name],) = paths.get(name, [name.upper()])
    words = ["scan", *paths.get("input", ["INPUT"]), "-o", str(scan.out.absolute())]
    for name, hint in ScanArguments.__annotations__.items():
        option, value = get_args(hint)[1], options.get(name)
        flag = option.flag or f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, list) else [value]:
            if each and each != option.default:
                words.append(flag if each is True else f"{flag}={each}")
    return words, bool(paths)


class Rescan:
    def __init__(self) -> None:
        self.last_line = ""
        self._child: subprocess.Popen[str] | None = None
        self._reader = threading.Thread()

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def start(self, words: list[str]) -> None:
        self.last_line = "Starting."
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "orbitwin", *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read, args=[self._child], daemon=True)
        self._reader.start()

    def stop(self) -> None:
        """As by Ctrl-C, which leaves the folder as it was."""
        if self._child:
            self._child.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
            self._reader.join()

    def has_just_ended(self) -> bool:
        if not self._child or self._reader.is_alive():
            return False
        if not (status := self._child.returncode):
            self.last_line = "Done."
        elif not self.last_line.startswith("Error"):
            self.last_line = f"The scan was stopped, with status {status}."
        self._child = None
        return True

    def _read(self, child: "subprocess.Popen[str]") -> None:
        with child:
            for line in child.stderr or ():
                self.last_line = line.strip() or self.last_line
