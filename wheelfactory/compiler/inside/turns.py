"""Take turns at work that does not wait for the scheduler: preprocessing and pruning."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterator


class Turns:
    """A semaphore that serves the longest file first, since that one decides when a build ends."""

    def __init__(self, at_once: int) -> None:
        self._free = at_once
        self._lock = threading.Lock()
        self._arrivals = itertools.count()
        self._waiting: list[tuple[float, int, threading.Event]] = []

    @contextlib.contextmanager
    def take(self, seconds: float) -> Iterator[None]:
        """Wait for a turn, for a file whose compile is expected to take so long."""
        turn = threading.Event()
        with self._lock:
            heapq.heappush(self._waiting, (-seconds, next(self._arrivals), turn))
            self._admit()
        turn.wait()
        try:
            yield
        finally:
            with self._lock:
                self._free += 1
                self._admit()

    def _admit(self) -> None:
        if self._free and self._waiting:
            self._free -= 1
            heapq.heappop(self._waiting)[2].set()
