"""What running builds are doing. Messages go to the log, and progress to a callback."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
WAITING = "waiting"  # The step of a build that has not begun.


def duration(seconds: float) -> str:
    minutes, whole = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    if minutes:
        return f"{minutes}m{whole:02}s"
    return f"{whole}s"


@dataclass(frozen=True)
class BuildProgress:
    """One running build, at one moment."""

    title: str
    step: str  # waiting, source, environment, compile, label or verify.
    seconds: float
    files_done: int = 0
    files_total: int = 0  # It can grow, since a build tool shows its files a few at a time.
    seconds_left: float = 0


OnProgress = Callable[[Sequence[BuildProgress]], None]
"""Is given every running build, at each new step and twice a second. Any thread may call it."""


class CompileCounter(Protocol):
    """What a task needs of `compiler.stats.CompileStats`, which is in a higher layer."""

    def counts(self) -> dict[str, int]: ...

    def progress(self, cores: int) -> tuple[int, int, float]: ...


@dataclass
class Task:
    """One running build. Its messages carry its title."""

    title: str
    write: Callable[[str], None] | None = None  # Takes the messages in place of the log.
    on_step: Callable[[], None] = lambda: None
    current: str = WAITING
    stats: CompileCounter | None = None
    cores: int = 1
    started: float = field(default_factory=time.monotonic)

    def say(self, text: str) -> None:
        if self.write:
            self.write(f"[{self.title}] {text}")
        else:
            log.info("[%s] %s", self.title, text)

    def warn(self, text: str) -> None:
        if self.write:
            self.say(f"warning: {text}")
        else:
            log.warning("[%s] %s", self.title, text)

    def step(self, name: str) -> None:
        self.current = name
        self.on_step()

    def watch(self, stats: CompileCounter, cores: int) -> None:
        self.stats = stats
        self.cores = cores

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def snapshot(self) -> BuildProgress:
        if self.current != "compile" or not self.stats:
            return BuildProgress(self.title, self.current, self.seconds)
        done, total, left = self.stats.progress(self.cores)
        return BuildProgress(self.title, self.current, self.seconds, done, total, left)


class Progress:
    """The tasks of one run."""

    def __init__(self, callback: OnProgress | None = None) -> None:
        self._callback = callback
        self._tasks: list[Task] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def task(self, title: str) -> Iterator[Task]:
        task = Task(title, on_step=self._report)
        self._tasks.append(task)
        try:
            yield task
        finally:
            self._tasks.remove(task)
            self._report()

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        """Report at each tick, for as long as the block lasts."""
        finished = threading.Event()

        def tick() -> None:
            while not finished.wait(TICK_SECONDS):
                self._report()

        threading.Thread(target=tick, daemon=True).start()
        try:
            yield
        finally:
            finished.set()

    def _report(self) -> None:
        if self._callback:
            with self._lock:  # So that a callback needs no lock of its own.
                self._callback([task.snapshot() for task in list(self._tasks)])
