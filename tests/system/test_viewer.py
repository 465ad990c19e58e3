"""`orbitwin view`, driven in headless Chromium."""

import contextlib
import http.client
import io
import json
import re
import shutil
import signal
import subprocess
import sys

import cabinet
import numpy as np
import psutil
import pytest
import trimesh
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from orbitwin.apps.view import serving
from orbitwin.geometry.camera import Camera
from orbitwin.geometry.transforms import look_at, unit

expect.set_options(timeout=60_000)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture
def served(cabinet_out, tmp_path):
    out = shutil.copytree(cabinet_out, tmp_path / "out")
    command = [sys.executable, "-m", "orbitwin", "view", out, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield (
            server.pid,
            next(
                found[0]
                for line in server.stdout
                if (found := re.search(r"at (http://\S+)\.", line)) and (found := found.groups())
            ),
        )
        server.send_signal(signal.SIGINT)
        try:
            server.wait(30)
        finally:
            server.kill()
    assert server.returncode == 0


def lid_height(page):
    """The top row of the lid's yellow, once the picture has some; a smaller row is higher."""
    for _ in range(40):
        page.wait_for_timeout(500)
        red, green, blue = np.array(Image.open(io.BytesIO(page.screenshot())).convert("RGB"), int)[
            :, :560
        ].T
        rows = np.flatnonzero(((red > 1.4 * blue) & (green > 1.2 * blue) & (red > 60)).sum(0) > 25)
        if len(rows):
            return rows[0]
    pytest.fail("The page never showed the lid.")


def test_a_frame_poses_the_hinge_the_slider_and_the_chain(cabinet_out):
    with serving(cabinet_out, 8080) as viewer:
        viewer.scene._show(5)
        for part, handle in enumerate(viewer.scene._parts):
            pose = trimesh.transformations.quaternion_matrix(handle.wxyz)
            pose[:3, 3] = handle.position / viewer.scene.scale
            np.testing.assert_allclose(pose, cabinet.true_pose(part, 5), atol=1e-4)
        assert part == 3


def test_a_folder_of_format_1_is_shown(old_out):
    with serving(old_out, 8080) as viewer:
        scene = viewer.scene
        assert [len(scene._parts), len(scene._sliders), len(scene._frustums)] == [2, 1, 28]


def test_a_refused_scan_shows_its_frames_and_damaged_choices_are_left_alone(cabinet_out, tmp_path):
    out = shutil.copytree(cabinet_out / "images", tmp_path / "out/images").parent
    (out / "report.json").write_text('{"format": 1, "status": "failed", "error": "No object."}')
    with serving(out, 8080) as viewer:
        assert viewer.panel._tool.options == ("Object", "Not object")
        assert len(viewer.scene.frames) == 8
    (out / "choices.json").write_text("{typo")
    with serving(out, 8080) as viewer:
        viewer.tick()
    assert (out / "choices.json").read_text() == "{typo"


def test_only_its_own_page_may_connect(cabinet_out):
    def ask(path="/", **headers):
        connection = http.client.HTTPConnection(host)
        connection.request("GET", path, headers=headers)
        with contextlib.closing(connection):
            return connection.getresponse()

    socket = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    socket["Sec-WebSocket-Key"] = "A" * 22 + "=="
    with serving(cabinet_out, 8080) as viewer:
        host = viewer.address.removeprefix("http://")
        assert ask(**socket, Origin=viewer.address).status == 101
        assert ask(**socket, Origin="http://localhost:1", Host="localhost:1").status == 101
        for origin in "https://other.test", "http://127.0.0.1:1", "null":
            assert ask(**socket, Origin=origin).status == 403
        assert ask(**socket, Origin="http://rebound.test", Host="rebound.test").status == 403
        assert ask("/?websocket=elsewhere").getheader("Location") == "/"
        assert ask().getheader("Content-Security-Policy") == "frame-ancestors 'none'"


def correct_with_the_mouse(page, path):
    def choose(tool):
        page.get_by_label("Click marks").click()
        page.get_by_role("option", name=tool, exact=True).click()
        page.wait_for_timeout(1500)  # the camera glides

    def saved(text):
        expect(page.get_by_text(re.compile(f"Saved in choices.json.*{text}"))).to_be_visible()
        return json.loads(path.read_text())

    size = np.array([page.locator("canvas").first.bounding_box()[k] for k in ("width", "height")])
    middle = 0.8 * np.array([0, 0, 0.35])  # the page's unit is the box's longest side
    pose = look_at(middle + 0.8 * 1.7 * unit(cabinet.CAMERAS[0].position - middle), middle)
    focal = size[1] / 2 / np.tan(np.radians(75) / 2)  # viser's field of view
    camera = Camera(pose, np.full(2, focal), size / 2, np.zeros(2), size)
    on_lid = np.array([[-0.3, 0, 0.46], [0.3, -0.1, 0.46]])
    choose("Length")
    for pixel in camera.project(on_lid)[0]:
        page.mouse.click(*pixel)
        page.wait_for_timeout(500)
    page.get_by_label("Length (m)").fill("0.25")
    np.testing.assert_allclose(saved("0.25 m")["length"]["ends"], on_lid, atol=0.02)
    page.get_by_role("checkbox", name="Crop").check()
    whole = saved("crop")["crop"]
    top = page.locator(".multi-slider-thumb").last
    top.hover()
    page.mouse.down()
    page.mouse.move(top.bounding_box()["x"] - 50, top.bounding_box()["y"])
    page.mouse.up()
    choose("Bottom")
    page.mouse.click(*camera.project(on_lid)[0][0])
    np.testing.assert_allclose(saved("up")["up"], [0, 0, -1], atol=1e-3)
    assert saved("crop")["crop"]["high"][2] < whole["high"][2]
    page.screenshot(path=path.with_name("model.png"))

    choose("Not object")
    black = np.array(Image.open(io.BytesIO(page.screenshot())))[:, : int(size[0]), :3].max(2) < 9
    rows, columns = (np.flatnonzero(black.sum(axis) > 100)[[0, -1]] for axis in (1, 0))
    page.mouse.click(columns @ [0.75, 0.25], rows @ [0.2, 0.8])
    (click,) = saved("not object in frame 0")["clicks"]
    assert click == {"source_index": 0, "at": pytest.approx([0.25, 0.8], abs=0.01), "object": False}
    page.get_by_role("button", name="Scan again").click()
    expect(page.get_by_text(re.compile("Run: orbitwin scan INPUT .*--choices="))).to_be_visible()
    page.screenshot(path=path.with_name("frame.png"))
    choose("Nothing")


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
def test_the_page_shows_the_model_opens_its_lid_and_saves_corrections(served, tmp_path):
    pid, address = served
    listening = [c.laddr.ip for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--enable-unsafe-swiftshader"]
        )
        page, asked = browser.new_page(viewport={"width": 900, "height": 800}), []
        page.route(
            "**/*",
            lambda route: (
                route.continue_()
                if route.request.url.startswith(address)
                else (asked.append(route.request.url), route.abort())
            ),
        )
        page.goto(address)
        expect(page.get_by_text("joint1 (degrees)")).to_be_visible()
        page.get_by_role("checkbox", name="Box").uncheck()
        shut = lid_height(page)
        correct_with_the_mouse(page, tmp_path / "out/choices.json")
        frame, joint = page.get_by_role("textbox").all()[:2]
        joint.fill("70")
        page.wait_for_timeout(1500)
        assert lid_height(page) < shut - 25
        page.get_by_role("checkbox", name="Box").check()
        page.get_by_role("checkbox", name="Cloud").check()
        page.wait_for_timeout(1000)
        page.screenshot(path=tmp_path / "viewer.png")
        page.get_by_role("checkbox", name="Play").check()
        expect(frame).not_to_have_value("0")
        browser.close()
    assert asked == []
