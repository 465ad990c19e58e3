"""A scan in the browser, where it can be corrected and scanned again."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import viser

from orbitwin.apps.view.loopback import start_server
from orbitwin.apps.view.panel import Panel
from orbitwin.apps.view.rescan import Rescan
from orbitwin.apps.view.scene import Scene
from orbitwin.io.folder import ScanFolder

_TICK = 0.03  # seconds


class Viewer:
    def __init__(self, scan: ScanFolder, server: viser.ViserServer, rescan: Rescan) -> None:
        self._server, self._rescan = server, rescan
        self._show(scan)

    @property
    def address(self) -> str:
        return f"http://127.0.0.1:{self._server.get_port()}"

    def tick(self) -> None:
        """Wait a moment, and go on with the playback, the user's edits and the scan."""
        time.sleep(_TICK)
        self.scene.advance(_TICK)
        self.panel.update()
        if self._rescan.has_just_ended():
            self._server.scene.remove_click_callback()
            self._server.scene.reset()
            self._server.gui.reset()
            self._show(ScanFolder.opened(self.scene.scan.out))

    def _show(self, scan: ScanFolder) -> None:
        self._server.gui.configure_theme(show_share_button=False, show_logo=False)
        self._server.gui.main_panel.dock_right()
        self.scene = Scene(scan, self._server)
        self.panel = Panel(self.scene, self._server, self._rescan)


@contextmanager
def serving(out: Path, port: int) -> Iterator[Viewer]:
    scan, rescan = ScanFolder.opened(out), Rescan()
    if not any(out.glob("images/*.jpg")):
        scan.needed("transforms.json")
    server = start_server(port)
    try:
        yield Viewer(scan, server, rescan)
    finally:
        rescan.stop()
        server.stop()
