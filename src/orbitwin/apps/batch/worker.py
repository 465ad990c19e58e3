"""The process that scans one capture. It ends with its parent, or its folder would stay locked."""

import json
import os
import sys
import threading

import orbitwin
from orbitwin.apps.batch.task import end_tree


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # nothing is ever written, so this waits for the pipe to close
    end_tree(os.getpid())


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        orbitwin.scan(**json.loads(sys.argv[1]))
    except (orbitwin.OrbitwinError, OSError) as error:
        print(" ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(getattr(error, "exit_status", orbitwin.InputError.exit_status))


if __name__ == "__main__":
    main()
