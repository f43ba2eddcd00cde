"""Time one command, and keep the samples of a run so that it can be resumed."""

import contextlib
import ctypes
import json
import os
import resource
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
ROUNDS = 3
LONG_RUN = 300  # Seconds. A run that is longer is taken once.


@dataclass(frozen=True)
class Sample:
    seconds: float
    peak_mb: float
    exit_code: int
    counts: dict[str, int] = field(default_factory=dict)
    cpu_seconds: float = 0
    runs: int = 1  # How many this is the median of.


def timed(argv: Sequence[object], log: Path, env: Mapping[str, str] | None = None) -> Sample:
    """Run a command with its output in `log`. The peak is that of its largest process."""
    log.parent.mkdir(parents=True, exist_ok=True)
    # A sandbox's first process outlives its parent. We must inherit it to learn its CPU time.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    cpu_before = _cpu_of_children()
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
    seconds, cpu = time.monotonic() - start, _cpu_of_children() - cpu_before
    return Sample(seconds, usage.ru_maxrss / 1024, process.returncode, cpu_seconds=cpu)


def _cpu_of_children() -> float:
    """Of all that have ended, with the orphans of a sandbox, which has a session of its own."""
    for children in Path("/proc/self/task").glob("*/children"):
        for pid in map(int, children.read_text().split()):
            with contextlib.suppress(OSError):
                if os.getsid(pid) != os.getsid(0):
                    os.waitpid(pid, os.WNOHANG)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def median(samples: Sequence[Sample]) -> Sample:
    seconds = statistics.median(each.seconds for each in samples)
    cpu_seconds = statistics.median(each.cpu_seconds for each in samples)
    return replace(samples[-1], seconds=seconds, cpu_seconds=cpu_seconds, runs=len(samples))


def runs_note(ours: Sample, theirs: Sample | None = None) -> str:
    """Say how many runs a row's times come from."""
    if theirs and theirs.runs != ours.runs:
        return f"runs: {ours.runs} of ours and {theirs.runs} of the peer's, by their medians"
    if ours.runs == 1:
        return "one run"
    return f"median of {ours.runs} {'alternating runs' if theirs else 'runs'}"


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

    def __init__(self, folder: Path, rounds: int = ROUNDS, without: Sequence[str] = ()) -> None:
        self.folder = folder.resolve()
        self.rounds = rounds
        self.without = without  # The peers that are to be left out of a cold build.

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
        print(f"{name}: {sample.seconds:.1f} s, {sample.cpu_seconds:.1f} s of CPU", flush=True)
        return sample

    def alternating(
        self, takes: Mapping[str, Callable[[Path], Sample]], rivals: Sequence[str] = ()
    ) -> dict[str, Sample]:
        """The median of each. They take turns, so that a drift in speed hits all alike.

        Of the `rivals`, only the fastest in the first round goes on to the others.
        """
        samples: dict[str, list[Sample]] = {name: [] for name in takes}
        going_on = list(takes)
        for number in range(self.rounds):
            for name in going_on:
                samples[name].append(self.sample(f"{name}-{number}", takes[name]))
            first = {name: each[0].seconds for name, each in samples.items()}
            beaten = sorted(rivals, key=first.__getitem__)[1:]
            going_on = [name for name in takes if first[name] <= LONG_RUN and name not in beaten]
        return {name: median(each) for name, each in samples.items()}


@dataclass(frozen=True)
class Row:
    """One line of the table. A benchmark is a function from a `Run` to a list of these."""

    work: str
    peer: str
    peer_seconds: float | None
    our_seconds: float | None  # None for a check whose time says nothing.
    target: str
    met: bool
    note: str = ""
