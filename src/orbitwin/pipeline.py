"""The one path from input to model, as a table of stages.

A stage's product is stored under a key made of its code and its inputs' keys. An input is an
earlier stage's product, a field of one, or one of the givens in `run_stages`.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from itertools import dropwhile
from pathlib import Path
from typing import Any, get_type_hints

from orbitwin.capture.files import fingerprint
from orbitwin.capture.inputs import open_source
from orbitwin.capture.key_frames import extract_key_frames
from orbitwin.capture.source import Source
from orbitwin.corrections import crop_model
from orbitwin.discovery.discover import discover
from orbitwin.discovery.exclusions import exclude_clicked
from orbitwin.discovery.located import locate
from orbitwin.discovery.saliency import find_salient
from orbitwin.discovery.segment import segment_object
from orbitwin.geometry import orbit
from orbitwin.motion.initialise import initialise, solve_standing
from orbitwin.motion.joints.find import find_motion
from orbitwin.motion.joints.outline import mask_scene, outline_parts
from orbitwin.motion.joints.refine import refine_poses
from orbitwin.motion.marker_scale import measure_scale
from orbitwin.motion.views import build_scene, measure_views
from orbitwin.options import Options
from orbitwin.reconstruct import reconstruct_surfaces, texture_model
from orbitwin.runtime import progress
from orbitwin.runtime.cache import Cache, code_digest
from orbitwin.settings import SEGMENTERS, Until
from orbitwin.verify import measure_model
from orbitwin.vision.footage import Networks, open_footage
from orbitwin.vision.fusion import build_cloud
from orbitwin.vision.markers import find_markers
from orbitwin.vision.prompts import read_prompts


@dataclass(frozen=True)
class Stage:
    name: str
    function: Callable[..., Any]
    inputs: str  # its arguments, in order; `preset.*` are its settings
    is_stored: bool = True  # else it is quick, and only gathers what others found


# fmt: off
STAGES = (
    Stage("frames", extract_key_frames, "source folder preset.frames needs"),
    Stage("footage", open_footage, "source frames folder networks", is_stored=False),
    Stage("markers", find_markers, "footage marker_size", is_stored=False),
    Stage("prompts", read_prompts, "footage hints choices.clicks", is_stored=False),
    Stage("sfm", solve_standing, "footage known preset.cameras preset.cloud.feature_views seed"),
    Stage("cameras", initialise,
          "footage sfm stood_up prompts joint_count preset.cameras seed"),
    Stage("cloud", build_cloud,
          "footage cameras.trajectory cameras.foreground cameras.points preset.cloud seed"),
    Stage("saliency", find_salient,
          "footage cameras.trajectory cameras.foreground cloud prompts segmenter seed"),
    Stage("segment", segment_object,
          "footage cameras.trajectory cameras.foreground cloud saliency prompts preset.masks seed"),
    Stage("exclude", exclude_clicked,
          "footage cameras.trajectory cloud segment prompts", is_stored=False),
    Stage("discover", discover,
          "cameras.trajectory cloud exclude prompts.any known_up cameras.up seed"),
    Stage("located", locate,
          "footage cameras.trajectory cloud exclude discover", is_stored=False),
    Stage("joints", find_motion, "cameras located prompts.any joint_count seed"),
    # Publishing measures them again, by the final cameras; this is to refuse before the fit.
    Stage("scale", measure_scale, "markers joints.trajectory marker_size", is_stored=False),
    Stage("depth", measure_views, "located joints preset.views seed"),
    Stage("scene", build_scene, "located joints depth", is_stored=False),
    Stage("refine", refine_poses, "located joints depth scene device seed"),
    Stage("outline", outline_parts, "located joints depth refine prompts preset.masks"),
    Stage("masked", mask_scene, "scene depth outline", is_stored=False),
    Stage("surface", reconstruct_surfaces,
          "depth masked outline.posing preset.fit device seed"),
    Stage("texture", texture_model, "located refine surface preset.mesh"),
    Stage("crop", crop_model,
          "located refine surface texture choices preset.mesh", is_stored=False),
    Stage("verify", measure_model, "located refine.trajectory outline.masks depth texture"),
)
# fmt: on
# Rough CPU seconds, for the progress bar; any other stage takes about 1.
_COSTS = {"sfm": 9, "cloud": 8, "segment": 9, "joints": 6, "depth": 9, "surface": 25, "texture": 7}
_OPTIONS = "preset needs hints choices known marker_size segmenter seed device"


def run_stages(
    source: Source,
    digest: str,
    options: Options,
    folder: Path,
    cache: Cache,
    products: dict[str, Any],
) -> None:
    """Fills `products` by name, so that they tell how far a scan came if a stage refuses it.
    `digest` is the source's, and key frames go to `folder`."""
    is_weights = options.segmenter not in SEGMENTERS
    givens = {
        "source": source,
        "folder": folder,
        "networks": Networks(options.device, options.stop not in (Until.FRAMES, Until.CAMERAS)),
        "stood_up": None,  # in the scene, once the object is known to have moved in it
        "joint_count": options.joints,
        "known_up": options.up if options.known else None,
        **{name: getattr(options, name) for name in _OPTIONS.split()},
    }
    keys = {
        "source": digest + code_digest(open_source),
        "folder": "",
        "networks": "",
        "needs": repr(sorted(options.needs.only)),  # for the rest, see `KeyFrames.serve`
        "segmenter": fingerprint(Path(options.segmenter)) if is_weights else options.segmenter,
        "hints": options.hints.key,
    }

    def run(stage: Stage, file: str) -> None:
        arguments, parts = [], [code_digest(stage.function)]
        for name, *fields in (word.split(".") for word in stage.inputs.split()):
            arguments.append(reduce(getattr, fields, (givens | products)[name]))
            parts.append(keys[name] if name in keys else repr(arguments[-1]))
        key = hashlib.sha256(repr(parts).encode()).hexdigest()
        compute = partial(stage.function, *arguments)
        if stage.is_stored:
            kind = get_type_hints(stage.function)["return"]
            check = [lambda keys: keys.serve(folder, options.needs)] * (stage.name == "frames")
            compute = partial(cache.get, file, key, kind, compute, *check)
        products[stage.name] = compute()
        keys[stage.name] = getattr(products[stage.name], "key", key)

    waiting = list(STAGES)
    names = [stage.name for stage in STAGES if stage.is_stored]
    names = names[: names.index(options.stop) + 1] if options.stop else names
    progress.plan({name: _COSTS.get(name, 1) for name in [*names, "export"]})
    while waiting and options.stop not in products:
        stage = waiting.pop(0)
        run(stage, stage.name if givens["stood_up"] is None else f"{stage.name}-moved")
        # The one step back: only now can it show that what the cameras watch does not stand still.
        if givens["stood_up"] is None and getattr(products[stage.name], "root_moves", False):
            waiting = list(dropwhile(lambda stage: stage.name != "cameras", STAGES))
            found, cameras = products.get("discover"), products["cameras"].trajectory.cameras
            givens["stood_up"] = found.up_in_world if found else orbit.gravity_up(cameras)
            for stage in waiting:
                products.pop(stage.name, None)
