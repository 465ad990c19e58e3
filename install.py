# /// script
# requires-python = ">=3.11,<3.15"
# ///
"""Install this checkout into .venv, with the tested versions: python install.py [EXTRA ...]"""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = Path(".venv", "Scripts" if os.name == "nt" else "bin")
PYTHON = str(ROOT / BIN / "python")
PIP = "pip", "install", "--constraint", "constraints.txt"


def run_module(*words: str, quietly: bool = False) -> bool:
    errors = subprocess.DEVNULL if quietly else None
    return subprocess.run([PYTHON, "-m", *words], cwd=ROOT, stderr=errors).returncode == 0


def install_cpu_torch() -> bool:
    """From pip's own sources if they have it, as a mirror may. Else uv knows where it is."""
    pin = re.findall(r"^torch==\S+", (ROOT / "constraints.txt").read_text(), re.MULTILINE)[0]
    return run_module(*PIP, f"{pin}+cpu", quietly=True) or (
        run_module(*PIP, "uv")
        and run_module("uv", *PIP, "--python", PYTHON, "--torch-backend=cpu", pin)
    )


def main() -> None:
    extras = sys.argv[1:]
    if not (3, 11) <= sys.version_info[:2] < (3, 15):
        sys.exit(
            f"This is Python {sys.version.split()[0]}, but the dependencies have wheels only for "
            "3.11 to 3.14. Use one of those, or `uv run install.py`, which fetches one."
        )
    if not shutil.which("pip", path=ROOT / BIN):
        print("Making .venv", flush=True)
        venv.create(ROOT / ".venv", symlinks=os.name != "nt", with_pip=True)
    # Only on Linux does PyTorch's default build bring CUDA.
    if sys.platform == "linux" and "cuda" not in extras and not shutil.which("nvidia-smi"):
        print("There is no NVIDIA driver, so PyTorch's CPU build will do", flush=True)
        if not install_cpu_torch():
            print("It cannot be had here. Taking the default build, of several GB", flush=True)
    project = f".[{','.join(extras)}]" if extras else "."
    if not run_module(*PIP, "--prefer-binary", "--editable", project):
        sys.exit("The installation failed; see above, and docs/install.md.")
    print(f"Installed. Try: {BIN / 'orbitwin'} demo -o {Path('runs', 'demo')}")


if __name__ == "__main__":
    main()
