"""One source file on its way to an object: each step is looked up, or scheduled and run."""

from __future__ import annotations

import contextlib
import fcntl
import os
import tempfile
import threading
from typing import TYPE_CHECKING, Any, NamedTuple

from . import entries, execution
from .channel import Channel
from .execution import Step

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .channel import Config

# Preprocessing is short and needs little memory, so it does not wait for the scheduler.
PREPROCESSORS = threading.BoundedSemaphore(len(os.sched_getaffinity(0)))


class Call(NamedTuple):
    """A compiler call, as the project's build made it."""

    tool: str  # cc, c++ or nvcc.
    args: list[str]
    cwd: str
    env: dict[str, str]


class NotSplittable(Exception):
    """This command must run whole, as the project gave it, and its result must not be cached."""


class Failed(Exception):
    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result


class Job:
    """Threads may share one: the architectures of a file are compiled side by side."""

    def __init__(self, call: Call, key: str, folder: str, config: Config) -> None:
        self.call = call
        self.key = key  # The scheduler's name for the file.
        self.folder = folder
        self.config = config
        self.on_cluster = False
        self.cacheable = True
        self.messages: list[str] = []
        self.printed = ""  # To stdout, by a command that ran whole. A build may read it.
        self.depfiles: list[str] = []
        self.headers: list[str] | None = []  # All that it read. None if that is not known.
        self.ran: list[tuple[str, float, int]] = []  # Each step's kind, seconds and peak.

    def new_folder(self) -> str:
        return tempfile.mkdtemp(dir=self.folder)

    def preprocess(self, command: list[str], env: dict[str, str]) -> None:
        """Run a `gcc -E`, and keep its list of headers for the project's build tool."""
        depfile = f"{self.new_folder()}/headers.d"
        self.run_briefly([*command, "-MD", "-MF", depfile, "-MT", "text"], env)
        self.depfiles.append(depfile)

    def run_briefly(self, command: list[str], env: dict[str, str]) -> None:
        with PREPROCESSORS:
            result = execution.measure(command, self.call.cwd, env)
        if result["code"]:
            raise NotSplittable
        self.messages.append(result["output"])

    def run(self, step: Step, key: str = "", threads: int = 1) -> None:
        """Run a step when the scheduler has room. With its cache key, it may go to another node."""
        result = self._scheduled(step, key, threads)
        self.printed = result["printed"]
        if result["code"]:
            raise Failed(result)
        self.messages.append(result["output"])

    def run_cached(
        self,
        step: Step,
        facts: object,
        faster: Callable[[], Step | None] = lambda: None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        """The key is the step's command, its inputs' bytes, and `facts`, which name the toolchain.

        On a miss, `faster` may offer another way to the same outputs, and `check` may refuse them.
        """
        command = [word.replace(step.folder, ".") for word in step.command]
        contents = [_read(f"{step.folder}/{name}") for name in step.inputs]
        key = entries.key_of(self.config, [facts, command, step.inputs, step.outputs], *contents)
        del contents  # Hundreds of steps may wait at once.
        with self._only_one_build(key):
            messages = entries.fetch(key, step, self.config)
            if messages is None:
                shortcut = faster()
                result = self._scheduled(shortcut or step, "" if shortcut else key, 1)
                if result["code"]:
                    raise Failed(result)
                if not all(os.path.isfile(f"{step.folder}/{name}") for name in step.outputs):
                    raise NotSplittable
                check()
                messages = result["printed"] + result["output"]
                entries.store(key, step, messages, self.config)
        self.messages.append(messages)

    def _scheduled(self, step: Step, key: str, threads: int) -> dict[str, Any]:
        request = {"key": self.key, "kind": step.kind, "threads": threads}
        if key and self.on_cluster:
            request.update(step=step._asdict(), step_key=key)
        with Channel(self.config) as channel:
            reply = channel.ask("room", **request)
            # The reply is a grant, again after each kill, and at last the result.
            while "code" not in reply:
                reply = channel.ask("ran", **execution.run(step, self.config, **reply))
        if not reply["code"]:
            self.ran.append((step.kind, reply["seconds"], reply["peak"]))
        return reply

    @contextlib.contextmanager
    def _only_one_build(self, key: str) -> Iterator[None]:
        """While another build runs this very step, wait for it, and then find it in the cache."""
        path = f"{self.config['root']}/locks/step-{key[:32]}"
        with open(path, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                # At worst, a third build that comes just now does the work again.
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
