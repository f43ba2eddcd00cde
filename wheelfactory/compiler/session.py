"""The scheduler's end of one build: it answers the messages that `inside` sends.

start, end    a file's compile begins; it is over
room          one of its steps is not cached, and asks for a core and memory
metadata      what the project says of its wheel. No step runs until that is confirmed
idle          answered when a core stands idle, which starts the work ahead
record, recorded, rehearsed    the dry pass saw a call; the agent asks for one; it is over
native_cpu    -march=native was left out
wait          answered when the build is to stop
"""

import contextlib
import json
import logging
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
from wheelfactory.compiler.sockets import serving
from wheelfactory.compiler.stats import CompileStats, File
from wheelfactory.errors import BuildError, WheelfactoryError

log = logging.getLogger(__name__)

Message = dict[str, Any]
Exchange = Callable[[Message], Message]
"""Sends a reply and returns the next message."""
Elsewhere = Callable[[Message, File], Message | None]
"""Runs a step on another machine and returns as `execution.measure` does, or declines."""

POLL_SECONDS = 0.2
SERIAL_SECONDS = 1.0  # After this long with an idle core, the build is taken to run in series.
DRY_PASS_SECONDS = 1.0  # About what it costs. With less work left to find, it is not worth it.
YIELD_SECONDS = 3.0  # How long a step leaves a free core to a longer file that is on its way.
SPARE_MEMORY = 2 * 2**30
# Looking a file up and storing it costs about as much as compiling a tiny one. So after a row of
# tiny files, the next are compiled at once, until one turns out to be longer.
TRIVIAL_SECONDS = 0.1
TRIVIAL_ROW = 12
DEVICE_STEPS = ("cicc", "ptxas")


class _Closed(Exception):
    """The other end has gone, or the build has stopped."""


class Session:
    def __init__(
        self,
        scheduler: Scheduler,
        history: History,
        confirm: Callable[[str, list[str]], None],
        elsewhere: Elsewhere | None = None,
        plain: bool = False,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        """`confirm` gets the wheel's METADATA and unmet requirements, and may raise to stop."""
        self.stats = CompileStats(plain=plain)
        self.error: WheelfactoryError | None = None
        self.stopped = threading.Event()
        self.confirmed = threading.Event()
        # Once the dry pass is over: whether it ran to its end, and each file with "is it nvcc's?".
        self.rehearsal: tuple[bool, list[tuple[str, bool]]] | None = None
        self._scheduler = scheduler
        self._history = history
        self._confirm = confirm
        self._elsewhere = elsewhere
        self._plain = plain
        self._warn = warn
        self._rehearsed: list[tuple[str, bool]] = []
        self._recorded: queue.Queue[Any] = queue.Queue()
        self._on_its_way: dict[str, tuple[float, float]] = {}  # A file's seconds, and since when.
        self._first_miss = math.inf
        self._trivial_in_a_row = 0
        self._warned_of_native_cpu = False

    @contextlib.contextmanager
    def listening(self, socket: Path) -> Iterator[None]:
        session = self

        class Handler(socketserver.StreamRequestHandler):
            def exchange(self, reply: Message | None) -> Message:
                try:
                    if reply is not None:
                        self.wfile.write(json.dumps(reply).encode() + b"\n")
                    return dict(json.loads(self.rfile.readline()))
                except (OSError, ValueError):
                    raise _Closed from None

            def handle(self) -> None:
                with contextlib.suppress(_Closed):
                    session._converse(self.exchange(None), self.exchange)

        with serving(socket, Handler):
            try:
                yield
            finally:
                self.stopped.set()
                self._history.save()

    def stop(self, error: WheelfactoryError) -> None:
        self.error = self.error or error
        self.stopped.set()

    def _converse(self, message: Message, exchange: Exchange) -> None:
        """The build waits for each reply. So whatever goes wrong here must stop it."""
        try:
            while True:
                message = exchange(self._answer(message, exchange))
        except _Closed:
            raise
        except WheelfactoryError as error:
            self.stop(error)
        except Exception as error:
            log.debug("while answering %s", message.get("topic"), exc_info=True)
            self.stop(
                BuildError(f"{type(error).__name__}: {error}", "Run it with -v to see where.")
            )

    def _answer(self, message: Message, exchange: Exchange) -> Message:
        match message["topic"]:
            case "start":
                return self._start(message)
            case "room":
                return self._run_step(message, exchange)
            case "end":
                self._end(message)
            case "metadata":
                self._confirm(message["text"], message["missing"])
                self.confirmed.set()
                self._scheduler.dispatch()
            case "idle":
                self._wait(self._runs_in_series)
            case "record":
                self._rehearsed += [(file, message["cuda"]) for file in message["files"]]
                if message["call"]:
                    self._recorded.put(message["call"])
            case "recorded":
                self._wait(lambda: not self._recorded.empty())
                return {"call": self._recorded.get()}
            case "rehearsed":
                self.rehearsal = message["completed"], self._rehearsed
            case "native_cpu":
                self._warn_of_native_cpu()
            case "wait":
                self.stopped.wait()
        return {}

    def _wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self.stopped.wait(POLL_SECONDS):
                raise _Closed

    def _warn_of_native_cpu(self) -> None:
        if not self._warned_of_native_cpu:
            self._warned_of_native_cpu = True
            self._warn(
                "the project's -march=native was left out, so that the wheel runs on any CPU. "
                "To ask for a level: --env CFLAGS=-march=x86-64-v3, and the same for CXXFLAGS."
            )

    def _runs_in_series(self) -> bool:
        if self._plain or self._trivial_in_a_row >= TRIVIAL_ROW:
            return False
        idle = self._elsewhere is not None or self._scheduler.has_idle_core()
        is_due = idle and time.monotonic() > self._first_miss + SERIAL_SECONDS
        return is_due and self.stats.seconds_to_come() > DRY_PASS_SECONDS

    def _start(self, message: Message) -> Message:
        name, cuda, key = message["file"], message["cuda"], message["key"]
        known = self._history.known(name)
        trivial = self._trivial_in_a_row >= TRIVIAL_ROW and not cuda
        if known and known.seconds > TRIVIAL_SECONDS:
            trivial = False
        is_new = key not in self.stats.files
        skip = message["ahead"] and (trivial or not is_new)
        # One that was begun ahead only waits for that work, so no core is to be kept for it.
        if is_new and not skip:
            cost = self._history.estimate(name, cuda, message["size"])
            file = File(name, cuda, cost.seconds * message["archs"], message["archs"])
            file.size = message["size"]
            self.stats.files.setdefault(key, file)
            self._on_its_way[key] = cost.seconds, time.monotonic()
        return {"skip": skip, "trivial": trivial, "on_cluster": self._elsewhere is not None}

    def _end(self, message: Message) -> None:
        file = self.stats.files[message["key"]]
        self._on_its_way.pop(message["key"], None)
        self._scheduler.dispatch()
        if not message["done"]:
            return
        if "headers" in message:
            self.stats.note_inputs(message["headers"], message["defines"])
        if message["ran"]:
            file.took = sum(seconds for _, seconds, _ in message["ran"])
            file.cost = _cost_of(file, message["ran"])
        if file.cost:
            self._history.learn(file.name, Cost(*file.cost))
        known = self._history.known(file.name)
        if known and known.seconds <= TRIVIAL_SECONDS:
            self._trivial_in_a_row += 1
        else:
            self._trivial_in_a_row = 0
        if not message["cacheable"]:
            file.outcome = "uncacheable"
        else:  # A file that was compiled ahead is a miss, though the real build then hits.
            file.outcome = "miss" if file.steps else "hit"

    def _run_step(self, request: Message, exchange: Exchange) -> Message:
        file = self.stats.files[request["key"]]
        file.steps.append(request["kind"])
        self._on_its_way.pop(request["key"], None)
        self._first_miss = min(self._first_miss, time.monotonic())
        if self._elsewhere and "step" in request:
            self._wait(self.confirmed.is_set)
            if result := self._elsewhere(request, file):
                return result
        return self._run_here(request, file, exchange)

    def _run_here(self, request: Message, file: File, exchange: Exchange) -> Message:
        """Each step ranks as its file does, so that the longest file's steps all come first."""
        seconds, peak = self._history.estimate(file.name, file.cuda, file.size)
        width = 1 if self._plain else request["threads"]
        budget = self._scheduler.memory
        while True:
            roomy = budget // self._scheduler.cores >= peak + SPARE_MEMORY and not self._plain
            ticket = Ticket(seconds * width, peak, width, lambda: self._may_start(seconds))
            with self._scheduler.queued(ticket):
                while not ticket.admitted.wait(POLL_SECONDS):
                    if self.stopped.is_set():
                        raise _Closed
                    self._scheduler.dispatch()
                file.started = file.started or time.monotonic()
                result = exchange({"threads": ticket.threads, "roomy": roomy})
                self._on_its_way[request["key"]] = seconds, time.monotonic()  # Its next step is.
            if not result["killed"]:
                return result
            try:
                peak, width = more_room(file.name, peak, result["peak"], budget), 1
            except BuildError as error:
                self.error = self.error or error
                return result

    def _may_start(self, seconds: float) -> bool:
        """A much longer file may be only moments away: preprocessed, or between two steps."""
        recently = time.monotonic() - YIELD_SECONDS
        return self.confirmed.is_set() and not any(
            since > recently and longer > seconds + YIELD_SECONDS
            for longer, since in list(self._on_its_way.values())
        )


def _cost_of(file: File, ran: list[tuple[str, float, int]]) -> Cost | None:
    """For one architecture. None if the cache held the steps that would tell."""
    kinds = [kind for kind, _, _ in ran]
    if file.cuda and "cicc" not in kinds and "nvcc" not in kinds:
        return None
    seconds = 0.0
    for kind, took, _ in ran:
        if kind in DEVICE_STEPS:
            seconds += took / kinds.count(kind)
        elif kind == "nvcc":
            seconds += took / file.archs
        else:
            seconds += took
    return Cost(seconds, max(peak for _, _, peak in ran))
