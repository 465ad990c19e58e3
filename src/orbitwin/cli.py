"""The command line: a thin layer over `orbitwin.scan`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import orbitwin
from orbitwin.settings import Device, Quality, Until

app = typer.Typer(
    help=orbitwin.__doc__,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Out = Annotated[Path, typer.Option("--out", "-o", help="A new folder, or an earlier scan's.")]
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
