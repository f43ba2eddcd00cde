"""A publisher that is killed, or finds the disk full, at a chosen step. It runs in a child."""

import errno
import itertools
import os
import signal
import sys
import threading

from tests.support.publishing import index_at, publish
from wheelfactory import network
from wheelfactory.errors import WheelfactoryError

PRELOAD = [
    __name__,
    "wheelfactory.indexes.registry.web",
    "pypi_simple",
    "filelock",
    "httpcore",
    "pytest",
]
"""Imported once, by the process that the children are forked from."""
WATCHED = ("stores.py", "bucket.py", "client.py", "upload_form.py")


def publish_until(wheels, url, table, cache, env, harm, step):
    """Exit 0 if all went well and 1 after a clean error. A crash exits 3."""
    os.environ.update(env)
    network.FIRST_PAUSE = 0.001
    steps = itertools.count()

    def kill(frame, event, argument):
        is_step = event == "return" and frame.f_code.co_filename.endswith(WATCHED)
        if is_step and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    def fill_disk(event, arguments):
        writes = event == "os.rename" or (event == "open" and "w" in str(arguments[1]))
        if writes and next(steps) == step:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if harm == "kill":
        threading.setprofile(kill)
    elif harm == "full disk":
        sys.addaudithook(fill_disk)
    code = 3
    try:
        code = any(each.error for each in publish(wheels, index_at(url, **table), cache))
    except (WheelfactoryError, OSError):
        code = 1
    finally:
        if code == 3:
            sys.excepthook(*sys.exc_info())
        os._exit(code)
