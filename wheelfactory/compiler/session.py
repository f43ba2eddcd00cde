"""The outer end of one build's channel: it answers the launchers, the gates and the agent."""

import contextlib
import json
import math
import queue
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from wheelfactory.compiler.history import Cost, History
from wheelfactory.compiler.scheduler import Scheduler, Ticket, more_room
from wheelfactory.compiler.stats import CompileStats, File
from wheelfactory.errors import BuildError, WheelfactoryError

Message = dict[str, Any]
Exchange = Callable[[Message], Message]
"""Sends a reply and returns the next message."""
Elsewhere = Callable[[Message, Cost], Message | None]
"""Runs a gate's command on another machine and returns as `gate.measure` does, or declines."""

GATHER_SECONDS = 0.5
SERIAL_SECONDS = 1.0
POLL_SECONDS = 0.2
SPARE_MEMORY = 2 * 2**30


class Session:
    def __init__(
        self,
        scheduler: Scheduler,
        history: History,
        confirm: Callable[[str, list[str]], None],
        elsewhere: Elsewhere | None = None,
    ) -> None:
        """`confirm` gets the wheel's METADATA and unmet requirements, and may raise to stop."""
        self.stats = CompileStats()
        self.error: WheelfactoryError | None = None
        self.stopped = threading.Event()
        self._scheduler, self._history = scheduler, history
        self._confirm, self._elsewhere = confirm, elsewhere
        self.confirmed = threading.Event()
        self._recorded: queue.Queue[list[str]] = queue.Queue()
        self._looking_up: set[str] = set()
        self._last_arrival = 0.0
        self._first_miss = math.inf

    @contextlib.contextmanager
    def listening(self, socket: Path) -> Iterator[None]:
        session = self

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                def exchange(reply: Message) -> Message:
                    self.wfile.write(json.dumps(reply).encode() + b"\n")
                    return dict(json.loads(self.rfile.readline()))

                with contextlib.suppress(OSError, ValueError):  # The other end has gone.
                    message = json.loads(self.rfile.readline())
                    while True:
                        message = exchange(session._answer(message, exchange))

        with serving(socket, Handler):
            try:
                yield
            finally:
                self.stopped.set()

    def stop(self, error: WheelfactoryError) -> None:
        self.error = self.error or error
        self.stopped.set()

    def _answer(self, message: Message, exchange: Exchange) -> Message:
        match message["topic"]:
            case "start":
                self._start(message)
            case "end":
                self._looking_up.discard(message["key"])
                if message["code"] == 0:
                    self.stats.finish(message["key"], message["outcome"])
            case "room":
                return self._compile(message, exchange)
            case "metadata":
                try:
                    self._confirm(message["text"], message["missing"])
                except WheelfactoryError as error:
                    self.stop(error)
                    self._wait(lambda: False)
                self.confirmed.set()
            case "idle":
                self._wait(self._runs_in_series)
            case "record":
                self._recorded.put(message["command"])
            case "recorded":
                self._wait(lambda: not self._recorded.empty())
                return {"command": self._recorded.get()}
            case "wait":
                self.stopped.wait()
        return {}

    def _wait(self, condition: Callable[[], bool], interval: float = POLL_SECONDS) -> None:
        while not condition():
            if self.stopped.wait(interval):
                raise ConnectionAbortedError

    def _start(self, message: Message) -> None:
        cost = self._history.estimate(message["file"], message["cuda"])
        file = File(message["file"], message["cuda"], cost.seconds)
        if self.stats.files.setdefault(message["key"], file) is file:
            self._looking_up.add(message["key"])
            self._last_arrival = time.monotonic()

    def _runs_in_series(self) -> bool:
        idle = self._elsewhere is not None or self._scheduler.has_idle_core()
        return idle and time.monotonic() > self._first_miss + SERIAL_SECONDS

    def _gathered(self) -> bool:
        """To start the longest file first, wait for those that were launched together."""
        quiet = time.monotonic() > self._last_arrival + GATHER_SECONDS
        return self.confirmed.is_set() and (quiet or not self._looking_up)

    def _compile(self, job: Message, exchange: Exchange) -> Message:
        self._looking_up.discard(job["key"])
        self._last_arrival = time.monotonic()
        cost = self._history.estimate(job["file"], job["cuda"], job["size"])
        file = self.stats.files[job["key"]]
        file.expected = cost.seconds * job["archs"]
        self._first_miss = min(self._first_miss, time.monotonic())
        result = self._compile_elsewhere(job, cost) or self._compile_here(job, cost, exchange)
        file.took = result.get("seconds")
        self._history.learn_from(job, result)
        return result

    def _compile_elsewhere(self, job: Message, cost: Cost) -> Message | None:
        if not self._elsewhere:
            return None
        self._wait(self._gathered)
        self.stats.files[job["key"]].started = time.monotonic()
        try:
            return self._elsewhere(job, cost)
        except WheelfactoryError as error:
            self.stop(error)
            return {"code": 1, "output": f"{error}\n"}

    def _compile_here(self, job: Message, cost: Cost, exchange: Exchange) -> Message:
        seconds = math.ldexp(cost.seconds * job["archs"], 20 * job.get("urgent", 0))
        peak, width, budget = cost.peak, job["archs"], self._scheduler.memory
        while True:
            roomy = budget // self._scheduler.cores >= peak + SPARE_MEMORY
            with self._scheduler.queued(Ticket(seconds, peak, width, self._gathered)) as ticket:
                self._await_turn(ticket)
                self.stats.files[job["key"]].started = time.monotonic()
                result = exchange({"threads": ticket.threads, "roomy": roomy})
            if not result["killed"]:
                return result
            try:
                peak, width = more_room(job["file"], peak, result["peak"], budget), 1
            except BuildError as error:
                self.error = self.error or error
                return result

    def _await_turn(self, ticket: Ticket) -> None:
        while not ticket.admitted.is_set():
            if self.stopped.is_set():
                raise ConnectionAbortedError
            self._wait(self._gathered, 0.05)
            self._scheduler.dispatch()
            ticket.admitted.wait(1)


@contextlib.contextmanager
def serving(socket: Path, handler: type[socketserver.BaseRequestHandler]) -> Iterator[None]:
    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = 1024

    with Server(str(socket), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
