"""The table of stages."""

import inspect
from functools import reduce
from typing import get_type_hints

from orbitwin.pipeline import STAGES
from orbitwin.settings import Preset, Until


def type_of(kind, name):
    member = getattr(kind, name, None)
    is_property = isinstance(member, property)
    return get_type_hints(member.fget)["return"] if is_property else get_type_hints(kind)[name]


def test_each_input_comes_from_an_earlier_stage_and_has_the_type_that_is_taken():
    kinds, names = {"preset": Preset}, {stage.name for stage in STAGES}
    for stage in STAGES:
        hints = get_type_hints(stage.function)
        parameters = inspect.signature(stage.function).parameters
        for parameter, word in zip(parameters, stage.inputs.split(), strict=True):
            name, *fields = word.split(".")
            if name in names | {"preset"}:
                assert reduce(type_of, fields, kinds[name]) == hints[parameter], (stage.name, word)
        kinds[stage.name] = hints["return"]
    assert set(Until) <= names
