"""`orbitwin view`, driven in headless Chromium."""

import io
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

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture
def served(cabinet_out):
    command = [sys.executable, "-m", "orbitwin", "view", cabinet_out, "--no-browser"]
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
        viewer._show(5)
        for part, handle in enumerate(viewer._parts):
            pose = trimesh.transformations.quaternion_matrix(handle.wxyz)
            pose[:3, 3] = handle.position / viewer._scale
            np.testing.assert_allclose(pose, cabinet.true_pose(part, 5), atol=1e-4)
        assert part == 3


def test_a_folder_of_format_1_is_shown(old_out):
    with serving(old_out, 8080) as viewer:
        assert [len(viewer._parts), len(viewer._sliders), len(viewer._frustums)] == [2, 1, 28]


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
def test_the_page_shows_the_model_and_its_slider_opens_the_lid(served, tmp_path):
    pid, address = served
    listening = [c.laddr.ip for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--enable-unsafe-swiftshader"]
        )
        page, asked = browser.new_page(viewport={"width": 900, "height": 600}), []
        page.route(
            "**/*",
            lambda route: (
                route.continue_()
                if route.request.url.startswith(address)
                else (asked.append(route.request.url), route.abort())
            ),
        )
        page.goto(address)
        expect(page.get_by_text("joint1 (degrees)")).to_be_visible(timeout=60_000)
        page.get_by_role("checkbox", name="Box").uncheck()
        shut = lid_height(page)
        frame, joint, _, _ = page.get_by_role("textbox").all()[-4:]
        joint.fill("70")
        page.wait_for_timeout(1500)
        assert lid_height(page) < shut - 25
        page.get_by_role("checkbox", name="Box").check()
        page.get_by_role("checkbox", name="Cloud").check()
        page.wait_for_timeout(1000)
        page.screenshot(path=tmp_path / "viewer.png")
        page.get_by_role("checkbox", name="Play").check()
        expect(frame).not_to_have_value("0", timeout=20_000)
        browser.close()
    assert asked == []
