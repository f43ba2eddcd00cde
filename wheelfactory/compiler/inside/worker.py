"""Runs one step of a build on another node of a cluster, in a copy of the build's sandbox."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import sys
import threading

from . import execution
from .channel import load_config


def end_with_the_task(path: str) -> None:
    """The Ray task holds a lock on the file for as long as it lives."""
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_SH)
    if os.getpgid(0) == os.getpid() != 1:  # The end of process 1 ends all the others.
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def entry() -> None:
    path = sys.argv[1]
    with contextlib.suppress(OSError):
        os.setpgid(0, 0)
    threading.Thread(target=end_with_the_task, args=[path], daemon=True).start()
    with open(path) as file:
        step = execution.Step(**json.load(file))
    os.umask(0o022)
    os.makedirs(step.cwd, exist_ok=True)
    print(json.dumps(execution.run(step, load_config())))
