"""One budget of cores and memory for every compile of a run."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from wheelfactory.errors import BuildError


@dataclass(eq=False)
class Ticket:
    """One step's place in the queue."""

    seconds: float  # Expected, on one core.
    peak: int  # Expected bytes, for each thread.
    width: int = 1  # How many threads it could use: a whole nvcc, one for each architecture.
    ready: Callable[[], bool] = lambda: True  # Until then, it is passed over.
    threads: int = 0  # Set on admission.
    admitted: threading.Event = field(default_factory=threading.Event)


class Scheduler:
    """Admits the longest compile that fits. One that exceeds the whole budget runs alone."""

    def __init__(self, cores: int, memory: int) -> None:
        self.cores = cores
        self.memory = memory
        self._lock = threading.Lock()
        self._waiting: list[Ticket] = []
        self._running: list[Ticket] = []

    @contextlib.contextmanager
    def queued(self, ticket: Ticket) -> Iterator[Ticket]:
        """Hold a place in the queue and, once `ticket.admitted` is set, its share of the budget."""
        with self._lock:
            self._waiting.append(ticket)
        self.dispatch()
        try:
            yield ticket
        finally:
            with self._lock:
                if ticket.admitted.is_set():
                    self._running.remove(ticket)
                else:
                    self._waiting.remove(ticket)
            self.dispatch()

    def has_idle_core(self) -> bool:
        with self._lock:
            return not self._waiting and self._free()[0] > 0

    def dispatch(self) -> None:
        """Admit whatever can start now. Call it when a ticket may have become ready."""
        with self._lock:
            if self._free()[0] < 1:
                return
            ready = [ticket for ticket in self._waiting if ticket.ready()]
            ready.sort(key=lambda ticket: -ticket.seconds)
            work = sum(ticket.seconds for ticket in ready)
            for ticket in ready:
                cores, memory = self._free()
                if cores < 1 or (self._running and ticket.peak > memory):
                    continue
                # Its fair share of the cores, so that the longest file does not finish last.
                share = round(self.cores * ticket.seconds / work) if work else 1
                ticket.threads = max(1, min(share, ticket.width, cores, memory // ticket.peak))
                self._waiting.remove(ticket)
                self._running.append(ticket)
                ticket.admitted.set()

    def _free(self) -> tuple[int, int]:
        """The cores and bytes that no running step holds."""
        return (
            self.cores - sum(ticket.threads for ticket in self._running),
            self.memory - sum(ticket.threads * ticket.peak for ticket in self._running),
        )


def more_room(file: str, had: int, reached: int, budget: int) -> int:
    """The memory for the next try of a compile that was killed: twice as much, and at last all."""
    if had < budget:
        return min(budget, 2 * max(had, reached, budget // 8))
    raise BuildError(
        f"the compiler was killed on {file} at {reached / 2**30:.1f} GiB, although it ran alone "
        f"with all of {budget / 2**30:.1f} GiB",
        f"It needs about {max(had, 1.25 * reached) / 2**30:.1f} GiB or more. Raise the memory "
        "limit, or give a cluster a larger node, and run it again: finished files are kept.",
    )
