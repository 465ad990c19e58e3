"""The command's own lines."""

import os
import subprocess
import sys
from importlib.metadata import version


def test_the_version_is_the_packages(command):
    assert command("--version") == (0, f"orbitwin {version('orbitwin')}\n")


def test_a_scan_ends_with_how_to_view_it_even_if_the_output_cannot_spell_its_folder(clip, tmp_path):
    command = [sys.executable, "-m", "orbitwin", "scan", clip, "-o", "é 机", "--until", "cameras"]
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    said = subprocess.check_output(command, cwd=tmp_path, env=windows, encoding="cp1252")
    assert said.endswith("orbitwin view 'é \\u673a'\n")
