"""Peak memory of this process and its children, the same way on every system."""

import threading
from contextlib import suppress
from types import TracebackType

import psutil

_SECONDS_BETWEEN_LOOKS = 0.2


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
        own = psutil.Process()
        while not self._stop.is_set():
            with suppress(psutil.Error):  # a child may end while it is being measured
                used = sum(process.memory_info().rss for process in [own, *own.children()])
                self.megabytes = max(self.megabytes, used // 2**20)
            self._stop.wait(_SECONDS_BETWEEN_LOOKS)
