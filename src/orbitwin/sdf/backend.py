"""Where the fit's steps run."""

from orbitwin.sdf import descent
from orbitwin.settings import Device


def descent_on(device: Device) -> descent.Descent:
    """`auto` keeps the fit on the CPU, since its CUDA kernels have not run on real hardware."""
    if device is Device.CUDA:
        import numba.cuda

        if numba.cuda.is_available():
            from orbitwin.sdf import cuda

            return cuda.descend
    return descent.descend
