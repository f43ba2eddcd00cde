"""The cache folder. Runs share it: entries appear by rename, and are made under a lock."""

import contextlib
import json
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from wheelfactory import files
from wheelfactory.errors import InputError

T = TypeVar("T")
DAY = 24 * 3600


@dataclass(frozen=True)
class Cache:
    root: Path
    offline: bool = False

    def folder(self, kind: str) -> Path:
        path = self.root / kind
        path.mkdir(parents=True, exist_ok=True)
        return path.resolve()

    @contextlib.contextmanager
    def lock(self, key: object) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(self.folder("locks") / files.digest(key)[:32]):
            yield

    def require_network(self, what: str) -> None:
        if self.offline:
            raise InputError(f"{what} is not in the cache", "Run once without --offline.")

    def entry(self, kind: str, key: object, make: Callable[[Path], object]) -> Path:
        """The file or folder for `key`. The first time, `make` creates it at the path given."""
        path = self.folder(kind) / files.digest(key)[:20]
        if not path.exists():
            from filelock import FileLock

            with FileLock(path.with_name(f".{path.name}.lock")):
                if not path.exists():
                    with files.atomic(path) as partial:
                        make(partial)
        os.utime(path)  # Pruning goes by last use.
        return path

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for one task. Those that killed runs left behind are removed first."""
        import fcntl

        work = self.folder("work")
        for owner in work.glob("*.owner"):
            with contextlib.suppress(OSError), owner.open() as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if owner.stat().st_size:
                    files.remove(owner.with_suffix(""))
                    owner.unlink()
        folder = work / os.urandom(4).hex()
        with folder.with_suffix(".owner").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(os.getpid(), file=file, flush=True)
            folder.mkdir()
            try:
                yield folder
            finally:
                files.remove(folder)
                folder.with_suffix(".owner").unlink()

    def remember(
        self, what: str, key: object, look_up: Callable[[], T], max_age: float = math.inf
    ) -> T:
        """The JSON result of a network look-up, at most `max_age` seconds old unless offline."""
        path = self.folder("lookups") / f"{files.digest([what, key])[:32]}.json"
        with contextlib.suppress(FileNotFoundError, ValueError):
            if self.offline or time.time() - path.stat().st_mtime < max_age:
                return cast(T, json.loads(path.read_text()))
        self.require_network(what)
        value = look_up()
        files.write(path, json.dumps(value))
        return value
