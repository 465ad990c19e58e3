"""summary.jsonl, and index.html with a thumbnail of each scan."""

import contextlib
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jinja2

from orbitwin.apps.batch.task import Outcome, Task
from orbitwin.runtime import publishing, store

_FROM_REPORT = "warnings", "triangles", "checks", "box", "joints"


class Summary:
    def __init__(self, out: Path, tasks: list[Task]) -> None:
        self._out, self._tasks = out, {task.name: task for task in tasks}
        self._rows: dict[str, dict[str, Any]] = {}
        self._thumbnails: dict[str, str] = {}

    def add(self, outcome: Outcome) -> None:
        task = self._tasks[outcome.name]
        row = self._rows[task.name] = asdict(outcome) | {
            "out": task.out.relative_to(self._out).as_posix()
        }
        if outcome.succeeded or outcome.status == "refused":
            failed = task.out / publishing.FAILED
            folder = failed if failed.exists() and not outcome.succeeded else task.out
            row["out"] = folder.relative_to(self._out).as_posix()
            report = publishing.read_report(folder)
            row |= {key: report[key] for key in _FROM_REPORT if key in report}
            with contextlib.suppress(OSError):  # with no page, the index has no link
                page = (folder / "report.html").read_text(encoding="utf-8", errors="replace")
                first = re.search(r'<img src="(data:image/jpeg;base64,[^"]+)', page)
                self._thumbnails[task.name] = first[1] if first else ""

    def write(self) -> None:
        rows = [self._rows[name] for name in self._tasks if name in self._rows]
        store.write_text(
            self._out / "summary.jsonl", "".join(json.dumps(row) + "\n" for row in rows)
        )
        pages = jinja2.Environment(
            loader=jinja2.PackageLoader("orbitwin.apps.batch", ""), autoescape=True
        )
        page = pages.get_template("index.html").render(
            rows=rows, thumbnails=self._thumbnails, total=len(self._tasks)
        )
        store.write_text(self._out / "index.html", page)
