"""Peak memory of this process and its children, the same way on every system."""

import itertools
import threading
from contextlib import suppress
from types import TracebackType

import psutil

_SECONDS_BETWEEN_LOOKS = 0.2
_LOOKS_PER_LISTING = 5  # listing the children reads the whole process table, and holds the GIL


class PeakMemory:
    def __init__(self) -> None:
        self.megabytes = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stop.set()
        self._thread.join()

    def _watch(self) -> None:
        own, children = psutil.Process(), []
        for look in itertools.count():
            with suppress(psutil.Error):  # a child may end while it is being measured
                if look % _LOOKS_PER_LISTING == 0:
                    children = own.children(recursive=True)  # Windows puts a launcher in between
                children = [child for child in children if child.is_running()]
                used = sum(process.memory_info().rss for process in [own, *children])
                self.megabytes = max(self.megabytes, used // 2**20)
            if self._stop.wait(_SECONDS_BETWEEN_LOOKS):
                return
