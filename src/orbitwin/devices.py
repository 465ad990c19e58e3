"""Where the networks and the fit run."""

from orbitwin.errors import InputError
from orbitwin.settings import Device
from orbitwin.surface import descent


def torch_device(device: Device) -> str:
    import torch  # it takes seconds

    if device is Device.CUDA and not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA device here. Use --device cpu or --device auto.")
    return "cuda" if device is not Device.CPU and torch.cuda.is_available() else "cpu"


def descent_on(device: Device) -> descent.Descent:
    """`auto` keeps the fit on the CPU, since its CUDA kernels have not run on real hardware."""
    if device is Device.CUDA:
        from numba import cuda

        if cuda.is_available():
            from orbitwin.surface import gpu

            return gpu.descend
    return descent.descend
