"""`scan`, the public entry: checks the options, holds the output folder, writes the report."""

from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

from orbitwin.arguments import PathName, ScanArguments, expand_keywords
from orbitwin.capture import choices
from orbitwin.capture.inputs import Inputs, open_source
from orbitwin.capture.source import Source
from orbitwin.errors import OrbitwinError
from orbitwin.io.report import Report
from orbitwin.options import Options, check_options
from orbitwin.pipeline import run_stages
from orbitwin.publish import publish
from orbitwin.result import ScanResult, load
from orbitwin.runtime import progress, publishing
from orbitwin.runtime.cache import Cache
from orbitwin.runtime.memory import PeakMemory
from orbitwin.runtime.threads import serial_blas


@expand_keywords
def scan(
    input: Inputs,
    out: PathName,
    *,
    show_progress: bool = False,
    **arguments: Unpack[ScanArguments],
) -> ScanResult:
    """Scan the object into the folder `out`. `input` is one path or several: videos, photos,
    folders, patterns or zip archives.

    Raises InputError for wrong usage or unreadable input, and ScanError if the input is readable
    but gives no model to trust. Whatever it raises, a model that `out` held is still there.
    """
    source, out = open_source(input), Path(out)
    options = check_options(source, arguments)
    inputs = [Path(other) for other in (arguments["cameras"], arguments["masks"]) if other]
    report = Report(source.name, {"version": version("orbitwin"), "options": options.record})
    report.facts["clips"] = source.clips
    report.warnings += source.notes
    report.note_paths(source.paths, arguments)
    if (out / choices.NAME).exists() and not arguments["choices"]:
        report.warnings.append(f"The folder's {choices.NAME} was not used. Give it with --choices.")
    cache = Cache(out / publishing.STAGES)
    with (
        progress.shown(show_progress),
        publishing.claimed(out, *source.paths, *inputs),
        PeakMemory() as memory,
        serial_blas(),
    ):
        try:
            _scan_into(publishing.prepare_staging(out), source, options, cache, report)
        except OrbitwinError as error:
            report.facts["error"] = str(error)
            with publishing.publishing(out, failed=True) as staging:
                report.write(staging, "failed", cache.seconds, memory.megabytes)
            raise
        stop = options.stop
        status = f"stopped after {stop}" if stop else "partial" if report.is_partial else "done"
        with publishing.publishing(out) as staging:
            report.write(staging, status, cache.seconds, memory.megabytes)
    return load(out)


def _scan_into(
    staging: Path, source: Source, options: Options, cache: Cache, report: Report
) -> None:
    products: dict[str, Any] = {}
    try:
        run_stages(source, source.fingerprint(), options, staging, cache, products)
    except OrbitwinError:
        publish(products, options, report, None)
        raise
    with cache.timed("export"):
        publish(products, options, report, staging)
