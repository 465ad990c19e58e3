"""From the paths that the user gives to one source: files, folders, patterns and zip archives."""

import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from orbitwin.capture.companions import MASKS, find_companions
from orbitwin.capture.files import is_photo, is_raw, is_video, list_files, natural_order
from orbitwin.capture.photos import Photo
from orbitwin.capture.source import Shot, Source
from orbitwin.capture.video import Video
from orbitwin.errors import InputError
from orbitwin.runtime.publishing import is_scan

Inputs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

MAX_PHOTOS = 5000
_LIVE_PHOTO_SECONDS = 4  # a phone keeps about three round each still
# What cameras and other tools write beside the footage, and nobody would take for it.
_SIDECARS = frozenset(
    ".aae .xmp .thm .srt .db .ini .txt .md .log .csv .json .xml .yaml .bin .npy .npz .ply".split()  # noqa: SIM905
)


def open_source(inputs: Inputs) -> Source:
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    paths = list({p.resolve(): p for each in given for p in _expand(Path(each))}.values())
    if not paths:
        raise InputError("There is no input. Give videos, photos, or folders of them.")
    scratch = Path(tempfile.mkdtemp(prefix="orbitwin-")) if any(map(_is_zip, paths)) else None
    try:
        source = _gather(paths, scratch)
    except BaseException:
        if scratch:
            shutil.rmtree(scratch)
        raise
    if scratch:
        weakref.finalize(source, shutil.rmtree, scratch, ignore_errors=True)
    return source


def _expand(path: Path) -> list[Path]:
    """A pattern arrives whole from Python, or in quotes."""
    if path.exists():
        return [path]
    found = sorted(Path(path.anchor).glob(str(path.relative_to(path.anchor))), key=natural_order)
    found = [match for match in found if not match.name.startswith(".")]
    if not found:
        raise InputError(f"{path} does not exist. Give the path of a video or a folder of photos.")
    return found


def _gather(paths: list[Path], scratch: Path | None) -> Source:
    files: dict[Path, tuple[Path, PurePath]] = {}
    notes: list[str] = []
    for k, (path, label) in enumerate(zip(paths, _label(paths), strict=True)):
        root = _unzip(path, scratch / str(k)) if scratch and _is_zip(path) else path
        for file, name in _list_inputs(root, label, len(paths) == 1, notes):
            files.setdefault(file.resolve(), (file, name))
    if (count := sum(is_photo(name) for _, name in files.values())) > MAX_PHOTOS:
        raise InputError(
            f"The input holds {count} photos; the limit is {MAX_PHOTOS}. "
            "Give a folder with only the photos of one object."
        )
    shots = _open_shots(list(files.values()), set(paths), notes)
    for kind, photos in find_companions(shots).items():
        advice = " They are used only if --masks names their folder." * (kind == MASKS)
        notes.append(f"Left out as {kind}: {_listed([photo.name for photo in photos])}.{advice}")
        left_out = set(photos)
        shots = [shot for shot in shots if shot not in left_out]
    if not shots:
        where = f"{paths[0]} holds" if len(paths) == 1 else "These inputs hold"
        wanted = "Give videos, or JPEG, PNG, HEIC, AVIF, TIFF or WebP photos."
        raise InputError(
            " ".join([f"{where} no photos or videos that can be read.", *notes, wanted])
        )
    return Source(shots, paths, notes)


def _label(paths: list[Path]) -> list[PurePath]:
    """The fewest last parts that tell the paths apart, since names reach the output folder."""
    whole = [path.absolute().parts[1:] for path in paths]
    depths = range(1, max(map(len, whole)) + 1)
    depth = next((d for d in depths if len({parts[-d:] for parts in whole}) == len(whole)), 1)
    return [PurePath(*parts[-depth:]) for parts in whole]


def _list_inputs(
    root: Path, label: PurePath, is_alone: bool, notes: list[str]
) -> Iterator[tuple[Path, PurePath]]:
    """Each file, and its name in messages and results."""
    if not root.is_dir():
        yield root, label
        return
    names, prefix = list_files(root), PurePath() if is_alone else label
    scans = {own for own in {p for name in names for p in name.parents} if is_scan(root / own)}
    if is_alone and Path() in scans:
        raise InputError(f"{root} is a scan. To scan its key frames, give {root / 'images'}.")
    if outermost := sorted(prefix / own for own in scans if scans.isdisjoint(own.parents)):
        notes.append(f"Left out as earlier scans: {', '.join(map(str, outermost))}.")
    yield from ((root / name, prefix / name) for name in names if scans.isdisjoint(name.parents))


def _open_shots(
    files: list[tuple[Path, PurePath]], named: set[Path], notes: list[str]
) -> list[Shot]:
    shots, left_out = list[Shot](), defaultdict(list)
    stills = {name.with_suffix("") for _, name in files if is_photo(name)}
    for path, name in files:
        has_still, is_sidecar = name.with_suffix("") in stills, name.suffix.lower() in _SIDECARS
        is_alone = len(files) == 1 and path in named
        if is_photo(name):
            shots.append(Photo(path, name))
        elif is_raw(name):
            left_out["RAW photos, which must first be developed to JPEG or TIFF"].append(name)
        # A shell's pattern names whatever lies beside the footage, so not all that is named is.
        elif is_video(name) or is_alone or (path in named and not is_sidecar):
            try:
                video = Video(path, name)
            except InputError as error:
                if is_alone or (path in named and is_video(name) and not has_still):
                    raise
                notes.append(f"Left out: {str(error).replace(str(path), str(name))}")
                continue
            if has_still and video.seconds <= _LIVE_PHOTO_SECONDS:
                left_out["the clips of Live Photos"].append(name)
            else:
                shots.append(video)
        elif not is_sidecar:
            left_out["no known kind of photo or video"].append(name)
    notes += [f"Left out as {kind}: {_listed(names)}." for kind, names in left_out.items()]
    return shots


def _listed(names: Sequence[PurePath]) -> str:
    """One example for each folder and suffix."""
    groups: dict[tuple[PurePath, str], list[PurePath]] = {}
    for name in names:
        groups.setdefault((name.parent, name.suffix.lower()), []).append(name)
    words = [
        first.as_posix() + f" and {len(rest)} more" * bool(rest) for first, *rest in groups.values()
    ]
    return "; ".join(words[:6] + ["and others"] * (len(words) > 6))


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def _unzip(path: Path, folder: Path) -> Path:
    """Decoders seek, which is slow in a compressed stream, so the files are written out."""
    folder.mkdir()
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(each.file_size for each in archive.infolist()) > shutil.disk_usage(folder).free:
                raise OSError("the temporary folder has too little room")
            archive.extractall(folder)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError) as error:
        cause = "it has a password" if "password" in str(error) else error
        raise InputError(
            f"{path} cannot be read ({cause}). Unzip it, and give the folder."
        ) from None
    return folder
