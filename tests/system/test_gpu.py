"""What runs on a GPU. Without one, the kernels run in Numba's simulator."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from orbitwin.discovery.transformer import KEYS, PointTransformer
from orbitwin.sdf import descent
from orbitwin.sdf.backend import descent_on
from orbitwin.settings import Device

HERE = Path(__file__).parent
HAS_CARD = torch.cuda.is_available() and find_spec("numba_cuda") is not None


def test_the_kernels_pass_on_a_card_or_else_in_the_simulator():
    simulator = {} if HAS_CARD else {"NUMBA_ENABLE_CUDASIM": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "--noconftest", HERE / "cuda_checks.py"]
    ended = subprocess.run(command, env=os.environ | simulator, capture_output=True, text=True)
    assert ended.returncode == 0 and "3 passed" in ended.stdout, ended.stdout


def test_auto_fits_on_a_card_if_there_is_one():
    assert (descent_on(Device.AUTO) is not descent.descend) == HAS_CARD
    assert descent_on(Device.CPU) is descent.descend


def test_the_transformer_computes_where_its_weights_are():
    """PyTorch's `meta` device has no values, but like a GPU it refuses tensors of the CPU."""
    device = "cuda" if torch.cuda.is_available() else "meta"
    torch.manual_seed(0)
    model = PointTransformer.load(None).requires_grad_(False)
    inputs = 2 * torch.rand(5000, 3) - 1, torch.randn(5000, KEYS).half(), torch.randn(KEYS)
    expected = model(*inputs)
    logits = model.to(device)(*(tensor.to(device) for tensor in inputs))
    assert logits.shape == expected.shape
    if device == "cuda":
        assert logits.cpu() == pytest.approx(expected, abs=1e-3)


def test_the_fitting_benchmark_needs_no_more_than_a_bare_machine_has():
    script = (
        "import runpy, sys\n"
        "sys.modules |= dict.fromkeys(['cv2', 'PIL', 'skimage', 'trimesh'])\n"
        "import numba.np.arraymath, torch\n"
        "sys.modules |= dict.fromkeys(['scipy.ndimage', 'scipy.spatial'])\n"
        f"runpy.run_path({str(HERE.parents[1] / 'benchmarks/fitting.py')!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "--voxels", "48", "--steps", "64", "32"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert float(ended.stdout.split("error: ")[1].split()[0]) < 0.2
