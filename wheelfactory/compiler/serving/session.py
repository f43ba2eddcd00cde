"""The wheelfactory process's end of one build: it answers the messages that `inside` sends.

start, end    a file's compile begins; it is over
step          one of its steps is wanted, from the cache or else from a sandbox of its own
recall        the records of its earlier compiles are wanted, so that it need not be preprocessed
record        here is one more
room          a command that must run whole, in the build, asks for a core and memory
pruning       its next steps have pruned texts; or those failed, and the whole text follows
failed        its preprocessing or its pruning failed
metadata      what the project says of its wheel. Nothing compiles until that is confirmed
idle          answered when a core stands idle, which starts the work ahead
rehearsed     the dry pass is over
notice        the build did something that the user should know of
wait          answered when the build is to stop

Any of them may come from the package's own code, so none is trusted beyond builds of that code.
"""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from wheelfactory import files
from wheelfactory.compiler.serving.history import CompileHistory, Cost
from wheelfactory.compiler.serving.notices import NOTICES
from wheelfactory.compiler.serving.records import Records
from wheelfactory.compiler.serving.scheduler import Scheduler, Ticket, more_room
from wheelfactory.compiler.serving.sockets import Closed, Connection, Message, serving
from wheelfactory.compiler.serving.stats import CompileStats, SourceFile
from wheelfactory.compiler.serving.steps import (
    WORK,
    Step,
    StepOutcome,
    StepRunner,
    Stopped,
    with_outputs,
)
from wheelfactory.compiler.serving.store import Entries, only_one_build
from wheelfactory.errors import BuildError, WheelfactoryError

log = logging.getLogger(__name__)

Elsewhere = Callable[[Step, Path, str, SourceFile], StepOutcome | None]
"""Runs a step on another machine, or declines. It gets the inputs' folder and the file's key."""

POLL_SECONDS = 0.2
SERIAL_SECONDS = 1.0  # After this long with an idle core, the build is taken to run in series.
DRY_PASS_SECONDS = 1.0  # About what it costs. With less work left to find, it is not worth it.
YIELD_SECONDS = 3.0  # How long a step leaves a free core to a longer file that is on its way.
LEAVE_SECONDS = 1.0  # How long a stopped build waits for a step to end.
SPARE_MEMORY = 2 * 2**30
# Looking a file up and storing it costs about as much as compiling a tiny one. So after a row of
# tiny files, the next are compiled at once, until one turns out to be longer.
TRIVIAL_SECONDS = 0.1
TRIVIAL_ROW = 12
DEVICE_STEPS = ("cicc", "ptxas")


@dataclass(frozen=True)
class StepContext:
    """Where a build's steps run, and where their outputs are kept."""

    runner: StepRunner
    entries: Entries
    records: Records
    folder: Path  # For their inputs. The build cannot write there.
    elsewhere: Elsewhere | None = None


class Session:
    def __init__(
        self,
        scheduler: Scheduler,
        history: CompileHistory,
        confirm: Callable[[str, list[str]], None],
        steps: StepContext | None = None,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        """`confirm` gets the wheel's METADATA and unmet requirements, and may raise to stop.

        Without `steps`, the build is a plain one.
        """
        self.stats = CompileStats(plain=not steps)
        self.error: WheelfactoryError | None = None
        self.stopped = threading.Event()
        self.confirmed = threading.Event()
        # Once the dry pass is over: whether it ran to its end, and each file with "is it nvcc's?".
        self.rehearsal: tuple[bool, list[tuple[str, bool]]] | None = None
        self.failures: list[str] = []  # What compilers said of the project's files that failed.
        self._scheduler = scheduler
        self._history = history
        self._confirm = confirm
        self._steps = steps
        self._warn = warn
        self._on_its_way: dict[str, tuple[float, float]] = {}  # A file's seconds, and since when.
        self._first_miss = math.inf
        self._trivial_in_a_row = 0
        self._noticed: set[str] = set()
        self._at_work: set[threading.Thread] = set()  # Those that have a folder of a step.
        self._ahead: dict[str, threading.Thread] = {}  # For a file, the one that works ahead on it.

    @contextlib.contextmanager
    def listening(self, sockets: Sequence[Path]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for socket in sockets:
                stack.enter_context(serving(socket, self._converse))
            try:
                yield
            finally:
                self.stopped.set()
                for thread in list(self._at_work):  # So that no step outlives its folder.
                    thread.join(LEAVE_SECONDS)
                self._history.save()

    def stop(self, error: WheelfactoryError) -> None:
        self.error = self.error or error
        self.stopped.set()

    def _converse(self, connection: Connection) -> None:
        """Answer a wrapper's messages. It waits for each reply, so any error stops the build."""
        message = connection.receive()
        try:
            while True:
                if message["topic"] == "step":
                    connection.send(*self._step(message, connection))
                elif message["topic"] == "recall":
                    records = self._steps.records.get(message["key"]) if self._steps else b""
                    connection.send({}, records)
                else:
                    connection.send(self._answer(message, connection))
                message = connection.receive()
        except (Closed, Stopped):
            return
        except WheelfactoryError as error:
            self.stop(error)
        except Exception as error:
            log.debug("while answering %s", message.get("topic"), exc_info=True)
            self.stop(
                BuildError(f"{type(error).__name__}: {error}", "Run it with -v to see where.")
            )

    def _answer(self, message: Message, connection: Connection) -> Message:
        match message["topic"]:
            case "start":
                return self._start(message)
            case "room":
                return self._run_whole(message, connection)
            case "record" if self._steps:
                self._steps.records.add(message["key"], connection.content_of(message))
            case "end":
                self._end(message)
            case "pruning":
                self.stats.files[message["key"]].pruning = message["state"]
                self._first_miss = -math.inf  # Such a file is long enough to work ahead of at once.
            case "failed":
                self._note_failure(self.stats.files[message["key"]], message["output"])
            case "metadata":
                self._confirm(message["text"], message["missing"])
                self.confirmed.set()
                self._scheduler.dispatch()
            case "idle":
                self._wait(self._runs_in_series)
            case "rehearsed":
                self.rehearsal = message["completed"], message["files"]
            case "notice":
                self._notice(message["name"])
            case "wait":
                self.stopped.wait()
        return {}

    def _wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            if self.stopped.wait(POLL_SECONDS):
                raise Closed

    def _notice(self, name: str) -> None:
        if name not in self._noticed:
            self._noticed.add(name)
            self._warn(NOTICES[name])

    def _runs_in_series(self) -> bool:
        if not self._steps or self._trivial_in_a_row >= TRIVIAL_ROW:
            return False
        idle = self._steps.elsewhere is not None or self._scheduler.has_idle_core()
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
        cost = self._history.estimate(name, cuda, message["size"])
        # One that was begun ahead only waits for that work, so no core is to be kept for it.
        if is_new and not skip:
            file = SourceFile(name, cuda, cost.seconds * message["archs"], message["archs"])
            file.size = message["size"]
            self.stats.files.setdefault(key, file)
            self._on_its_way[key] = cost.seconds, time.monotonic()
        if not message["ahead"]:
            self.stats.files[key].cpu_flags = message["cpu_flags"]
            self._wait_for_work_ahead(key)
        elif not skip:
            self._ahead[key] = threading.current_thread()
        return {"skip": skip, "trivial": trivial, "seconds": cost.seconds}

    def _wait_for_work_ahead(self, file_key: str) -> None:
        """Let the trial finish a file, whose record then spares the build its preprocessing."""
        thread = self._ahead.pop(file_key, None)
        while thread and thread.is_alive():  # It ends with the trial's connection.
            if self.stopped.is_set():
                raise Closed
            thread.join(POLL_SECONDS)

    def _end(self, message: Message) -> None:
        file = self.stats.files[message["key"]]
        self._on_its_way.pop(message["key"], None)
        self._scheduler.dispatch()
        if not message["done"]:
            return
        if "headers" in message:
            self.stats.note_inputs(message["headers"], message["defines"])
        ran, file.ran = file.ran, []
        if ran:
            file.took = sum(seconds for _, seconds, _ in ran)
            file.cost = _cost_of(file, ran)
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

    def _step(self, request: Message, connection: Connection) -> tuple[Message, bytes | None]:
        """The reply and the step's outputs. Success without outputs means "run it whole"."""
        try:
            step = Step.model_validate(request["step"])
        except ValidationError:
            return {"code": 0}, None
        if not (steps := self._steps):
            return {"code": 0}, None
        key = steps.runner.key(step)
        if entry := steps.entries.get(key):
            return {"code": 0}, entry
        if request.get("cached_only"):
            return {"code": 0}, None

        with self._folder_for_a_step(steps) as folder:
            connection.send({"wants_inputs": True})
            hashes = {name: connection.receive_file(folder / WORK / name) for name in step.inputs}
            if hashes != step.inputs:
                return {"code": 0}, None
            # Before the lock, or a build that is never confirmed would hold up the others.
            while not self.confirmed.wait(POLL_SECONDS):
                if self.stopped.is_set():
                    raise Closed
            with only_one_build(steps.runner.cache, key):
                if entry := steps.entries.get(key):
                    return {"code": 0}, entry
                result = self._make(step, folder, request["key"], steps)
                if result.entry:
                    steps.entries.put(key, result.entry)
        return result

    @contextlib.contextmanager
    def _folder_for_a_step(self, steps: StepContext) -> Iterator[Path]:
        folder = steps.folder / os.urandom(6).hex()
        self._at_work.add(threading.current_thread())
        try:
            if self.stopped.is_set():
                raise Closed
            (folder / WORK).mkdir(parents=True)
            yield folder
        finally:
            files.remove(folder)
            self._at_work.discard(threading.current_thread())

    def _make(self, step: Step, folder: Path, file_key: str, steps: StepContext) -> StepOutcome:
        """Run a step that the cache lacks: on another node if there is one, and else here."""
        if self.stopped.is_set():  # It may have waited long for another build.
            raise Closed
        file = self._note_miss(file_key, step.kind)
        if steps.elsewhere and (result := steps.elsewhere(step, folder / WORK, file_key, file)):
            file.ran.append((step.kind, result.measured["seconds"], result.measured["peak"]))
            return result

        def attempt(threads: int, roomy: bool) -> Message:
            return steps.runner.run(step, folder, roomy, self.stopped)

        return with_outputs(step, folder, self._scheduled(file_key, step.kind, 1, attempt))

    def _run_whole(self, request: Message, connection: Connection) -> Message:
        def attempt(threads: int, roomy: bool) -> Message:
            connection.send({"threads": threads, "roomy": roomy})
            return connection.receive()

        self._note_miss(request["key"], request["kind"])
        width = request["threads"] if self._steps else 1
        return self._scheduled(request["key"], request["kind"], width, attempt)

    def _note_failure(self, file: SourceFile, output: str) -> None:
        if file.pruning == "pruned":  # The whole text will show whether the fault is the file's.
            log.debug("%s needs its whole text:\n%s", file.name, output[:2000])
        elif not file.name.startswith(".."):  # Else it is a probe, which may be meant to fail.
            self.failures.append(output)

    def _note_miss(self, file_key: str, kind: str) -> SourceFile:
        file = self.stats.files[file_key]
        file.steps.append(kind)
        self._on_its_way.pop(file_key, None)
        self._first_miss = min(self._first_miss, time.monotonic())
        return file

    def _scheduled(
        self, file_key: str, kind: str, width: int, attempt: Callable[[int, bool], Message]
    ) -> Message:
        """Make `attempt` when there is room, and again with more room if it is killed.

        Each step ranks as its file does, so that the longest file's steps all come first.
        """
        file = self.stats.files[file_key]
        seconds, peak = self._history.estimate(file.name, file.cuda, file.size)
        budget = self._scheduler.memory
        while True:
            roomy = budget // self._scheduler.cores >= peak + SPARE_MEMORY and bool(self._steps)
            ticket = Ticket(seconds * width, peak, width, lambda: self._may_start(seconds))
            with self._scheduler.queued(ticket):
                while not ticket.admitted.wait(POLL_SECONDS):
                    if self.stopped.is_set():
                        raise Closed
                    self._scheduler.dispatch()
                file.started = file.started or time.monotonic()
                result = attempt(ticket.threads, roomy)
                self._on_its_way[file_key] = seconds, time.monotonic()  # Its next step is.
            if not result["code"]:
                file.ran.append((kind, result["seconds"], result["peak"]))
            else:
                self._note_failure(file, result["output"])
            if not result["killed"]:
                return result
            try:
                peak, width = more_room(file.name, peak, result["peak"], budget), 1
            except BuildError as error:
                self.error = self.error or error
                return result

    def _may_start(self, seconds: float) -> bool:
        """Whether a step may start, or should wait for a much longer one that is nearly ready."""
        recently = time.monotonic() - YIELD_SECONDS
        return self.confirmed.is_set() and not any(
            since > recently and longer > seconds + YIELD_SECONDS
            for longer, since in list(self._on_its_way.values())
        )


def _cost_of(file: SourceFile, ran: list[tuple[str, float, int]]) -> Cost | None:
    """Return a file's cost for one architecture. None if cached steps hide it."""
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
