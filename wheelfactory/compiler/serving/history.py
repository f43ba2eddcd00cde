"""What each file of a package cost to compile, for one architecture: learned, else shipped."""

import contextlib
import json
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.compiler.inside.arguments import is_left_out
from wheelfactory.compiler.serving.stats import SourceFile
from wheelfactory.spec.builds.build import Build

MB = 2**20
HEADROOM = 1.1
WORTH_SAVING_SECONDS = 1  # Shorter files are saved together: a project may have thousands.


class Cost(NamedTuple):
    seconds: float  # Of CPU time.
    peak: int  # Bytes of memory.


UNKNOWN_CUDA = Cost(60, 3000 * MB)
UNKNOWN_HOST = Cost(20, 1500 * MB)


class CompileHistory:
    def __init__(self, path: Path, shipped: Path | None = None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._costs: dict[str, Cost] = {}
        self._worst: dict[bool, Cost] = {}  # Of CUDA files, and of the others.
        self._unsaved: dict[str, Cost] = {}
        for source in filter(None, (shipped, path)):
            self._costs.update(_read(source))
        for file, cost in self._costs.items():
            self._note_worst(file, cost)

    @classmethod
    def of(cls, build: Build, cache: Cache) -> "CompileHistory":
        """Open a build's history. Variants are kept apart, since file names may repeat."""
        name = "-".join([*build.variants, "costs.json"])
        shipped = build.recipe.folder / name if build.recipe.folder else None
        return cls(cache.folder("costs") / f"{build.recipe.name}-{name}", shipped)

    def known(self, file: str) -> Cost | None:
        return self._costs.get(file)

    def estimate(self, file: str, cuda: bool, size: int = 0) -> Cost:
        """Estimate a file's cost. A new one is like the worst of its kind, scaled by size."""
        cost = self.known(file)
        if not cost:
            worst = self._worst.get(cuda, UNKNOWN_CUDA if cuda else UNKNOWN_HOST)
            cost = Cost(worst.seconds + size / 1e4, worst.peak)
        return Cost(cost.seconds, int(cost.peak * HEADROOM))

    def all_costs(self, left_out: Sequence[str]) -> dict[str, Cost]:
        """The cost of each file that was compiled before, unless the options leave it out."""
        with self._lock:
            costs = dict(self._costs)
        return {name: cost for name, cost in costs.items() if not is_left_out(name, left_out)}

    def foresee(self, source: Path, left_out: Sequence[str], archs: int) -> list[SourceFile]:
        """The files that were compiled before, and that this source has too."""
        foreseen = []
        for name, cost in self.all_costs(left_out).items():
            if (source / name).is_file():
                cuda = name.endswith(".cu")
                seconds = cost.seconds * archs if cuda else cost.seconds
                foreseen.append(SourceFile(name, cuda, seconds))
        return foreseen

    def learn(self, file: str, cost: Cost) -> None:
        if file.startswith(".."):  # Outside the source, it is a temporary probe.
            return
        with self._lock:
            self._costs[file] = self._unsaved[file] = cost
            self._note_worst(file, cost)
        if cost.seconds >= WORTH_SAVING_SECONDS:
            self.save()

    def save(self) -> None:
        """Add what was learned to the file, which other builds may have written meanwhile."""
        with self._lock, contextlib.suppress(OSError):  # No build fails for want of an estimate.
            if not self._unsaved:
                return
            rows = {}
            for name, cost in sorted({**_read(self._path), **self._unsaved}.items()):
                rows[name] = [round(cost.seconds, 1), cost.peak // MB + 1]
            files.write(self._path, json.dumps({"format": 1, "seconds-and-megabytes": rows}))
            self._unsaved.clear()

    def _note_worst(self, file: str, cost: Cost) -> None:
        cuda = file.endswith(".cu")
        worst = self._worst.get(cuda, cost)
        self._worst[cuda] = Cost(max(worst.seconds, cost.seconds), max(worst.peak, cost.peak))


def _read(path: Path) -> Mapping[str, Cost]:
    """Read the estimates, or none if the file is damaged: they only order the work."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        rows = json.loads(path.read_text())["seconds-and-megabytes"]
        return {
            name: Cost(float(seconds), max(1, int(megabytes)) * MB - 1)
            for name, (seconds, megabytes) in rows.items()
        }
    return {}
