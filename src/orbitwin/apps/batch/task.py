"""One capture of a batch. The same function runs in a thread here, and in a Ray worker."""

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from orbitwin.capture.files import list_files
from orbitwin.runtime import publishing, store
from orbitwin.runtime.processes import describe_exit, limit_threads

POLL_SECONDS = 0.2
_FOLDERS = re.compile(r"""(?<![^\s'"(=])(?:[A-Za-z]:)?[\\/]+(?:[^\s'"\\/]+[\\/]+)+""")  # of a path
_SETTLED = "done", "partial", "stopped", "refused"  # another try would end the same way


@dataclass(frozen=True)
class Outcome:
    name: str
    status: str  # done, partial, stopped, refused, unreadable, crashed or timed out
    message: str = ""
    seconds: float = 0.0
    kept: bool = False  # from an earlier run

    @property
    def succeeded(self) -> bool:
        return self.status in _SETTLED[:3]


@dataclass(frozen=True)
class Task:
    name: str
    source: Path
    out: Path
    options: dict[str, Any]  # of `scan`
    threads: int
    timeout: float  # seconds

    @property
    def _record(self) -> Path:
        return self.out / publishing.STAGES / "batch.json"

    def earlier(self) -> Outcome | None:
        """What an earlier run settled, if input, options and results are as it left them."""
        try:
            record = json.loads(self._record.read_bytes())
            if record["stamp"] == self._stamp(record["outcome"]["status"]):
                return Outcome(**record["outcome"] | {"kept": True})
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return None

    def run(self, cancelled: threading.Event | None = None) -> Outcome:
        if outcome := self.earlier():
            return outcome
        began = time.monotonic()
        try:
            outcome = self.outcome(*self._scan(cancelled), round(time.monotonic() - began, 1))
            if outcome.status in _SETTLED:
                record = {"stamp": self._stamp(outcome.status), "outcome": asdict(outcome)}
                store.write_text(self._record, json.dumps(record))
        except OSError as error:  # such as a file that went away meanwhile, or a full disk
            return self.outcome("unreadable", f"{error}.")
        return outcome

    def outcome(self, status: str, message: str, seconds: float = 0.0) -> Outcome:
        """With no absolute path in its message, since a summary gets passed on."""
        for path in self.out, self.source:  # these first, since they may hold spaces
            for spelling in str(path), repr(str(path))[1:-1]:
                message = message.replace(spelling, path.name)
        return Outcome(self.name, status, _FOLDERS.sub("", message), seconds)

    def _stamp(self, status: str) -> str:
        inputs = [self.source / name for name in list_files(self.source)] or [self.source]
        results = [
            *self.out.glob("object.*"),
            *self.out.glob("transforms.json"),
            *self.out.glob("report.*"),
            *self.out.glob(f"{publishing.FAILED}/report.*"),
        ]
        if Path(weights := self.options.get("segmenter", "")).is_file():
            inputs.append(Path(weights))
        files = [
            (path.name, (stat := path.stat()).st_size, int(stat.st_mtime))
            for path in inputs + sorted(results)
        ]
        facts = repr((files, sorted(self.options.items())))
        if status == "refused":  # another version may do better
            facts += version("orbitwin")
        return hashlib.sha256(facts.encode()).hexdigest()

    def _scan(self, cancelled: threading.Event | None) -> tuple[str, str]:
        order = json.dumps({"input": str(self.source), "out": str(self.out), **self.options})
        deadline, cancelled = time.monotonic() + self.timeout, cancelled or threading.Event()
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "orbitwin.apps.batch.worker", str(os.getpid()), order],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=limit_threads(self.threads) | {"PYTHONIOENCODING": "utf-8"},
            ) as child,
        ):
            try:
                while child.poll() is None:
                    if cancelled.wait(POLL_SECONDS) or time.monotonic() > deadline:
                        stopped = f"It was stopped after {self.timeout:.0f} s."
                        return "timed out", f"{stopped} A rerun goes on from there."
            finally:
                if child.poll() is None:
                    end_tree(child.pid)
            log.seek(0)
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        if child.returncode == 0 and (status := publishing.read_report(self.out).get("status")):
            return status.split()[0], ""
        if child.returncode in (2, 3):
            return "unreadable" if child.returncode == 2 else "refused", last_line
        return "crashed", f"Its process {describe_exit(child.returncode, last_line)}"


def end_tree(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
