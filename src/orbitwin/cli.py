"""The command line: a thin layer over `orbitwin.scan`."""

import contextlib
import sys
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

import orbitwin
from orbitwin.settings import Device, Format, Quality, Until

app = typer.Typer(
    help=orbitwin.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Out = Annotated[Path, typer.Option("--out", "-o", help="A new folder, or an earlier scan's.")]
Scanned = Annotated[Path, typer.Argument(metavar="OUT", help="The folder that a scan wrote.")]
QualityOption = Annotated[Quality, typer.Option(help="Detail against time.")]


@app.command()
def scan(
    input: Annotated[Path, typer.Argument(help="A video, or a folder of photos.")],
    out: Out,
    parts: Annotated[
        str, typer.Option(metavar="auto|N", help="How many parts; 1 is a rigid object.")
    ] = "auto",
    quality: QualityOption = Quality.STANDARD,
    until: Annotated[Until | None, typer.Option(help="Stop after this stage.")] = None,
    device: Annotated[Device, typer.Option(help="Where DINOv2 runs.")] = Device.AUTO,
    seed: Annotated[int, typer.Option(help="For every random choice.")] = 0,
    cameras: Annotated[
        Path | None, typer.Option(help="Known cameras: a COLMAP model, or a transforms.json.")
    ] = None,
    up: Annotated[
        str | None, typer.Option(metavar="AXIS|X,Y,Z", help="Up, in the known cameras' frame.")
    ] = None,
    point: Annotated[
        list[str] | None,
        typer.Option(metavar="FRAME:X,Y", help="A pixel on the object to scan. Repeatable."),
    ] = None,
    masks: Annotated[
        Path | None, typer.Option(help="A folder of masks of the object to scan.")
    ] = None,
    size: Annotated[
        float | None, typer.Option(help="The object's longest side, in metres.")
    ] = None,
    triangles: Annotated[int | None, typer.Option(help="The most that the mesh may have.")] = None,
    texture_size: Annotated[int | None, typer.Option(help="The texture's side, in pixels.")] = None,
) -> None:
    """Scan the object that the camera circles."""
    if parts != "auto" and not parts.isdecimal():
        raise typer.BadParameter("give auto or a whole number", param_hint="--parts")
    _announce(
        orbitwin.scan(
            input,
            out,
            parts="auto" if parts == "auto" else int(parts),
            quality=quality,
            until=until,
            device=device,
            seed=seed,
            cameras=cameras,
            up=up,
            points=point or (),
            masks=masks,
            size=size,
            triangles=triangles,
            texture_size=texture_size,
            show_progress=True,
        )
    )


@app.command()
def demo(
    out: Out,
    jointed: Annotated[
        bool, typer.Option("--jointed", help="Film a chest whose lid opens.")
    ] = False,
    quality: QualityOption = Quality.STANDARD,
) -> None:
    """Film a small procedural scene, then scan that video."""
    from orbitwin.demo import run_demo

    _announce(run_demo(out, quality, jointed))


@app.command()
def export(
    scanned: Scanned,
    format: Annotated[Format, typer.Option(help="USDZ needs the usd extra.")],
    to: Annotated[
        Path | None, typer.Option("--out", "-o", help="A new folder; else OUT/exports/FORMAT.")
    ] = None,
) -> None:
    """Write a scan in another format."""
    typer.echo(orbitwin.convert(scanned, format, to))


@app.command()
def view(
    scanned: Scanned,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="If it is taken, the next free one.")
    ] = 8080,
    browser: Annotated[bool, typer.Option(help="Open the page.")] = True,
) -> None:
    """Show a scan in the browser, until Ctrl-C."""
    from orbitwin.viewer import serving

    with serving(scanned, port) as viewer, contextlib.suppress(KeyboardInterrupt):
        typer.echo(f"Showing {scanned} at {viewer.address}. Ctrl-C ends it.")
        if browser:
            webbrowser.open(viewer.address)
        while True:
            viewer.tick()


def _announce(result: "orbitwin.ScanResult") -> None:
    for warning in result.warnings:
        typer.echo(f"Warning: {warning}", err=True)
    if result.model:
        typer.echo(f"Model: {result.model}")
    if result.urdf:
        typer.echo(f"Robot description: {result.urdf}")
    typer.echo(f"Report: {result.report}")


def main() -> None:
    try:
        app(prog_name="orbitwin")
    except orbitwin.OrbitwinError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        typer.echo(f"Error: {error}. Check the path, its permissions and the free space.", err=True)
        sys.exit(orbitwin.InputError.exit_status)
