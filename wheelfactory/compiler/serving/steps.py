"""Run one step of a compile, in a sandbox that holds only the toolchain and the step's inputs.

A build asks for steps, and may ask for anything. That is safe because the cache's key is the whole
request, and because each step has a new sandbox in which the build can write nothing. So a build
can decide what is stored under a key only by asking for what every other build means by that key.
"""

import contextlib
import fcntl
import io
import logging
import os
import re
import stat
import subprocess
import threading
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.compiler import programs
from wheelfactory.compiler.inside import arguments, execution
from wheelfactory.environments.compilers.toolchain import Toolchain
from wheelfactory.environments.confinement.sandbox import ROOT, CannotConfine, Executor, Sandbox
from wheelfactory.spec.targets.target import host_machine

log = logging.getLogger(__name__)

FORMAT = 3  # Part of every key, so that raising it leaves all earlier entries unused.
WORK = "step"  # The subfolder that has a step's inputs, and gets its outputs.
FileName = Annotated[str, Field(pattern=r"^\.?[^/.\x00][^/\x00]*$")]


class Step(BaseModel, frozen=True):
    """All that a step depends on, apart from the toolchain. Paths are those under ROOT."""

    kind: Literal["host", "cudafe++", "cicc", "ptxas", "fatbinary"]
    command: list[str]
    env: dict[str, str]
    inputs: dict[FileName, str]  # The sha256 of each.
    outputs: list[FileName]
    cwd: str = ""  # The folder that debug information is to name.
    system_headers: str = ""  # A hash of those that it reads, since a machine's own can change.


class StepOutcome(NamedTuple):
    measured: dict[str, Any]  # As `execution.measure` returns it.
    entry: bytes | None = None  # A zip of the outputs. None if the step cannot be cached.


class Stopped(Exception):
    """The build no longer wants the step."""


@dataclass(frozen=True)
class StepRunner:
    executor: Executor
    cache: Cache
    tools: Toolchain
    programs: Path

    @classmethod
    def of(cls, build_sandbox: Sandbox, tools: Toolchain) -> "StepRunner":
        """Make a runner for the toolchain that a build's sandbox has."""
        cache = build_sandbox.cache
        executor = _quickest(build_sandbox.executor, tools, cache)
        with cache.scratch() as folder:
            sandbox = _with_toolchain(Sandbox(executor, cache, folder), tools)
            cc = tools.native_cc.replace(str(build_sandbox.root), str(sandbox.root))
            return cls(executor, cache, tools, programs.compiled(sandbox, cc, tools.identity))

    def key(self, step: Step) -> str:
        toolchain = self.tools.identity if step.kind == "host" else self.tools.cuda_identity
        return files.digest([FORMAT, toolchain, step.model_dump()])

    def run(
        self, step: Step, folder: Path, roomy: bool, stopped: threading.Event
    ) -> dict[str, Any]:
        """Run a step whose inputs are in `folder/WORK`."""
        sandbox = _with_toolchain(Sandbox(self.executor, self.cache, folder), self.tools)
        command = self._command(step, sandbox, roomy)
        argv: list[str | Path] = [
            sandbox.root / "programs/measure",
            sandbox.root / "wanted",
            *command,
        ]
        with contextlib.ExitStack() as running, _held(folder / "wanted"):
            process = running.enter_context(sandbox.started(argv, {}, subprocess.PIPE))
            printed, said = _output_of(process, stopped)
        output = said.decode(errors="replace")
        figures = re.fullmatch(rb"(\d+) (\d+\.\d+) (\d+)\n", printed)
        if not figures:  # The sandbox itself was killed, or did not start.
            log.debug("a step of %s gave no result: %s", step.kind, output)
            return execution.result(process.returncode or 1, output, "", 0, 0)
        return execution.result(int(figures[1]), output, "", float(figures[2]), int(figures[3]))

    def _command(self, step: Step, sandbox: Sandbox, roomy: bool) -> list[str]:
        def here(text: str) -> str:
            return text.replace(f"{ROOT}/toolchain", f"{sandbox.root}/toolchain")

        command = list(map(here, step.command))
        env = {name: here(value) for name, value in step.env.items()}
        if step.kind == "host" and not sandbox.can_mount:
            command.append(f"-ffile-prefix-map={sandbox.root}={ROOT}")
        programs = sandbox.mount("programs", self.programs)
        if step.cwd:
            env["LD_PRELOAD"] = f"{programs}/folder_name.so"
            env["WHEELFACTORY_FOLDER_NAME"] = step.cwd
        command, env = execution.tuned(step.kind, command, env, str(programs), roomy)
        # The variables are the build's choice, so they must not reach what starts the sandbox.
        pairs = [f"{name}={value}" for name, value in env.items()]
        return ["/usr/bin/env", f"--chdir={sandbox.writable(WORK)}", "--", *pairs, *command]


def _quickest(executor: Executor, tools: Toolchain, cache: Cache) -> Executor:
    """Choose an executor. conda-forge's compilers need no container, which starts slowly."""
    if executor.engine and tools.prefix and executor.machine == host_machine():
        with contextlib.suppress(CannotConfine):
            Executor().confinement(cache)
            return Executor()
    return executor


def _with_toolchain(sandbox: Sandbox, tools: Toolchain) -> Sandbox:
    if tools.prefix:
        sandbox.mount("toolchain", tools.prefix)
    for path in tools.shared:
        sandbox.share(path)
    return sandbox


@contextlib.contextmanager
def _held(path: Path) -> Iterator[None]:
    """Hold the lock whose release ends the step: see programs/measure.c."""
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _output_of(process: subprocess.Popen[bytes], stopped: threading.Event) -> tuple[bytes, bytes]:
    while not stopped.is_set():  # Ray could not interrupt a wait that has no end, either.
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.2)
    raise Stopped


def with_outputs(step: Step, folder: Path, measured: dict[str, Any]) -> StepOutcome:
    """The result of a step that has run in `folder`."""
    if measured["code"]:
        return StepOutcome(measured)
    try:
        return StepOutcome(measured, _pack(step, folder / WORK, measured["output"]))
    except OSError as error:
        log.debug("a step of %s is not cached: %s", step.kind, error)
        return StepOutcome(measured)


def _pack(step: Step, work: Path, messages: str) -> bytes | None:
    if step.kind == "host" and not _was_hermetic(step, work):
        return None
    entry = io.BytesIO()
    with zipfile.ZipFile(entry, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(execution.MESSAGES, messages)
        for name in step.outputs:
            archive.writestr(name, _read_output(work / name))
    return entry.getvalue()


def _read_output(path: Path) -> bytes:
    """Read a step's output, but no link, which could lead to any file of the user's."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise FileNotFoundError(path)
        return file.read()


def _was_hermetic(step: Step, work: Path) -> bool:
    """Whether the assembler read only its input. `.include` and `.incbin` read more."""
    listing = b"" if "-S" in step.command else _read_output(work / execution.ASSEMBLER_INPUTS)
    for path in arguments.dependencies(os.fsdecode(listing)):
        # It lists gcc's temporary file too, and the bare name in the `.file` line.
        if "/" in path and not re.search(r"/tmp/cc\w+\.s$", path):
            return False
    # Another file would be lost, such as the report of -fstack-usage.
    return set(os.listdir(work)) <= {*step.inputs, *step.outputs, execution.ASSEMBLER_INPUTS}
