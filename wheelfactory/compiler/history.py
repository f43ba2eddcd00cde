"""What each file of a package cost to compile, for one architecture: learned, else shipped."""

import contextlib
import json
import threading
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.compiler.stats import File
from wheelfactory.spec.build import Build

MB = 2**20
HEADROOM = 1.1


class Cost(NamedTuple):
    seconds: float
    peak: int


UNKNOWN = {True: Cost(60, 3000 * MB), False: Cost(20, 1500 * MB)}  # CUDA, and host code.


class History:
    def __init__(self, path: Path, shipped: Path | None = None) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._costs = {**(_read(shipped) if shipped else {}), **_read(path)}

    @classmethod
    def of(cls, build: Build, cache: Cache) -> "History":
        """A recipe's variants are kept apart, since their files may share names."""
        name, folder = "-".join([*build.variants, "costs.json"]), build.recipe.folder
        return cls(cache.folder("costs") / f"{build.recipe.name}-{name}", folder and folder / name)

    def estimate(self, file: str, cuda: bool, size: int = 0) -> Cost:
        """A new file is taken to be like the worst of its kind, and longer the larger it is."""
        with self._lock:
            if known := self._costs.get(file):
                return Cost(known.seconds, int(known.peak * HEADROOM))
            alike = [cost for name, cost in self._costs.items() if name.endswith(".cu") == cuda]
        seconds, peak = map(max, zip(*alike or [UNKNOWN[cuda]], strict=True))
        return Cost(seconds + size / 1e4, int(peak * HEADROOM))

    def foresee(self, source: Path, left_out: Sequence[str], archs: int) -> list[File]:
        """The files that were compiled before, and that this source has too."""
        with self._lock:
            costs = dict(self._costs)
        return [
            File(name, cuda := name.endswith(".cu"), cost.seconds * (archs if cuda else 1))
            for name, cost in costs.items()
            if (source / name).is_file()
            and not any(fnmatch(Path(name).name, pattern) for pattern in left_out)
        ]

    def learn_from(self, job: Mapping[str, Any], measured: Mapping[str, Any]) -> None:
        """`job` is a gate's message. A file outside the source is a temporary probe."""
        if measured["code"] == 0 and not job["file"].startswith(".."):
            self.learn(job["file"], Cost(measured["seconds"] / job["archs"], measured["peak"]))

    def learn(self, file: str, cost: Cost) -> None:
        with self._lock:
            self._costs[file] = cost
            costs = sorted({**_read(self._path), file: cost}.items())
            rows = {name: [round(each.seconds, 1), each.peak // MB + 1] for name, each in costs}
            files.write(self._path, json.dumps({"format": 1, "seconds-and-megabytes": rows}))


def _read(path: Path) -> Mapping[str, Cost]:
    """Estimates only order the work, so a file that cannot be read is as good as none."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        rows = json.loads(path.read_text())["seconds-and-megabytes"]
        return {
            name: Cost(seconds, megabytes * MB - 1) for name, (seconds, megabytes) in rows.items()
        }
    return {}
