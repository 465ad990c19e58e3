"""The process that scans one capture. It ends with its parent, or its folder would stay locked."""

import contextlib
import json
import os
import sys
import threading
import time

import psutil

import orbitwin
from orbitwin.apps.batch.task import POLL_SECONDS, end_tree


def _end_with(pid: int) -> None:
    # Polled: on Windows, a thread that waits on a pipe hangs any DLL that loads meanwhile.
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(POLL_SECONDS)
    end_tree(os.getpid())


def main() -> None:
    parent, order = sys.argv[1:]
    threading.Thread(target=_end_with, args=[int(parent)], daemon=True).start()
    try:
        orbitwin.scan(**json.loads(order))
    except (orbitwin.OrbitwinError, OSError) as error:
        print(" ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", orbitwin.InputError.exit_status))


if __name__ == "__main__":
    main()
