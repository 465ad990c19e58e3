"""Batches, here and on a two-node Ray cluster, with scans that fail, crash and hang."""

import contextlib
import json
import shutil
import signal
import socket
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from PIL import Image
from ray.cluster_utils import Cluster

import orbitwin
from orbitwin.apps.batch.captures import find_captures
from orbitwin.apps.batch.task import Task


def collection(tmp_path, clip, *names):
    (tmp_path / "in").mkdir()
    for name in names:
        shutil.copy(clip, tmp_path / "in" / f"{name}.mp4")
    return tmp_path / "in"


def watched(run, on_start):
    """Calls `on_start(name, process, how often)` for each scan that this test's `run` starts."""
    started = defaultdict(set)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        while not running.done():
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if "orbitwin.apps.batch.worker" in (words := process.cmdline()):
                        name = json.loads(words[-1])["out"].rpartition("/")[2]
                        if process.pid not in started[name]:
                            started[name].add(process.pid)
                            on_start(name, process, len(started[name]))
            time.sleep(0.03)
    return running.result(), {name: len(pids) for name, pids in started.items()}


def test_which_files_and_folders_are_captures(tmp_path):
    names = [
        "a.mp4",
        "a.MOV",
        "b.webm",
        "._b.webm",
        "notes.txt",
        "c/video.mp4",
        "c/thumb.jpg",
        "d/photos/1.jpg",
        "e/1.MOV",
    ]
    for name in [
        *names,
        *(f"e/{k}.heic" for k in range(8)),
        "old/stages/orbitwin.lock",
        "old/images/0.jpg",
        "new/.orbitwin/orbitwin.lock",
        "new/images/0.jpg",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "c/loop").symlink_to(tmp_path)
    (tmp_path / "f.zip").touch()
    (tmp_path / "nothing").mkdir()
    assert " ".join(find_captures(tmp_path)) == "a.MOV a.mp4 b c/video d/photos e f"
    assert " ".join(find_captures(tmp_path, by_folder=True)) == "a.MOV a.mp4 b c d e f"


def test_failures_do_not_stop_the_rest_and_a_rerun_does_only_what_is_missing(
    tmp_path, clip, command
):
    folder, out = collection(tmp_path, clip, "crashes", "good <b>#é", "hangs"), tmp_path / "out"
    (folder / "empty.mp4").touch()
    (folder / "few").mkdir()
    Image.new("RGB", (99, 99)).save(folder / "few/1.jpg")

    def harm(name, process, _):
        assert process.environ()["OMP_NUM_THREADS"] == "1"
        {"crashes": process.kill, "hangs": process.suspend}.get(name, list)()

    outcomes, _ = watched(
        lambda: orbitwin.batch(folder, out, until="frames", cpus=1, timeout=15), harm
    )

    assert [o.status for o in outcomes] == [
        "crashed",
        "unreadable",
        "refused",
        "stopped",
        "timed out",
    ]
    assert "is empty" in outcomes[1].message
    assert str(tmp_path) not in (out / "summary.jsonl").read_text()
    (folder / "empty.mp4").unlink()
    (status, words), started = watched(
        lambda: command("batch", folder, "-o", out, "--until", "frames", "--cpus", 1),
        lambda *_: None,
    )
    assert (status, "1 of 4 captures gave no result" in words) == (3, True)
    assert started == {"crashes": 1, "hangs": 1}
    rows = [json.loads(line) for line in (out / "summary.jsonl").read_text().splitlines()]
    assert [(row["status"], row["kept"]) for row in rows] == [
        ("stopped", False),
        ("refused", True),
        ("stopped", True),
        ("stopped", False),
    ]
    page = (out / "index.html").read_text(encoding="utf-8")
    assert '<a href="./scans/good%20%3Cb%3E%23%C3%A9/report.html">good &lt;b&gt;#é</a>' in page


def test_a_refusal_leaves_the_model_and_a_success_moves_it_to_previous(tmp_path, clip, old_out):
    folder, out = collection(tmp_path, clip), tmp_path / "out"
    (folder / "a").mkdir()
    Image.new("RGB", (99, 99)).save(folder / "a/1.jpg")
    orbitwin.batch(folder, out)
    shutil.rmtree(out / "scans/a")
    model = (shutil.copytree(old_out, out / "scans/a") / "object.glb").read_bytes()
    for kept in False, True:
        assert [(o.status, o.kept) for o in orbitwin.batch(folder, out)] == [("refused", kept)]
        row = json.loads((out / "summary.jsonl").read_text())
        assert (row["out"], "triangles" in row) == ("scans/a/failed", False)
        assert (out / "scans/a/object.glb").read_bytes() == model
    shutil.rmtree(folder / "a")
    shutil.copy(clip, folder / "a.mp4")
    assert orbitwin.batch(folder, out, until="frames")[0].status == "stopped"
    assert (out / "scans/a/previous/object.glb").read_bytes() == model


def test_a_folder_of_clips_is_one_scan_and_a_deleted_report_is_made_again(tmp_path, clip):
    folder, out = collection(tmp_path, clip, "1", "2").rename(tmp_path / "toy"), tmp_path / "out"
    (tmp_path / "in").mkdir()
    folder.rename(tmp_path / "in/toy")
    for _ in range(2):
        (outcome,) = orbitwin.batch(tmp_path / "in", out, by_folder=True, until="frames")
        assert (outcome.name, outcome.status, outcome.kept) == ("toy", "stopped", False)
        assert len(json.loads((out / "scans/toy/report.json").read_text())["clips"]) == 2
        (out / "scans/toy/report.html").unlink()


def test_an_interrupted_call_leaves_no_scan_running(tmp_path, clip):
    scans = []

    def interrupt():
        while not scans:
            scans.extend(p for p in psutil.Process().children() if p.pid not in earlier)
            time.sleep(0.03)
        time.sleep(0.3)  # so that it has become the worker
        scans[0].suspend()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    earlier = {process.pid for process in psutil.Process().children()}
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        orbitwin.batch(collection(tmp_path, clip, *"abc"), tmp_path / "out", until="frames")
    assert {process.pid for process in psutil.Process().children()} <= earlier


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("/my data/in/a b.mp4 is empty.", "a b.mp4 is empty."),
        ("No such file: '/my data/out/a b/images/1.jpg'.", "No such file: 'a b/images/1.jpg'."),
        ("Failed (/home/me/lib/x.so: bad).", "Failed (x.so: bad)."),
        ("Denied: 'C:\\\\Users\\\\me\\\\x.bin'", "Denied: 'x.bin'"),
        ("Film 3/4 of it, and/or 1 / 2.", "Film 3/4 of it, and/or 1 / 2."),
    ],
)
def test_a_message_loses_its_absolute_paths(message, shown):
    task = Task("a b", Path("/my data/in/a b.mp4"), Path("/my data/out/a b"), {}, 1, 1)
    assert task.outcome("crashed", message).message == shown


def test_a_batch_leaves_other_folders_alone(tmp_path, clip):
    folder = collection(tmp_path, clip, "a")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/index.html").write_text("mine")
    for out in tmp_path / "out", folder / "out":
        with pytest.raises(orbitwin.InputError):
            orbitwin.batch(folder, out)
    assert (tmp_path / "out/index.html").read_text() == "mine"


@pytest.fixture
def cluster():
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 * 2**20}
    nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    nodes.add_node(**node)
    yield nodes
    nodes.shutdown()


def test_on_ray_every_capture_is_finished_once_though_a_worker_is_killed(
    tmp_path, clip, cluster, monkeypatch
):
    folder, out, raylets = collection(tmp_path, clip, *"abcd"), tmp_path / "out", set()

    def kill_the_worker_of_b(name, process, count):
        raylets.add(process.parent().ppid())
        if (name, count) == ("b", 1):
            process.parent().kill()

    outcomes, started = watched(
        lambda: orbitwin.batch(folder, out, until="frames", cpus=1, ray=cluster.address),
        kill_the_worker_of_b,
    )

    assert [(o.name, o.status, o.kept) for o in outcomes] == [
        (name, "stopped", False) for name in "abcd"
    ]
    assert (started, len(raylets)) == ({"a": 1, "b": 2, "c": 1, "d": 1}, 2)
    assert len((out / "summary.jsonl").read_text().splitlines()) == 4
    with pytest.raises(orbitwin.InputError, match="No node"):
        orbitwin.batch(folder, tmp_path / "more", cpus=1, gpus=1, ray=cluster.address)
    monkeypatch.setattr("ray.__version__", "1.0.0")
    with pytest.raises(orbitwin.InputError, match=r"1\.0\.0.*same versions"):
        orbitwin.batch(folder, tmp_path / "more", cpus=1, ray=cluster.address)


def test_an_address_with_no_cluster_is_refused(tmp_path, clip):
    with socket.socket() as deaf, pytest.raises(orbitwin.InputError, match="No Ray cluster"):
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        orbitwin.batch(collection(tmp_path, clip, "a"), tmp_path / "out", ray=address)
