"""Where the fit's steps run."""

from functools import cache
from importlib.util import find_spec

import numpy as np

from orbitwin.sdf import descent
from orbitwin.sdf.grid import Adam
from orbitwin.settings import Device


@cache
def descent_on(device: Device) -> descent.Descent:
    """On the GPU, if `device` allows it, the `cuda` extra is installed and a trial kernel runs."""
    if device is Device.CPU or not find_spec("numba_cuda"):
        return descent.descend
    try:
        from orbitwin.sdf import cuda

        cuda.DeviceAdam(Adam.over(np.zeros((1, 4), np.float32), 1.0)).step(descent.GAIN_RATES)
    except Exception:  # no card, an old driver and a NumPy that is too new each raise another kind
        return descent.descend
    return cuda.descend
