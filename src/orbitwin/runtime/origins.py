"""The paths that a scan read, so that `view` can scan again.

They stay in the user's state folder, since a scan's folder is passed on and must name no path. The
report's digest finds them, wherever the folder has moved.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import platformdirs

from orbitwin.runtime import store


def remember_paths(report: Path, paths: dict[str, list[Path]]) -> None:
    """`paths` are by the keyword of `scan`."""
    texts = {name: [str(path.absolute()) for path in given] for name, given in paths.items()}
    with suppress(OSError):  # with a read-only home, `view` gives a command to run instead
        store.write_text(_note(report), json.dumps(texts))


def recall_paths(report: Path) -> dict[str, list[str]]:
    """Empty for a scan that another user or machine made."""
    try:
        return dict(json.loads(_note(report).read_bytes()))
    except (OSError, ValueError):
        return {}


def _note(report: Path) -> Path:
    digest = hashlib.sha256(report.read_bytes()).hexdigest()
    return platformdirs.user_state_path("orbitwin") / f"{digest}.json"
