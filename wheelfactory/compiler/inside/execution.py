"""Run a compiler and measure it. The wheelfactory process uses this for steps, too."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from typing import Any

MESSAGES = "messages"  # The member of a cache entry that holds the step's warnings.
ASSEMBLER_INPUTS = "assembler.d"  # Where a host step lists the files that the assembler read.
# gcc then collects its garbage less often, which saves about a tenth of its time.
LARGE_HEAP = "--param=ggc-min-heapsize=1048576"
RECORD_THE_FLAGS = ("-g", "-frecord-gcc-switches", "-flto")  # In the object.
KILLED = re.compile(r"(?m)^Killed|Killed signal|due to signal 9|out of memory|std::bad_alloc")
LINE_TABLES = {"-lineinfo", "--generate-line-info", "-G", "--device-debug", "-g"}
# When memory runs out, the kernel should take a compiler: that, we can retry.
DIE_FIRST = ["/bin/sh", "-c", '{ echo 1000 >/proc/self/oom_score_adj; } 2>&-; exec "$@"', "sh"]


def tuned(
    kind: str,
    command: list[str],
    env: dict[str, str],
    programs: str,
    roomy: bool,
    threads: int = 1,
) -> tuple[list[str], dict[str, str]]:
    """The command and variables to run. `roomy` means that memory may be spent on speed.

    What depends on `roomy` and `threads` changes only how the compiler allocates and schedules.
    """
    command = list(command)
    libraries = []
    if kind in ("nvcc", "ptxas") and not LINE_TABLES.isdisjoint(command):
        libraries.append(f"{programs}/timeless.so")
    if roomy and kind == "host":
        if not any(word.startswith(RECORD_THE_FLAGS) for word in command):
            command.append(LARGE_HEAP)
    elif roomy:
        libraries.append(f"{programs}/huge_pages.so")
    if kind == "nvcc" and threads > 1:
        command += ["--threads", str(threads)]
    if libraries:
        env = {**env, "LD_PRELOAD": " ".join(libraries + env.get("LD_PRELOAD", "").split())}
    return command, env


def measure(command: list[str], cwd: str, env: dict[str, str]) -> dict[str, Any]:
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
    seconds = usage.ru_utime + usage.ru_stime  # Not the clock's: the machine may be busy.
    return result(code, output, printed, seconds, usage.ru_maxrss * 1024)


def result(code: int, output: str, printed: str, seconds: float, peak: int) -> dict[str, Any]:
    """Describe a finished command. `output` is its stderr, and `printed` its stdout."""
    return {
        "code": code,
        "output": output,
        "printed": printed,
        "killed": code == 137 or bool(code and KILLED.search(output)),
        "seconds": seconds,
        "peak": peak,
    }
