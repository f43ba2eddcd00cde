"""Progress on stderr: a live table on a terminal, and plain lines anywhere else."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from wheelfactory.compiler.tally import Tally
from wheelfactory.process import redact

PLAIN_SECONDS = 5
QUIET_SECONDS = 120


def duration(seconds: float) -> str:
    minutes, whole = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{whole:02}s" if minutes else f"{whole}s"


@dataclass
class Task:
    """One build's line. Whatever it says carries the build's name."""

    title: str
    write: Callable[[str], None]
    quiet_steps: bool = False
    current: str = "waiting"
    tally: Tally | None = None
    cores: int = 1
    started: float = field(default_factory=time.monotonic)

    def say(self, text: str) -> None:
        self.write(redact(f"[{self.title}] {text}"))

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def step(self, name: str) -> None:
        self.current = name
        if not self.quiet_steps:
            self.say(f"{name} (at {duration(self.seconds)})")

    def watch(self, tally: Tally, cores: int) -> None:
        self.tally, self.cores = tally, cores

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def status(self) -> tuple[str, str]:
        """What it is doing, and for how much longer."""
        if self.current != "compile" or not self.tally or not self.tally.files:
            return self.current, ""
        done, total, left = self.tally.progress(self.cores)
        return f"compile {done} of {total} files", f", about {duration(left)} left" * (done < total)


class Progress:
    def __init__(self) -> None:
        self._tasks: list[Task] = []
        self._terminal = sys.stderr.isatty()
        self._write: Callable[[str], None] = self._print

    @contextlib.contextmanager
    def task(self, title: str) -> Iterator[Task]:
        task = Task(title, lambda line: self._write(line), quiet_steps=self._terminal)
        self._tasks.append(task)
        try:
            yield task
        finally:
            self._tasks.remove(task)

    def shown(self) -> contextlib.AbstractContextManager[None]:
        return self._live() if self._terminal else self._plain()

    @staticmethod
    def _print(line: str) -> None:
        sys.stderr.write(f"{line}\n")

    @contextlib.contextmanager
    def _live(self) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live
        from rich.table import Table
        from rich.text import Text

        def table() -> Table:
            grid = Table.grid(padding=(0, 2))
            for task in list(self._tasks):
                cells = Text(task.title, "bold"), Text("".join(task.status()), "cyan")
                grid.add_row(*cells, Text(duration(task.seconds), "dim"))
            return grid

        console = Console(stderr=True)
        self._write = lambda line: console.print(Text(line), soft_wrap=True)
        with Live(console=console, get_renderable=table, transient=True, redirect_stdout=False):
            yield

    @contextlib.contextmanager
    def _plain(self) -> Iterator[None]:
        """A line when a count has changed, and now and then anyway: CI stops a silent job."""
        finished, last = threading.Event(), dict[str, tuple[str, float]]()

        def report() -> None:
            while not finished.wait(PLAIN_SECONDS):
                for task in list(self._tasks):
                    (doing, left), (before, when) = task.status(), last.get(task.title, ("", 0))
                    if left and (doing != before or task.seconds > when + QUIET_SECONDS):
                        last[task.title] = doing, task.seconds
                        task.say(doing + left)

        threading.Thread(target=report, daemon=True).start()
        try:
            yield
        finally:
            finished.set()
