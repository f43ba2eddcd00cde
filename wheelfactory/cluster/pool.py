"""The cores of one CPU architecture. Ray has no priorities, so compiles reach it longest first."""

import contextlib
import threading
import time
from collections.abc import Iterator

from wheelfactory.cluster.nodes import POLL_SECONDS, Cluster, Resources
from wheelfactory.compiler.serving.scheduler import Scheduler, Ticket
from wheelfactory.errors import BuildError

BUILD_MEMORY = 2**30  # setup.py with torch imported, the agent, and the link.
GATHER_SECONDS = 0.2
UNLIMITED = 2**62  # Memory is Ray's to count, node by node.


class Pool:
    def __init__(self, cluster: Cluster, machine: str, builds: int) -> None:
        """`builds` is how many may be on the nodes at once."""
        self.cluster, self.machine, self._builds = cluster, machine, builds
        self._scheduler = Scheduler(1, UNLIMITED)

    @property
    def cores(self) -> int:
        return self.cluster.cores(self.machine)

    @property
    def largest_task(self) -> int:
        """The memory that some node is sure to have left, wherever the waiting builds are."""
        sizes = [node.memory for node in self.cluster.fitting(Resources(self.machine))] or [0]
        crowded = max(sizes) - self._builds * BUILD_MEMORY  # All builds on the largest node.
        # However they are placed, some node has no more than its share of them.
        spread = min(sizes) - self._builds // len(sizes) * BUILD_MEMORY
        return max(crowded, spread, 1)

    @contextlib.contextmanager
    def turn(self, seconds: float, peak: int, stop: threading.Event) -> Iterator[Resources]:
        """Wait until a step's file is the longest. One that exceeds every node gets a whole one."""
        peak = min(peak, self.largest_task)
        # Steps that arrive together are to be ranked together.
        due = time.monotonic() + GATHER_SECONDS
        ticket = Ticket(seconds, peak, ready=lambda: time.monotonic() >= due)
        with self._scheduler.queued(ticket):
            time.sleep(GATHER_SECONDS)
            self._resize()
            self._scheduler.dispatch()
            while not ticket.admitted.wait(POLL_SECONDS):
                if stop.is_set():
                    raise BuildError("interrupted")
                if self._resize():
                    self._scheduler.dispatch()
            yield Resources(self.machine, 1, peak)

    def _resize(self) -> bool:
        """Offer Ray a few more than it can run: no core waits, and an autoscaler sees demand."""
        before = self._scheduler.cores
        self._scheduler.cores = self.cores + self.cores // 8 + 1
        return before != self._scheduler.cores
