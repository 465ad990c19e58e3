"""The CUDA kernels, with no GPU."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SIMULATED = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}


def test_the_kernels_pass_in_the_simulator():
    command = [sys.executable, "-m", "pytest", "-q", HERE / "simulated_gpu.py"]
    ended = subprocess.run(command, env=SIMULATED, capture_output=True, text=True)
    assert "2 passed" in ended.stdout, ended.stdout


def test_the_fitting_benchmark_needs_no_more_than_a_bare_machine_has():
    script = (
        "import runpy, sys\n"
        "sys.modules |= dict.fromkeys(['cv2', 'PIL', 'skimage', 'trimesh', 'rich'])\n"
        "import numba.np.arraymath, torch\n"
        "sys.modules |= dict.fromkeys(['scipy.ndimage', 'scipy.spatial'])\n"
        f"runpy.run_path({str(HERE.parents[1] / 'benchmarks/fitting.py')!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "--voxels", "48", "--steps", "64", "32"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert float(ended.stdout.split("error: ")[1].split()[0]) < 0.2
