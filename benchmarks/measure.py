"""Time one command, and keep the samples of a run so that it can be resumed."""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_mb: float
    exit_code: int
    counts: dict[str, int] = field(default_factory=dict)


def timed(argv: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> Sample:
    """Run a command with its output in `log`. The peak is that of its largest process."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("w") as output:
        start = time.monotonic()
        process = subprocess.Popen(
            [str(part) for part in argv],
            stdout=output,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(env or {})},
        )
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Sample(time.monotonic() - start, usage.ru_maxrss / 1024, process.returncode)


@contextlib.contextmanager
def memory_cap(limit: int) -> Iterator[None]:
    """Put this process, and so what it starts, in a cgroup with that many bytes. Needs root."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    root = Path("/sys/fs/cgroup")
    if "memory" in groups:
        home = root / "memory" / groups["memory"].lstrip("/")
        capped, file = home / "wheelfactory-benchmark", "memory.limit_in_bytes"
    else:
        home = root / groups[""].lstrip("/")
        capped, file = root / "wheelfactory-benchmark", "memory.max"
    capped.mkdir(exist_ok=True)
    (capped / file).write_text(str(limit))
    (capped / "cgroup.procs").write_text(str(os.getpid()))
    try:
        yield
    finally:
        (home / "cgroup.procs").write_text(str(os.getpid()))
        with contextlib.suppress(OSError):
            capped.rmdir()


class Run:
    """A folder of samples. A full run takes hours, so a sample that exists is not taken again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()

    def sample(self, name: str, take: Callable[[Path], Sample], may_fail: bool = False) -> Sample:
        stored = self.folder / "samples" / f"{name}.json"
        if stored.exists():
            return Sample(**json.loads(stored.read_text()))
        log = self.folder / "logs" / f"{name}.log"
        sample = take(log)
        if sample.exit_code and not may_fail:
            raise SystemExit(f"{name} failed; see {log}")
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_text(json.dumps(asdict(sample)))
        print(f"{name}: {sample.seconds:.1f} s", flush=True)
        return sample


@dataclass(frozen=True)
class Row:
    """One line of the table. A benchmark is a function from a `Run` to a list of these."""

    work: str
    peer: str
    peer_seconds: float | None
    our_seconds: float
    target: str
    met: bool
    note: str = ""
