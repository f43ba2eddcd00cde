"""Uploads as bars on a terminal, and as a line every few seconds elsewhere."""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Uploading takes longer to import than a no-op build takes in all.
    from wheelfactory.indexes import IndexFile
    from wheelfactory.indexes.operations.transfers import Progress

log = logging.getLogger(__name__)

LINE_SECONDS = 3.0


def human_size(size: int | None) -> str:
    if size is None:
        return ""
    for unit, scale in (("GB", 1e9), ("MB", 1e6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1e3:.1f} kB"


def upload_progress() -> contextlib.AbstractContextManager["Progress"]:
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        return _bars()
    return contextlib.nullcontext(_lines())


def _lines() -> "Progress":
    said_at: dict[str, float] = {}

    def show(file: "IndexFile", sent: int) -> None:
        now = time.monotonic()
        if now - said_at.setdefault(file.filename, now) >= LINE_SECONDS:
            said_at[file.filename] = now
            log.info("%s: %s of %s", file.filename, human_size(sent), human_size(file.size))

    return show


@contextlib.contextmanager
def _bars() -> Iterator["Progress"]:
    from rich import console, progress  # Slow to import, and only a terminal needs it.

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}
    lock = threading.Lock()

    def show(file: "IndexFile", sent: int) -> None:
        with lock:
            if file.filename not in tasks:
                title = f"{file.project} {file.filename.split('-')[-3]} {file.channel or ''}"
                tasks[file.filename] = bars.add_task(title, total=file.size)
        bars.update(tasks[file.filename], completed=sent, visible=sent != file.size)

    with bars:
        yield show
