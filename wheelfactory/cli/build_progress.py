"""Running builds on stderr: a live table on a terminal, and plain lines anywhere else."""

import contextlib
import logging
import sys
from collections.abc import Iterator, Sequence

from wheelfactory.progress import WAITING, BuildProgress, OnProgress, duration

log = logging.getLogger(__name__)

LINE_SECONDS = 5  # The least time between two counts of one build.
HEARTBEAT_SECONDS = 120  # CI stops a job that stays silent.


def build_progress() -> contextlib.AbstractContextManager[OnProgress]:
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        return _live_table()
    return contextlib.nullcontext(PlainLines())


def describe(build: BuildProgress) -> str:
    if not build.files_total:
        return build.step
    text = f"compile {build.files_done} of {build.files_total} files"
    if build.files_done < build.files_total:
        text += f", about {duration(build.seconds_left)} left"
    return text


class PlainLines:
    """A line for each step, and for the count of files when that is worth one."""

    def __init__(self) -> None:
        self._shown: dict[str, BuildProgress] = {}

    def __call__(self, builds: Sequence[BuildProgress]) -> None:
        for build in builds:
            last = self._shown.get(build.title)
            if build.step == WAITING:
                continue
            if not last or last.step != build.step:
                log.info("[%s] %s (at %s)", build.title, build.step, duration(build.seconds))
            elif _count_is_due(last, build):
                log.info("[%s] %s", build.title, describe(build))
            else:
                continue
            self._shown[build.title] = build


def _count_is_due(last: BuildProgress, now: BuildProgress) -> bool:
    if now.files_done == now.files_total:
        return False
    changed = (now.files_done, now.files_total) != (last.files_done, last.files_total)
    pause = LINE_SECONDS if changed else HEARTBEAT_SECONDS
    return now.seconds - last.seconds >= pause


@contextlib.contextmanager
def _live_table() -> Iterator[OnProgress]:
    # rich takes 50 ms to import, which a run in CI never needs.
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    live = Live(console=Console(stderr=True), transient=True, redirect_stdout=False)

    def show(builds: Sequence[BuildProgress]) -> None:
        grid = Table.grid(padding=(0, 2))
        for build in builds:
            title = Text(build.title, "bold")
            grid.add_row(title, Text(describe(build), "cyan"), Text(duration(build.seconds), "dim"))
        live.update(grid)
        live.start()  # Only now, so that a run with nothing to build draws nothing.

    try:
        yield show
    finally:
        live.stop()
