"""Run one step of a compile, and measure it. This happens in the build, or on another node."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from typing import TYPE_CHECKING, Any, NamedTuple

from . import preloads

if TYPE_CHECKING:
    from .channel import Config

# gcc then collects its garbage less often, which saves about a tenth of its time.
LARGE_HEAP = "--param=ggc-min-heapsize=1048576"
RECORD_THE_FLAGS = ("-g", "-frecord-gcc-switches", "-flto")  # In the object.
KILLED = re.compile(r"(?m)^Killed|Killed signal|due to signal 9|out of memory|std::bad_alloc")
LINE_TABLES = {"-lineinfo", "--generate-line-info", "-G", "--device-debug", "-g"}
# When memory runs out, the kernel should take a compiler: that, we can retry.
DIE_FIRST = ["/bin/sh", "-c", '{ echo 1000 >/proc/self/oom_score_adj; } 2>&-; exec "$@"', "sh"]


class Step(NamedTuple):
    """One program to run.

    A step with a `folder` reads nothing but the toolchain and its `inputs` there, and writes
    nothing but its `outputs` there. That is why it can be cached, and sent to another machine.
    """

    kind: str  # host, nvcc, cudafe++, cicc or ptxas.
    command: list[str]
    cwd: str
    env: dict[str, str]
    folder: str = ""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()


def run(step: Step, config: Config, threads: int = 1, roomy: bool = False) -> dict[str, Any]:
    """`roomy` means that memory may be spent on speed. Nothing that we add changes the output."""
    command = list(step.command)
    libraries = []
    if step.kind in ("nvcc", "ptxas") and not LINE_TABLES.isdisjoint(command):
        libraries.append("timeless")
    if roomy and step.kind == "host":
        if not any(word.startswith(RECORD_THE_FLAGS) for word in command):
            command.append(LARGE_HEAP)
    elif roomy:
        libraries.append("huge_pages")
    if step.kind == "nvcc" and threads > 1:
        command += ["--threads", str(threads)]
    return measure(command, step.cwd, preloads.environment(step.env, libraries, config))


def measure(command: list[str], cwd: str, env: dict[str, str]) -> dict[str, Any]:
    """In the result, `output` is what the command wrote to stderr, and `printed` to stdout."""
    with tempfile.TemporaryFile() as stdout:  # A second pipe would need a second reader.
        process = subprocess.Popen(
            [*DIE_FIRST, *command],
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
        )
        assert process.stderr
        with process.stderr:
            output = process.stderr.read().decode(errors="replace")
        # Popen.wait would not tell what the process used.
        _, status, usage = os.wait4(process.pid, 0)
        stdout.seek(0)
        printed = stdout.read().decode(errors="replace")
    code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    process.returncode = code
    return {
        "code": code,
        "output": output,
        "printed": printed,
        "killed": code == 137 or bool(code and KILLED.search(output)),
        "seconds": usage.ru_utime + usage.ru_stime,  # Not the clock's: the machine may be busy.
        "peak": usage.ru_maxrss * 1024,
    }
