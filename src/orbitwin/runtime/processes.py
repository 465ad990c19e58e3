"""Libraries that bring an OpenMP runtime, which can crash beside PyTorch's, run in a child process.

The parent calls `run_child`; the child's module ends with `serve(function, kind)`. Request and
result pass as files in a scratch folder, and progress as lines on standard output.
`multiprocessing` would not do: its child runs the user's script again.
"""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from orbitwin.errors import CrashError, InputError
from orbitwin.runtime import progress, store

Value = TypeVar("Value")

_REQUEST, _RESULT, _REFUSAL = "request.npz", "result.npz", "refusal.npz"
_STEP = "step\t"  # tells our lines from what a library prints
_THREAD_LIMITS = (
    "ORBITWIN_THREADS OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS OPENCV_FOR_THREADS_NUM"
)


def run_child(module: str, request: object, kind: type[Value]) -> Value:
    """The child's result. Raises its InputError, or a CrashError if it ends in any other way."""
    with tempfile.TemporaryDirectory(prefix="orbitwin-", ignore_cleanup_errors=True) as name:
        work, command = Path(name), [sys.executable, "-m", module]
        store.save(work / _REQUEST, request)
        with (
            (work / "log").open("wb") as log,
            subprocess.Popen(
                command,
                cwd=work,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # see `threads.serial_blas`
                stdin=subprocess.DEVNULL,  # on Windows, a pipe that the parent reads would block it
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                errors="replace",
            ) as child,
        ):
            try:
                steps = (line for line in child.stdout or () if line.startswith(_STEP))
                for line, same in itertools.groupby(steps):
                    _, label, total = line.split("\t")
                    _show_steps(same, label, int(total))
            except BaseException:
                child.kill()
                raise
        if (work / _REFUSAL).exists():
            raise InputError(store.load(work / _REFUSAL, str))
        if child.returncode or not (work / _RESULT).exists():
            cause = describe_exit(child.returncode, (work / "log").read_text(errors="replace"))
            raise CrashError(
                f"The process {module} {cause} The input is not at fault. Check the installation "
                "and the free memory, and run again."
            )
        return store.load(work / _RESULT, kind)


def _show_steps(steps: Iterator[str], label: str, total: int) -> None:
    """A full bar goes at once, not with the child's next line."""
    for first in steps:
        loop = itertools.chain([first], itertools.islice(steps, total - 1))
        list(progress.track(loop, label, total))


def describe_exit(status: int, log: str) -> str:
    """How a process ended and its last words, to follow its name in a sentence."""
    if status >= 0:
        ending = f"ended with status {status}"
    elif -status == signal.SIGKILL:
        ending = "was killed, which the system does when memory runs out"
    else:
        ending = f"crashed with signal {-status}, {signal.strsignal(-status)}"
    last_line = log.strip().rpartition("\n")[2][-300:]
    return f"{ending} ({last_line})." if last_line else f"{ending}."


def limit_threads(count: int) -> dict[str, str]:
    """The environment for a child in which every library keeps to `count` threads."""
    return os.environ | dict.fromkeys(_THREAD_LIMITS.split(), str(count))


def serve(function: Callable[[Value], object], kind: type[Value]) -> None:
    """In the child: answer the request, whose type is `kind`."""
    try:
        store.save(Path(_RESULT), function(store.load(Path(_REQUEST), kind)))
    except InputError as error:
        store.save(Path(_REFUSAL), str(error))


def report_step(label: str, total: int) -> None:
    """In the child: one of `total` steps is done."""
    print(f"{_STEP}{label}\t{total}", flush=True)
