"""The driver's side of one build on a node: its progress, its cache, and its files to compile."""

import contextlib
import os
import threading
import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from wheelfactory.cluster import compiling
from wheelfactory.cluster.compiling import Order, Outcome, Refusal
from wheelfactory.cluster.depot import Depot
from wheelfactory.cluster.kit import Kit, Tree
from wheelfactory.cluster.nodes import Killed, Need, NoRoom
from wheelfactory.cluster.pool import Pool
from wheelfactory.compiler.history import History
from wheelfactory.compiler.scheduler import more_room
from wheelfactory.compiler.stats import CompileStats, File
from wheelfactory.compiler.store import HEADERS
from wheelfactory.progress import Task


class Desk:
    """The driver owns the compiles, so they go on if the build's own node dies.

    Ray then starts the build again, and it finds each file in the cache or still under way here.
    """

    def __init__(
        self,
        kit: Kit,
        tree: Tree,
        pool: Pool,
        depot: Depot,
        history: History,
        task: Task,
        log: Path,
    ) -> None:
        self.say, self.warn, self.step = task.say, task.warn, task.step
        self.get, self.put = depot.get, depot.put
        self._kit, self._tree, self._pool, self._history = kit, tree, pool, history
        self._task, self._log = task, log
        self._token = os.urandom(6).hex()
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._compiles: dict[tuple[str, ...], Future[Outcome | None]] = {}
        self._timings: dict[str, tuple[float, float | None]] = {}  # Expected seconds, and start.
        self._refused: set[str] = set()
        self._compiled_on: list[str] = []

    def report(self, known: dict[str, File], offset: int, text: bytes | None) -> None:
        """A node's clock and estimates are replaced by the driver's."""
        for key, file in known.items():
            file.expected, file.started = self._timings.get(key, (file.expected, None))
            if file.outcome == "hit" and key in self._timings:  # Before the build started again.
                file.outcome = "miss"
        self._task.watch(CompileStats(known), max(1, self._pool.cores))
        with self._lock:
            stored = [
                each for each in self._compiles if each[0] in known and known[each[0]].outcome
            ]
            for each in stored:
                if self._compiles[each].done():
                    del self._compiles[each]
        if text is not None:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            with self._log.open("ab") as log:
                log.truncate(offset)
                log.write(text)

    def compile(self, order: Order) -> Outcome | None:
        """None leaves the file to the build's own node."""
        names = sorted(n for n in order.changes if n.startswith("src") and n.endswith(HEADERS))
        headers = hash(tuple((name, order.changes[name]) for name in names))
        key = (order.job["key"], order.namespace, order.root, str(headers))
        with self._lock:
            first = key not in self._compiles and not self._closed.is_set()
            future = self._compiles.setdefault(key, Future()) if first else self._compiles.get(key)
        if future and first:
            try:
                future.set_result(self._compile(order))
            except Exception as error:
                future.set_exception(error)
        return future.result() if future else None

    def close(self) -> None:
        """Cancel what still runs, and remove the nodes' copies of the build's folder."""
        with self._lock:
            self._closed.set()
            running = list(self._compiles.values())
        for future in running:
            future.exception()
        if shares := Counter(self._compiled_on).most_common():
            where = ", ".join(f"{count} on {node}" for node, count in shares)
            self.say(f"files compiled: {where}")
        if self._timings:
            self._pool.cluster.everywhere(Need(self._pool.machine), compiling.clear, self._token)

    def _compile(self, order: Order) -> Outcome | None:
        job = order.job
        cost = self._history.estimate(job["file"], job["cuda"], job["size"])
        seconds, peak, width = cost.seconds * job["archs"], cost.peak, job["archs"]
        while True:
            self._timings[job["key"]] = seconds, None
            with self._pool.turn(seconds, peak, width, self._closed) as need:
                self._timings[job["key"]] = seconds, time.monotonic()
                try:
                    outcome = self._send(order, need)
                except Killed:
                    outcome = Outcome({"code": 137, "killed": True, "peak": need.memory})
            if not outcome or not outcome.measured["killed"]:
                break
            reached = outcome.measured["peak"]
            peak, width = more_room(job["file"], peak, reached, self._pool.largest_task), 1
        if outcome and not outcome.measured["code"]:
            self._history.learn_from(job, outcome.measured)
            self._compiled_on.append(outcome.node)
        return outcome

    def _send(self, order: Order, need: Need) -> Outcome | None:
        arguments = self._kit, self._tree, self._token, order, need.cores
        with contextlib.suppress(NoRoom):
            while True:
                elsewhere = replace(need, avoid=frozenset(self._refused))
                if not self._pool.cluster.fitting(elsewhere):
                    break
                result = self._pool.cluster.call(
                    elsewhere, self._closed, compiling.compile_file, *arguments
                )
                if not isinstance(result, Refusal):
                    return result
                if result.node not in self._refused:
                    self._refused.add(result.node)
                    self._task.warn(f"no files are compiled on {result.reason}")
        return None
