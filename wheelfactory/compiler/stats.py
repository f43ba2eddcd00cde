"""The files of one build, and what has become of each."""

import time
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class File:
    name: str
    cuda: bool
    expected: float
    started: float | None = None
    took: float | None = None
    outcome: str | None = None  # hit, miss or uncacheable


@dataclass
class CompileStats:
    files: dict[str, File] = field(default_factory=dict)  # By the key of its command line.
    foreseen: list[File] = field(default_factory=list)  # A build tool starts only so many at once.

    def finish(self, key: str, outcome: str) -> None:
        """A file compiled ahead of the real build is a miss, though the build then hits."""
        if self.files[key].outcome in (None, "hit"):
            self.files[key].outcome = outcome

    def counts(self) -> dict[str, int]:
        done = [file for file in list(self.files.values()) if file.outcome]
        outcomes = Counter(file.outcome for file in done)
        return {
            "hits": outcomes["hit"],
            "misses": outcomes["miss"],
            "uncacheable": outcomes["uncacheable"],
            "cuda_hits": sum(file.cuda and file.outcome == "hit" for file in done),
            "cuda_compiled": sum(file.cuda and file.outcome != "hit" for file in done),
        }

    def nvcc_never_cached(self) -> bool:
        return {file.outcome for file in self.files.values() if file.cuda} == {"uncacheable"}

    def progress(self, cores: int) -> tuple[int, int, float]:
        """Files done, files known, and the seconds that the rest should take."""
        now, known = time.monotonic(), list(self.files.values())
        seen = {file.name for file in known}
        known += [file for file in self.foreseen if file.name not in seen]
        pace = {cuda: _pace([f for f in known if f.cuda == cuda]) for cuda in (True, False)}
        left = [  # A file that is overdue is given as long again as it has overrun.
            max(1, abs(f.expected * pace[f.cuda] - (now - (f.started or now))))
            for f in known
            if not f.outcome
        ]
        return len(known) - len(left), len(known), max([sum(left) / cores, *left])


def _pace(files: list[File]) -> float:
    """How long the finished files took, against what was expected of them."""
    expected = sum(file.expected for file in files if file.took)
    return sum(file.took or 0 for file in files) / expected if expected else 1
