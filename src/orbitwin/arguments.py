"""The options of a scan as a user gives them, declared once for Python, the command and `batch`."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, TypeVar, cast, get_args

from orbitwin.settings import SEGMENTER, Device, Quality, Until

PathName = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])


class Option(NamedTuple):
    default: Any
    parsed_as: type  # on the command line
    help: str
    metavar: str | None = None
    flag: str | None = None  # if it is not the keyword


class SharedArguments(TypedDict, total=False):
    """Those that can be the same for many captures."""

    parts: Annotated[
        Literal["auto"] | int, Option("auto", str, "How many parts; 1 is a rigid object.", "auto|N")
    ]
    quality: Annotated[Quality | str, Option(Quality.STANDARD, Quality, "Detail against time.")]
    until: Annotated[Until | str | None, Option(None, Until, "Stop after this stage.")]
    device: Annotated[Device | str, Option(Device.AUTO, Device, "Where to compute.")]
    seed: Annotated[int, Option(0, int, "For every random choice.")]
    segmenter: Annotated[
        PathName, Option(SEGMENTER, str, "What finds the object.", "ncut|transformer|PATH")
    ]
    every_frame: Annotated[
        bool, Option(False, bool, "Pose and mask all frames, by part.", flag="--every-frame")
    ]


class ScanArguments(SharedArguments, total=False):
    cameras: Annotated[
        PathName | None, Option(None, Path, "Known cameras: a COLMAP model, or a transforms.json.")
    ]
    up: Annotated[
        str | Sequence[float] | None,
        Option(
            None,
            str,
            "Up, in the known cameras' frame; with none, in that of a scan without --up.",
            "AXIS|X,Y,Z",
        ),
    ]
    points: Annotated[
        Sequence[str],
        Option((), list[str], "A pixel on the object to scan. Repeatable.", "FRAME:X,Y", "--point"),
    ]
    masks: Annotated[
        PathName | None, Option(None, Path, "A folder of masks of the object to scan.")
    ]
    size: Annotated[float | None, Option(None, float, "The object's longest side, in metres.")]
    marker_size: Annotated[
        float | None,
        Option(None, float, "The side of the ArUco or AprilTag markers' black squares.", "METRES"),
    ]
    choices: Annotated[
        PathName | None, Option(None, Path, "The corrections that `view` saved.", "FILE")
    ]
    triangles: Annotated[int | None, Option(None, int, "The most that the mesh may have.")]
    texture_size: Annotated[int | None, Option(None, int, "The texture's side, in pixels.")]


def expand_keywords(
    function: Function, annotate: Callable[[Any, Option], Any] = lambda kind, _: kind
) -> Function:
    """Turn a function's `**arguments: Unpack[...]` into keywords with their defaults."""
    signature = inspect.signature(function)
    *parameters, rest = signature.parameters.values()
    for name, hint in get_args(rest.annotation)[0].__annotations__.items():
        kind, option = get_args(hint)
        keyword = inspect.Parameter(name, rest.KEYWORD_ONLY, default=option.default)
        parameters.append(keyword.replace(annotation=annotate(kind, option)))
    signature = signature.replace(parameters=parameters)

    @functools.wraps(function)
    def expanded(*positional: Any, **keywords: Any) -> Any:
        bound = signature.bind(*positional, **keywords)
        bound.apply_defaults()
        return function(**bound.arguments)

    expanded.__signature__ = signature  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return cast(Function, expanded)
