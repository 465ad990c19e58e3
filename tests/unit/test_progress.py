"""What a run shows of its progress, in a log and in a terminal."""

import re

import pytest

from orbitwin.runtime import progress
from orbitwin.runtime.threads import ahead, in_parallel


def test_a_log_tells_how_much_is_done_and_hears_the_pool_once(capsys):
    with progress.shown(True):
        progress.plan({"frames": 1, "surface": 3})
        progress.begin("frames", " kept")
        list(in_parallel(progress.say_once, ["[red]note"] * 3))
        progress.begin("surface-moved")
    lines = ["frames: kept", "[red]note", "surface-moved: 25% of the scan done"]
    assert capsys.readouterr().err.splitlines() == lines


@pytest.mark.parametrize("enabled", [True, False])
def test_a_terminal_has_one_bar_that_grows_through_the_stages(capsys, monkeypatch, enabled):
    for name in "TTY_COMPATIBLE", "TTY_INTERACTIVE":
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("TERM", "xterm")
    with progress.shown(enabled):
        progress.plan(costs := {"frames": 2, "surface": 3})
        for stage in costs:
            progress.begin(stage)
            for _ in range(2):
                assert list(progress.track("abcd", "loop")) == list("abcd")
    text = re.sub(r"\x1b\[[\d;?]*\w", "", capsys.readouterr().err)
    shares = [int(share) for share in re.findall(r"whole scan\D*(\d+)%", text)]
    if enabled:
        assert shares == sorted(shares)
        assert {20, 40, 85} <= set(shares)
    else:
        assert not text


def test_items_that_are_made_ahead_keep_their_order_and_their_errors():
    items = ahead(1 // (3 - k) * k for k in range(5))
    assert [next(items) for _ in range(3)] == [0, 0, 2]
    with pytest.raises(ZeroDivisionError):
        next(items)
