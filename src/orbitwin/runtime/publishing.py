"""The output folder: who may write there, and how new results take the place of old ones.

A run builds its results in OUT/.orbitwin/staging. Writing their checksums commits them. Then:

1. What OUT holds is hard-linked into one folder, which becomes OUT/previous if it is a finished
   model. From here on, that model is whole in one place or the other.
2. The old files leave OUT, report.json first. The new ones come in, report.json last.

Both steps can be repeated, so the next command finishes what a kill interrupted. A folder is
deleted only if its checksums vouch for every file in it; any other goes to OUT/kept.
"""

import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from orbitwin.errors import InputError
from orbitwin.runtime import progress, store

FORMAT = 1  # of the output folder; raise it when an older orbitwin would misread one
STAGES, PREVIOUS, FAILED, KEPT = "stages", "previous", "failed", "kept"
REPORT, CHECKSUMS = "report.json", "SHA256SUMS"
_STATE = ".orbitwin"
_STAGING = f"{_STATE}/staging"
_SCAN_MARKER = "orbitwin.lock"
_IMAGES = "images/" + "[0-9]" * 6 + ".jpg"
# Results are these and whatever the checksums name. The user's other files stay where they are.
_RESULTS = (
    f"{REPORT} {CHECKSUMS} report.html object.glb object.urdf object.xml transforms.json {_IMAGES} "
    f"masks/{'[0-9]' * 6}.png meshes/base.obj meshes/part[0-9].obj meshes/material.mtl "
    "meshes/texture.png meshes/base_collision??.obj meshes/part[0-9]_collision??.obj"
)
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@contextmanager
def claimed(out: Path, *inputs: Path, marker: str = _SCAN_MARKER) -> Iterator[None]:
    """Hold `out` for one run. Only a new or empty folder, or the same command's, is taken."""
    real = out.resolve()
    inside = [p.relative_to(real) for p in map(Path.resolve, inputs) if p.is_relative_to(real)]
    for name in inside:  # a scan may read its last results, since it builds the new ones aside
        if marker != _SCAN_MARKER or name.parts[:1] in ((), (_STATE,), (STAGES,)):
            raise InputError(
                f"{out / name} lies inside the output folder {out}. Choose another with -o."
            )
    if inputs and real.is_relative_to(inputs[0].resolve()):
        raise InputError(f"The output folder {out} lies inside the input. Choose another with -o.")
    check_format(out)
    is_ours = is_scan(out) if marker == _SCAN_MARKER else _is_marked(out, marker)
    if out.exists() and not is_ours and _holds_files(out):
        raise InputError(
            f"{out} holds files that this command did not write. Choose a new folder with -o."
        )
    (out / _STATE).mkdir(parents=True, exist_ok=True)
    (out / _STATE / marker).touch()
    try:
        with filelock.FileLock(out / _STATE / "running.lock", timeout=0):
            _install(out)
            for pattern in f"{store.PARTIAL}*", f"{STAGES}/**/{store.PARTIAL}*":
                for leftover in list(out.glob(pattern)):  # of a killed run
                    leftover.unlink()
            _keep_footage(inside, out)
            yield
    except filelock.Timeout:
        raise InputError(f"Another scan is using {out}. Wait, or choose another folder.") from None


def is_scan(folder: Path) -> bool:
    keys = {"format", "status", "seconds", "peak_memory_mb"}
    return _is_marked(folder, _SCAN_MARKER) or keys <= read_report(folder).keys()


def read_report(folder: Path) -> dict[str, Any]:
    """Empty if there is none that can be read."""
    try:
        report = json.loads((folder / REPORT).read_bytes())
        return report if isinstance(report["format"], int) else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def check_format(out: Path) -> None:
    if (found := read_report(out).get("format", FORMAT)) > FORMAT:
        raise InputError(f"{out} is in format {found}, from a later orbitwin. Upgrade this one.")


def recover(out: Path) -> None:
    """Before reading `out`: finish a publication that was killed halfway."""
    if _is_committed(out / _STAGING):
        with claimed(out):
            pass


def prepare_staging(out: Path) -> Path:
    """The folder to build results in. It starts with the last run's key frames, if there are any.

    They are copies: an edit to a published image must not reach another model through a link.
    """
    staging = out / _STAGING
    (staging / "images").mkdir(parents=True, exist_ok=True)
    _keep_only_images(staging)
    for folder in out / FAILED, out:
        if not any(staging.glob(_IMAGES)):
            for image in folder.glob(_IMAGES):
                shutil.copyfile(image, staging / "images" / image.name)
    return staging


@contextmanager
def publishing(out: Path, failed: bool = False) -> Iterator[Path]:
    """Gives the staging folder for the report to be written, and then publishes it.

    A failure gives up its results but for the images, and goes to OUT/failed if OUT has a model.
    """
    staging = out / _STAGING
    if failed:
        _keep_only_images(staging)
    yield staging
    sums = "".join(f"{_sha256(staging / name)}  {name}\n" for name in sorted(_files(staging)))
    _discard(out / FAILED, out)
    if failed and (_has_finished(out) or (out / "object.glb").exists()):
        staging.rename(out / FAILED)
        return store.write_text(out / FAILED / CHECKSUMS, sums)
    store.write_text(staging / CHECKSUMS, sums)
    try:
        _install(out)
    finally:
        _install(out)  # Ctrl-C must not leave it half done


def _install(out: Path) -> None:
    staging, outgoing = out / _STAGING, out / _STATE / "outgoing"
    if not _is_committed(staging):
        return
    new = _files(staging)
    usual = {
        p.relative_to(out).as_posix() for pattern in _RESULTS.split() for p in out.glob(pattern)
    }
    old = {name for name in {*usual, *_checksums(out), *new} if (out / name).is_file()}
    _delete(outgoing)
    for name in old:
        _link(out / name, outgoing / name)
    if _has_finished(outgoing) and (outgoing / "object.glb").exists():
        _discard(out / PREVIOUS, out)
        outgoing.rename(out / PREVIOUS)
    else:
        _discard(outgoing, out)
    # The checksums leave last and come first, so they always vouch for the files beside them.
    for name in sorted(old, key=lambda name: (name != REPORT, name == CHECKSUMS)):
        (out / name).unlink()
    for folder in {(out / name).parent for name in old} - {out}:
        if not (folder.is_symlink() or any(folder.iterdir())):
            folder.rmdir()
    for name in sorted(new - {REPORT}, key=lambda name: name != CHECKSUMS):
        _link(staging / name, out / name)
    (staging / REPORT).rename(out / REPORT)
    _delete(staging)


def _discard(folder: Path, out: Path) -> None:
    """Delete a folder of results, unless it holds anything that a scan did not write so."""
    if not os.path.lexists(folder):
        return
    sums = _checksums(folder)
    names = (name for name in _files(folder) if Path(name).name not in _DESKTOP_LITTER)
    if (
        folder.is_dir()
        and not folder.is_symlink()
        and all(name == CHECKSUMS or sums.get(name) == _sha256(folder / name) for name in names)
    ):
        _delete(trash := out / _STATE / "trash")
        return _delete(folder.rename(trash))
    folder.rename(kept := _next_kept(out))
    progress.say(f"Earlier results that may have been edited are now in {kept}.")


def _keep_footage(inputs: list[Path], out: Path) -> None:
    """Key frames that are given as input may be all that is left of the footage."""
    given = (
        p for name in inputs if name.parts[0] != KEPT for p in [out / name, *(out / name).glob("*")]
    )
    images = [path for path in given if path.match(_IMAGES)]
    earlier = {_sha256(path) for path in out.glob(f"{KEPT}/*/{_IMAGES}")} if images else set()
    if not earlier.issuperset(map(_sha256, images)):
        kept = _next_kept(out)
        (kept / "images").mkdir(parents=True)
        for path in images:
            shutil.copy2(path, kept / "images")
        progress.say(f"The pictures that are scanned will be replaced, so a copy is in {kept}.")


def _next_kept(out: Path) -> Path:
    (out / KEPT).mkdir(exist_ok=True)
    return next(path for k in itertools.count(1) if not (path := out / KEPT / str(k)).exists())


def _keep_only_images(staging: Path) -> None:
    # Once published, the staged files are links to the user's, and must not be written to again.
    published = (staging / CHECKSUMS).exists()
    for path in sorted(staging.iterdir(), key=lambda path: path.name == CHECKSUMS):
        if path.name != "images" or published:
            _delete(path)
    (staging / "images").mkdir(exist_ok=True)
    for path in list(staging.glob(f"images/{store.PARTIAL}*")):
        path.unlink()


def _is_committed(staging: Path) -> bool:
    return (staging / CHECKSUMS).exists() and (staging / REPORT).exists()


def _has_finished(folder: Path) -> bool:
    return read_report(folder).get("status") in ("done", "partial")


def _is_marked(folder: Path, marker: str) -> bool:
    return any((folder / place / marker).exists() for place in (_STATE, STAGES))


def _holds_files(out: Path) -> bool:
    return out.is_file() or any(p.name not in {*_DESKTOP_LITTER, _STATE} for p in out.iterdir())


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def _checksums(folder: Path) -> dict[str, str]:
    """By name. Names that would lead out of the folder are passed over."""
    text = path.read_text(errors="replace") if (path := folder / CHECKSUMS).is_file() else ""
    return {name: sha for sha, name in re.findall(r"(?m)^(\w{64})  ((?:\w+/)*\w[\w.-]*)$", text)}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:  # FAT and some network drives have no hard links
        shutil.copy2(source, target)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
