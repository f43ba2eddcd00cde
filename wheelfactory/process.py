"""The one way to run another program: an argument list, never a shell string."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelfactory.errors import CommandError
from wheelfactory.urls import redact

__all__ = ["Argv", "redact", "run"]

Argv = Sequence[str | os.PathLike[str]]


def run(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    check: bool = True,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run to the end and capture the output. `env` replaces the environment."""
    name = Path(argv[0]).name
    try:
        done = subprocess.run(
            [os.fspath(part) for part in argv],
            cwd=cwd,
            env=env,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
        )
    except FileNotFoundError:
        raise CommandError(f"{name} is not installed", f"Install {name}, on PATH.") from None
    except subprocess.TimeoutExpired:
        raise CommandError(f"{name} did not finish within {timeout:g} s") from None
    if check and done.returncode:
        said = "\n".join((done.stderr or done.stdout).strip().splitlines()[-20:])
        raise CommandError(redact(f"{name} failed with exit code {done.returncode}:\n{said}"))
    return done
