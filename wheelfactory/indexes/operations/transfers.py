"""Send several wheels at once. One that fails stops no other, and Ctrl-C stops all."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from wheelfactory.errors import WheelfactoryError
from wheelfactory.indexes.base import Advance
from wheelfactory.indexes.index_file import IndexFile

AT_ONCE = 4
Status = Literal[
    "published", "copied", "already there", "would publish", "would copy", "left out", "failed"
]
Progress = Callable[[IndexFile, int], object]
"""Told a wheel and how many of its bytes have been sent. Called from several threads."""


@dataclass(frozen=True)
class Result:
    """What became of one wheel. `path` is None for one that came from another index."""

    path: Path | None
    file: IndexFile
    status: Status
    error: str = ""

    def to_json(self) -> dict[str, Any]:
        return {
            "filename": self.file.filename,
            "path": str(self.path) if self.path else None,
            "sha256": self.file.sha256,
            "channel": self.file.channel,
            "status": self.status,
            "error": self.error or None,
        }


class Transfer(NamedTuple):
    path: Path | None
    file: IndexFile
    send: Callable[[Advance], Result]


def run(jobs: Sequence[Transfer], progress: Progress | None) -> list[Result]:
    """Run the jobs, and return their results in the same order.

    Revisions go in turn, because an index refuses a wheel that a higher one has superseded.
    """
    rounds: dict[int, list[int]] = {}
    for number, job in enumerate(jobs):
        revision = job.file.build[0] if job.file.build else 0
        rounds.setdefault(revision, []).append(number)
    results: dict[int, Result] = {}
    for _, numbers in sorted(rounds.items()):
        done = _run_at_once([jobs[number] for number in numbers], progress)
        results.update(zip(numbers, done, strict=True))
    return [results[number] for number in range(len(jobs))]


def _run_at_once(jobs: Sequence[Transfer], progress: Progress | None) -> list[Result]:
    """Run jobs in daemon threads, so that Ctrl-C does not wait for a stalled server."""
    slots = threading.Semaphore(AT_ONCE)
    stopping = threading.Event()
    futures: list[Future[Result]] = []

    def work(job: Transfer, future: Future[Result]) -> None:
        def advance(sent: int) -> None:
            if stopping.is_set():
                raise KeyboardInterrupt  # Ctrl-C itself reaches only the main thread.
            if progress:
                progress(job.file, sent)

        try:
            future.set_result(job.send(advance))
        except (WheelfactoryError, OSError) as error:
            future.set_result(Result(job.path, job.file, "failed", str(error)))
        except BaseException as error:
            future.set_exception(error)
        slots.release()

    try:
        for job in jobs:
            slots.acquire()
            futures.append(Future())
            threading.Thread(target=work, args=(job, futures[-1]), daemon=True).start()
        return [future.result() for future in futures]
    finally:
        stopping.set()
        wait(futures, timeout=1)  # Time for them to remove their partial files.
