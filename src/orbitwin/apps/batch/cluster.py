"""A batch's tasks on an existing Ray cluster, whose nodes share the input and output folders."""

import logging
import socket
from collections.abc import Generator, Sequence
from urllib.parse import urlsplit

from orbitwin.apps.batch.task import Outcome, Task
from orbitwin.errors import InputError


class _CrashedError(Exception):
    """Raised so that Ray tries again, perhaps on another node."""


def _run(task: Task) -> Outcome:
    if not task.source.exists():
        raise _CrashedError(
            f"A node cannot see {task.source}. All nodes need the same shared storage."
        )
    if (outcome := task.run()).status == "crashed":
        raise _CrashedError(outcome.message)
    return outcome


def on_ray(
    tasks: Sequence[Task], address: str, gpus: float, retries: int
) -> Generator[Outcome, None, None]:
    try:
        import ray
    except ImportError:
        raise InputError('--ray needs Ray. In a checkout, run: pip install ".[ray]"') from None
    if ray.is_initialized():
        raise InputError("This program is connected to Ray already. Call ray.shutdown() first.")
    try:
        # Ray itself would go on trying for many minutes.
        if (place := urlsplit(address if "//" in address else f"//{address}")).port:
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Start one with `ray start`."
        ) from None
    except RuntimeError as error:
        ray.shutdown()
        raise InputError(
            f"The Ray cluster at {address} cannot be joined ({' '.join(str(error).split())}). "
            "It needs the same versions of Ray and Python here as on its nodes."
        ) from None
    try:
        cpus, nodes = tasks[0].threads, [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
            raise InputError(
                f"No node of the cluster has {cpus} CPUs and {gpus:g} GPUs. Lower --cpus or --gpus."
            )
        remote = ray.remote(
            num_cpus=cpus, num_gpus=gpus, max_retries=retries, retry_exceptions=True
        )(_run)
        waiting = {remote.remote(task): task for task in tasks}
        while waiting:
            (finished,), _ = ray.wait(list(waiting))
            task = waiting.pop(finished)
            try:
                yield ray.get(finished)
            except ray.exceptions.RayError as error:
                yield task.outcome("crashed", str(getattr(error, "cause", error)))
    finally:
        ray.shutdown()
