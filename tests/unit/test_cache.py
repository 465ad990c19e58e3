"""Stored values come back as they were, and only while their key and their code stand."""

import importlib
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

from orbitwin.runtime import store
from orbitwin.runtime.cache import Cache, code_digest
from orbitwin.settings import Quality


@dataclass
class Leaf:
    array: np.ndarray
    mask: np.ndarray | None


@dataclass
class Tree:
    leaves: dict[int, list[Leaf]]
    missing: Leaf | None
    pair: tuple[int, str]
    share: float
    is_set: bool
    quality: Quality


def test_nested_values_come_back_with_their_types(tmp_path):
    leaves = {7: [Leaf(np.arange(3), None), Leaf(np.zeros((0, 2)), np.ones(1, bool))], -1: []}
    store.save(tmp_path / "a.npz", tree := Tree(leaves, None, (1, "é"), 0.1, True, Quality.HIGH))
    assert repr(store.load(tmp_path / "a.npz", Tree)) == repr(tree)


@pytest.mark.parametrize("kind", ["u1", "?", "i1", "f2", "f4", "f8", "i8"])
def test_large_arrays_come_back_bit_for_bit(tmp_path, rng, kind):
    whole = np.frombuffer(rng.bytes(8 * 60 * 70 * 3), kind)[: 60 * 70 * 3].reshape(60, 70, 3)
    arrays = [whole, whole.T, whole[::-1, ::2], whole.ravel()]
    store.save(tmp_path / "a.npz", arrays)
    for loaded, array in zip(store.load(tmp_path / "a.npz", list[np.ndarray]), arrays, strict=True):
        assert (loaded.dtype, loaded.shape) == (array.dtype, array.shape)
        assert loaded.tobytes() == array.tobytes()
        assert loaded.flags.writeable


def test_a_value_is_reused_only_with_its_key_and_if_whole(tmp_path):
    assert Cache(tmp_path).get("a", "one", int, lambda: 1) == 1
    assert (again := Cache(tmp_path)).get("a", "one", int, lambda: 2) == 1
    assert again.seconds == {"a": 0}
    assert Cache(tmp_path).get("a", "two", int, lambda: 3) == 3
    assert Cache(tmp_path).get("a", "two", int, lambda: 4, is_whole=lambda value: value > 3) == 4


def test_a_stage_that_refuses_still_has_its_seconds(tmp_path):
    with pytest.raises(ZeroDivisionError):
        (cache := Cache(tmp_path)).get("a", "one", float, lambda: 1 / 0)
    assert list(cache.seconds) == ["a"]


def test_a_damaged_file_never_gives_a_wrong_value(tmp_path, rng):
    value = [rng.integers(0, 9, (80, 80), np.uint8), np.arange(5.0)]
    get = partial(Cache(tmp_path).get, "a", "key", list[np.ndarray], lambda: value)
    get()
    whole = (tmp_path / "a.npz").read_bytes()
    for place in [0, *rng.integers(len(whole), size=40)]:
        for damaged in whole[:place], whole[:place] + b"\xff" + whole[place + 1 :]:
            (tmp_path / "a.npz").write_bytes(damaged)
            np.testing.assert_equal(get(), value)


SOURCES = {
    "__init__.py": "from pack import apart",
    "stage.py": "from pack import near\ndef run():\n    import pack.lazy\n    return 'pack.child'",
    "near.py": "from pack.far import LIMIT",
    "far.py": "LIMIT = 1",
    "lazy.py": "WEIGHTS = 'net.bin'",
    "net.bin": "weights",
    "child.py": "import pack.stage",
    "apart.py": "",
}


@pytest.mark.parametrize("edited", SOURCES)
def test_the_code_digest_follows_all_that_a_module_uses(tmp_path, monkeypatch, edited):
    def digest(folder, edited=None):
        (folder / "pack").mkdir(parents=True)
        for name, text in SOURCES.items():
            (folder / "pack" / name).write_text(text + "\nEDITED = 1" * (name == edited))
        monkeypatch.syspath_prepend(folder)
        run = importlib.import_module("pack.stage").run
        for name in [name for name in sys.modules if name.split(".")[0] == "pack"]:
            del sys.modules[name]
        return code_digest(partial(run))

    is_same = digest(tmp_path / "here") == digest(tmp_path / "there", edited)
    assert is_same == (edited in ("apart.py", "__init__.py"))
