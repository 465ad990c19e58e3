"""Where the networks run."""

from orbitwin.errors import InputError
from orbitwin.settings import Device


def torch_device(device: Device) -> str:
    import torch  # it takes seconds

    if device is Device.CUDA and not torch.cuda.is_available():
        raise InputError("PyTorch finds no CUDA device here. Use --device cpu or --device auto.")
    return "cuda" if device is not Device.CPU and torch.cuda.is_available() else "cpu"
