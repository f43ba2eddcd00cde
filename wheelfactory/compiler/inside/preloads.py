"""Our small C programs, compiled on first use by the build's own compiler. Each says why."""

from __future__ import annotations

import fcntl
import os
import subprocess
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .channel import Config


def environment(env: dict[str, str], names: Sequence[str], config: Config) -> dict[str, str]:
    """`env`, with these libraries preloaded."""
    if not names or not config["native_cc"]:
        return env
    libraries = [compiled(name, f"{name}.so", config, "-shared", "-fPIC") for name in names]
    return {**env, "LD_PRELOAD": " ".join(libraries + env.get("LD_PRELOAD", "").split())}


def compiled(name: str, output: str, config: Config, *flags: str) -> str:
    path = f"{config['root']}/{output}"
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not os.path.exists(path):
            source = os.path.join(os.path.dirname(__file__), f"{name}.c")
            command = [config["native_cc"], *flags, source, "-o", f"{path}.partial"]
            subprocess.run(command, check=True, env={"PATH": os.environ["PATH"]})
            os.rename(f"{path}.partial", path)
    return path
