"""Runs a compile that missed the cache, once the scheduler has room for it."""

from __future__ import annotations

import fcntl
import json
import os
import re
import subprocess
import sys
import time

from . import arguments, preloads
from .channel import Channel, load_config
from .launcher import AHEAD, JOB, digest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .channel import Config

# gcc then collects its garbage less often, which saves about a tenth of its time.
LARGE_HEAP = "--param=ggc-min-heapsize=1048576"
KILLED = re.compile(r"(?m)^Killed|Killed signal|due to signal 9|out of memory|std::bad_alloc")


def main(command: list[str]) -> int:
    config = load_config()
    if not os.environ.get(JOB) or "-E" in command:
        return subprocess.call(command)
    job, started = json.loads(os.environ[JOB]), time.time()
    first = command[command.index("-include") + 1] if "-include" in command else None
    run = with_precompiled_header if first in config["precompile"] else admitted
    code = run(command, job, config)
    # The real build may rewrite a header meanwhile. ccache would file the object under the new one.
    return code or int(bool(os.environ.get(AHEAD)) and _inputs_changed(command, started, config))


def _inputs_changed(command: list[str], since: float, config: Config) -> bool:
    read = [path for each in arguments.take(command, "-MF")[0] for path in _dependencies(each)]
    own = (path for path in map(os.path.abspath, read) if path.startswith(config["source"] + "/"))
    return any(not os.path.exists(path) or os.stat(path).st_ctime >= since for path in own)


def _dependencies(depfile: str) -> list[str]:
    with open(depfile) as file:
        return arguments.dependencies(file.read())


def admitted(command: list[str], job: dict[str, Any], config: Config) -> int:
    channel = Channel(config)
    archs = len(set(re.findall(r"arch=compute_\w+", " ".join(command)))) or 1
    size = sum(map(os.path.getsize, filter(os.path.isfile, arguments.sources(command))))
    call = {"command": command, "cwd": os.getcwd(), "env": dict(os.environ)}
    grant = channel.ask("room", **job, **call, archs=archs, size=size)
    while "code" not in grant:  # With a code, it has run elsewhere or cannot run.
        tuned = [*command, *_speed_flags(job["cuda"], **grant)]
        grant = channel.ask("ran", **measure(tuned, huge_pages=job["cuda"] and grant["roomy"]))
    channel.close()
    sys.stderr.write(grant["output"])
    return int(grant["code"])


def _speed_flags(cuda: bool, threads: int, roomy: bool) -> list[str]:
    """None changes the object. With memory to spare, nvcc's host pass runs beside the others."""
    if not cuda:
        return [LARGE_HEAP] * roomy
    return ["--threads", str(threads + roomy), *[f"-Xcompiler={LARGE_HEAP}"] * roomy]


def measure(command: list[str], huge_pages: bool = False) -> dict[str, Any]:
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=_die_first,
        env=preloads.environment(command, huge_pages),
    )
    assert process.stdout
    output = process.stdout.read().decode(errors="replace")
    _, status, usage = os.wait4(process.pid, 0)
    code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return {
        "code": code,
        "output": output,
        "killed": code == 137 or bool(code and KILLED.search(output)),
        "seconds": usage.ru_utime + usage.ru_stime,  # Not the clock's: the machine may be busy.
        "peak": usage.ru_maxrss * 1024,
    }


def _die_first() -> None:
    """When memory runs out, the kernel should take a compiler: that, we can retry."""
    try:
        with open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")
    except OSError:
        pass


def with_precompiled_header(command: list[str], job: dict[str, Any], config: Config) -> int:
    """ccache sees only the plain header. So a hit needs no precompiled one, and hashes none."""
    at = command.index("-include") + 1
    header, [depfile] = command[at], arguments.take(command, "-MF")[0]
    _, flags = arguments.take(command[: at - 1] + command[at + 1 :], "-o", "-MF")
    flags = [word for word in flags if word not in arguments.sources(flags)]
    folder = f"{config['root']}/precompiled/{digest([header, flags, os.getcwd()], config)}"
    shared = f"{folder}/shared.h"
    os.makedirs(folder, exist_ok=True)
    with open(f"{folder}/lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(shared):
            with open(shared, "w") as file:
                file.write(f'#include "{header}"\n')
            outputs = ["-MF", f"{shared}.d", "-o", f"{folder}/partial"]
            first = {**job, "file": os.path.basename(header), "urgent": True}
            if admitted([*flags, "-xc++-header", shared, *outputs], first, config) == 0:
                os.rename(f"{folder}/partial", f"{shared}.gch")
    if not os.path.exists(f"{shared}.gch"):
        return admitted(command, job, config)
    code = admitted([*command[:at], shared, *command[at + 1 :]], job, config)
    if code == 0:
        _merge_dependencies(depfile, f"{shared}.d", folder)
    return code


def _merge_dependencies(depfile: str, of_header: str, folder: str) -> None:
    """The cache must know every header inside the precompiled one."""
    paths = _dependencies(depfile) + _dependencies(of_header)
    with open(depfile) as file:
        target = file.read().partition(":")[0]
    with open(depfile, "w") as file:
        file.write(arguments.depfile(target, [p for p in paths if not p.startswith(folder)]))


def entry() -> None:
    sys.exit(main(sys.argv[1:]))
