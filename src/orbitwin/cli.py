"""The command line: a thin layer over the functions of `orbitwin`."""

import atexit
import contextlib
import gc
import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import webbrowser
from pathlib import Path
from typing import Annotated, Any, Unpack

import typer

import orbitwin
from orbitwin.arguments import Function, Option, ScanArguments, SharedArguments, expand_keywords
from orbitwin.settings import Format, Paper, Quality, Units, Up

_INTERRUPTED = 130  # the status that Typer gives Ctrl-C

app = typer.Typer(
    help=orbitwin.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Out = Annotated[Path, typer.Option("--out", "-o", help="A new folder, or an earlier scan's.")]
Scanned = Annotated[Path, typer.Argument(metavar="OUT", help="The folder that a scan wrote.")]


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"orbitwin {version('orbitwin')}")
        raise typer.Exit


@app.callback()
def _main_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _with_options(command: Function) -> Function:
    def annotate(_: Any, option: Option) -> Any:
        flags = [option.flag] if option.flag else []
        return Annotated[
            option.parsed_as, typer.Option(*flags, help=option.help, metavar=option.metavar)
        ]

    return expand_keywords(command, annotate)


@app.command()
@_with_options
def scan(
    input: Annotated[
        list[Path], typer.Argument(help="Videos, photos, folders or zip archives of one object.")
    ],
    out: Out,
    **arguments: Unpack[ScanArguments],
) -> None:
    """Scan the object that the camera circles."""
    _announce(orbitwin.scan(input, out, show_progress=True, **arguments))


@app.command()
def demo(
    out: Out,
    jointed: Annotated[
        bool, typer.Option("--jointed", help="Film a chest whose lid opens.")
    ] = False,
    quality: Annotated[Quality, typer.Option(help="Detail against time.")] = Quality.STANDARD,
) -> None:
    """Film a small procedural scene, then scan that video."""
    from orbitwin.apps.demo import run_demo

    _announce(run_demo(out, quality, jointed))


@app.command()
def export(
    scanned: Scanned,
    format: Annotated[Format, typer.Option(help="USDZ needs the usd extra.")],
    to: Annotated[
        Path | None, typer.Option("--out", "-o", help="A new folder; else OUT/exports/FORMAT.")
    ] = None,
    up: Annotated[Up | None, typer.Option(help="Else Y for OBJ and USDZ, Z for others.")] = None,
    units: Annotated[Units | None, typer.Option(help="Else mm for STL, m for others.")] = None,
    size: Annotated[float | None, typer.Option(metavar="METRES", help="The longest side.")] = None,
    mass: Annotated[float | None, typer.Option(metavar="KG", help="Else a guess.")] = None,
    name: Annotated[str | None, typer.Option(help="Begins each link's and joint's name.")] = None,
    fixed_base: Annotated[bool, typer.Option("--fixed-base", help="Bolt the base down.")] = False,
    actuators: Annotated[bool, typer.Option("--actuators", help="A servo a joint.")] = False,
    ros_package: Annotated[
        str | None, typer.Option(metavar="PACKAGE[/FOLDER]", help="For package:// mesh paths.")
    ] = None,
) -> None:
    """Write a scan in another format."""
    path = orbitwin.convert(
        scanned,
        format,
        to,
        up=up,
        units=units,
        size=size,
        mass=mass,
        name=name,
        fixed_base=fixed_base,
        actuators=actuators,
        ros_package=ros_package,
    )
    typer.echo(path)


@app.command()
def retexture(
    scanned: Scanned,
    mesh: Annotated[Path, typer.Argument(help="Your edit of its model: GLB, OBJ, PLY or STL.")],
    to: Annotated[Path, typer.Option("--out", "-o", metavar="FILE.glb", help="A new file.")],
    texture_size: Annotated[int, typer.Option(metavar="N", help="The texture's side.")] = 2048,
    normal_map: Annotated[
        bool, typer.Option("--normal-map", help="Shade it like the scan's surface.")
    ] = False,
) -> None:
    """Texture a mesh that you edited, from the scan's frames."""
    path = orbitwin.retexture(
        scanned, mesh, to, texture_size=texture_size, normal_map=normal_map, show_progress=True
    )
    typer.echo(path)


@app.command()
def markers(
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE.pdf", help="A new file.")],
    marker_size: Annotated[
        float, typer.Option(metavar="METRES", help="Each marker's side.")
    ] = 0.04,
    paper: Annotated[Paper, typer.Option(help="The page's size.")] = Paper.A4,
) -> None:
    """Write a sheet of markers to print and stand the object on, for true size."""
    from orbitwin.io.marker_sheet import write_marker_sheet

    write_marker_sheet(out, marker_size, paper)
    typer.echo(f"Print {out} at actual size, and scan with --marker-size {marker_size:g}")


@app.command()
def view(
    scanned: Scanned,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="If it is taken, the next free one.")
    ] = 8080,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
) -> None:
    """Show a scan in the browser and correct it there, until Ctrl-C."""
    from orbitwin.apps.view import serving

    with serving(scanned, port) as viewer, contextlib.suppress(KeyboardInterrupt):
        typer.echo(f"Showing {scanned} at {viewer.address}. Ctrl-C ends it.")
        if browser:
            webbrowser.open(viewer.address)
        while True:
            viewer.tick()


@app.command()
@_with_options
def batch(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Holds videos and folders of photos.")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="A new folder, or an earlier batch's.")],
    by_folder: Annotated[
        bool, typer.Option("--by-folder", help="All that a folder in DIR holds is one capture.")
    ] = False,
    cpus: Annotated[int, typer.Option(help="Cores for each scan.")] = 2,
    timeout: Annotated[float, typer.Option(help="Seconds after which a scan is stopped.")] = 3600,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A running Ray cluster.")
    ] = None,
    gpus: Annotated[float, typer.Option(help="On Ray, GPUs for each scan.")] = 0,
    retries: Annotated[int, typer.Option(help="On Ray, new tries after a crash.")] = 2,
    **arguments: Unpack[SharedArguments],
) -> None:
    """Scan every capture in a folder."""
    outcomes = orbitwin.batch(
        folder,
        out,
        by_folder=by_folder,
        cpus=cpus,
        timeout=timeout,
        ray=ray,
        gpus=gpus,
        retries=retries,
        show_progress=True,
        **arguments,
    )
    typer.echo(f"Summary: {out / 'index.html'}")
    if failed := sum(not outcome.succeeded for outcome in outcomes):
        raise orbitwin.ScanError(
            f"{failed} of {len(outcomes)} captures gave no result. The summary says why."
        )


@app.command()
def train_segmenter(
    outputs: Annotated[Path, typer.Argument(help="Holds scans, such as a batch's.")],
    weights: Annotated[Path, typer.Option("--out", "-o", help="A new .safetensors file.")],
    epochs: Annotated[int, typer.Option(help="Passes over the scans.")] = 20,
    seed: Annotated[int, typer.Option(help="For every random choice.")] = 0,
) -> None:
    """Train the point Transformer on what the Normalized Cut found."""
    result = orbitwin.train_segmenter(
        outputs, weights, epochs=epochs, seed=seed, show_progress=True
    )
    typer.echo(
        f"Trained on {len(result.trained_on)} scans; IoU {result.validation_iou:.3f} on "
        f"{len(result.validated_on)} others. Weights: {result.weights}"
    )


@app.command()
def evaluate(
    outs: Annotated[list[Path], typer.Argument(metavar="OUT...", help="Folders that scans wrote.")],
    mesh: Annotated[Path | None, typer.Option(help="The true surface.")] = None,
    masks: Annotated[Path | None, typer.Option(help="A folder of true masks.")] = None,
    box: Annotated[
        Path | None, typer.Option(help="The true box, as JSON; else the mesh's.")
    ] = None,
    urdf: Annotated[Path | None, typer.Option(help="The true joints.")] = None,
    cameras: Annotated[
        Path | None, typer.Option(help="True cameras, to align the frames by.")
    ] = None,
    up: Annotated[str, typer.Option(metavar="AXIS|X,Y,Z", help="Up, in the truth's frame.")] = "z",
) -> None:
    """Score scans against your own truth, as JSON. In a path, {name} is each scan's folder name."""
    scores = orbitwin.evaluate(
        outs, mesh=mesh, masks=masks, box=box, urdf=urdf, cameras=cameras, up=up
    )
    typer.echo(json.dumps(scores, indent=1))
    for row in scores["scans"]:
        if "error" in row:
            typer.echo(f"Warning: {row['name']} is not scored. {row['error']}", err=True)


def _announce(result: "orbitwin.ScanResult") -> None:
    for warning in result.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if result.model:
        typer.echo(f"Model: {result.model}")
    if result.urdf:
        typer.echo(f"Robot description: {result.urdf}")
    typer.echo(f"Report: {result.report}")
    if result.transforms:
        program = ["orbitwin"] if shutil.which("orbitwin") else [sys.executable, "-m", "orbitwin"]
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        typer.echo(f"To look at it, run: {join([*program, 'view', str(result.out)])}")


def main() -> None:
    # PyTorch and Numba load so many objects that looking through them for garbage takes seconds.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a path's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="orbitwin")
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:
            # Python would wait for every thread: for a download, or for good if one was starting.
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        raise
    except orbitwin.OrbitwinError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        typer.echo(f"Error: {error}. Check the path, its permissions and the free space.", err=True)
        sys.exit(orbitwin.InputError.exit_status)
