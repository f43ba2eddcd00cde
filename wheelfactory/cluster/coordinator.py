"""The driver's side of one build on a node: its progress, its cache, and its steps to run."""

import contextlib
import threading
import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from wheelfactory.cluster import compiling
from wheelfactory.cluster.compiling import Refusal, StepRequest, StepResult
from wheelfactory.cluster.nodes import Killed, NoRoom, Resources
from wheelfactory.cluster.payload import BuildPayload
from wheelfactory.cluster.pool import Pool
from wheelfactory.compiler.serving.history import CompileHistory, Cost
from wheelfactory.compiler.serving.scheduler import more_room
from wheelfactory.compiler.serving.stats import CompileStats, SourceFile
from wheelfactory.compiler.serving.store import Entries
from wheelfactory.progress import Task


class BuildCoordinator:
    """The driver's side of one build. The node calls it through an `RpcClient`.

    The driver owns the steps, so they go on if the build's own node dies. Ray then starts the
    build again, and it finds each step in the cache, or still under way here.
    """

    def __init__(
        self,
        payload: BuildPayload,
        pool: Pool,
        cache: Entries,
        history: CompileHistory,
        task: Task,
        log: Path,
    ) -> None:
        # The node calls these five as they are.
        self.say, self.warn, self.step = task.say, task.warn, task.step
        self.get, self.put = cache.get, cache.put
        self._payload = payload
        self._pool = pool
        self._history = history
        self._task = task
        self._log = log
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._steps: dict[tuple[str, str], Future[StepResult | None]] = {}  # By file and step.
        self._started: dict[str, float] = {}  # When each file's first step did.
        self._learned: set[str] = set()
        self._refused: set[str] = set()
        self._ran_on: list[str] = []

    def report(self, known: dict[str, SourceFile], offset: int, text: bytes | None) -> None:
        """Take the state of the build's files, and what its log has gained from `offset` on."""
        for key, file in known.items():
            # A node's clock and estimates are replaced by the driver's.
            file.started = self._started.get(key)
            file.expected = self._estimate(file).seconds * file.archs
            if file.outcome == "hit" and key in self._started:  # Before the build started again.
                file.outcome = "miss"
            if file.cost and key not in self._learned:
                self._learned.add(key)
                self._history.learn(file.name, Cost(*file.cost))
        self._task.watch(CompileStats(known), max(1, self._pool.cores))
        self._forget_steps_of({key for key, file in known.items() if file.outcome})
        if text is not None:
            self._log.parent.mkdir(parents=True, exist_ok=True)
            with self._log.open("ab") as log:
                log.truncate(offset)
                log.write(text)

    def run_step(self, request: StepRequest) -> StepResult | None:
        """Run a step on some node. None leaves it to the build's own."""
        key = request.file_key, request.step_key
        with self._lock:
            if self._closed.is_set():
                return None
            is_new = key not in self._steps
            future = self._steps.setdefault(key, Future())
        if is_new:
            try:
                future.set_result(self._run_with_retries(request))
            except Exception as error:
                future.set_exception(error)
        return future.result()

    def close(self) -> None:
        """Cancel what still runs."""
        with self._lock:
            self._closed.set()
            running = list(self._steps.values())
        for future in running:
            future.exception()  # Waits for it.
        self._history.save()
        if shares := Counter(self._ran_on).most_common():
            where = ", ".join(f"{count} on {node}" for node, count in shares)
            self.say(f"compile steps: {where}")

    def _forget_steps_of(self, finished: set[str]) -> None:
        """Free the memory of a file's steps, whose outputs are in the cache now."""
        with self._lock:
            for key, future in list(self._steps.items()):
                if key[0] in finished and future.done():
                    del self._steps[key]

    def _estimate(self, file: SourceFile) -> Cost:
        return self._history.estimate(file.name, file.cuda, file.size)

    def _run_with_retries(self, request: StepRequest) -> StepResult | None:
        seconds, peak = self._estimate(request.file)
        while True:
            with self._pool.turn(seconds, peak, self._closed) as need:
                self._started.setdefault(request.file_key, time.monotonic())
                try:
                    result = self._send(request, need)
                except Killed:
                    result = StepResult({"code": 137, "killed": True, "peak": need.memory})
            if not result or not result.measured["killed"]:
                break
            reached = result.measured["peak"]
            peak = more_room(request.file.name, peak, reached, self._pool.largest_task)
        if result and not result.measured["code"]:
            self._ran_on.append(result.node)
        return result

    def _send(self, request: StepRequest, need: Resources) -> StepResult | None:
        """Try the nodes until one does not refuse."""
        cluster = self._pool.cluster
        arguments = self._payload, request
        with contextlib.suppress(NoRoom):
            while cluster.fitting(willing := replace(need, avoid=frozenset(self._refused))):
                result = cluster.call(willing, self._closed, compiling.run_step, *arguments)
                if not isinstance(result, Refusal):
                    return result
                if result.node not in self._refused:
                    self._refused.add(result.node)
                    self._task.warn(f"no files are compiled on {result.reason}")
        return None
