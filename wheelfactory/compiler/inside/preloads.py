"""The small libraries that are loaded into nvcc's programs. Each one's C file says why."""

from __future__ import annotations

import fcntl
import os
import subprocess

from .channel import load_config

LINE_TABLES = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"}


def environment(command: list[str], huge_pages: bool) -> dict[str, str]:
    wanted = {"timeless": not LINE_TABLES.isdisjoint(command), "huge_pages": huge_pages}
    if libraries := [_compiled(name) for name in wanted if wanted[name]]:
        theirs = os.environ.get("LD_PRELOAD", "").split()
        return {**os.environ, "LD_PRELOAD": " ".join(libraries + theirs)}
    return dict(os.environ)


def _compiled(name: str) -> str:
    config = load_config()
    library = f"{config['root']}/{name}.so"
    with open(f"{library}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(library):
            source = os.path.join(os.path.dirname(__file__), f"{name}.c")
            command = [config["tools"]["cc"], "-shared", "-fPIC", source, "-o", library]
            subprocess.check_call(command)
    return library
