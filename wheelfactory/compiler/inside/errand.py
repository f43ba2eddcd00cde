"""Runs one compile for a build that is on another machine."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import sys
import threading

from .gate import measure


def end_with_the_task(path: str) -> None:
    """The task holds a lock on the file for as long as it lives."""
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
        job = json.load(file)
    os.umask(0o022)
    os.makedirs(job["cwd"], exist_ok=True)
    os.chdir(job["cwd"])
    os.environ.update(job["env"])
    print(json.dumps(measure(job["command"])))
