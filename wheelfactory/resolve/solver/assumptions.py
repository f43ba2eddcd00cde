"""What uv is told of a release whose build backend has not been asked yet.

uv stops at each sdist that does not state its dependencies, so finding them all takes one run of uv
for each. What they turned out to need is remembered, and the next resolution starts from there.
"""

import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from wheelfactory import files
from wheelfactory.cache import DAY, Cache
from wheelfactory.resolve.metadata import CoreMetadata

_ByRelease = TypeAdapter(dict[str, CoreMetadata])


@dataclass
class Assumptions:
    """Each is by its release, such as `toy==1.0`. One that uv chooses must be checked."""

    cache: Cache
    unchecked: dict[str, CoreMetadata] = field(default_factory=dict)
    _checked: dict[str, CoreMetadata] = field(default_factory=dict)
    _recalled: dict[str, CoreMetadata] = field(default_factory=dict)
    _key: str = ""

    def recall(self, inputs: object) -> None:
        """Start from what a resolution of the same inputs has found within a day."""
        if self._key:
            return  # This one has begun already.
        self._key = files.digest(repr(inputs))
        with contextlib.suppress(FileNotFoundError, ValueError):  # ValueError: it is damaged.
            if self.cache.offline or time.time() - self._path.stat().st_mtime < DAY:
                self._recalled = _ByRelease.validate_json(self._path.read_bytes())
        self.unchecked |= self._recalled

    @property
    def by_release(self) -> dict[str, CoreMetadata]:
        """All of them, in an order that does not depend on when each was found."""
        return dict(sorted({**self.unchecked, **self._checked}.items()))

    def check(self, release: str, found: CoreMetadata) -> bool:
        """Replace an assumption with what the backend said. True if that is something else."""
        self._checked[release] = found
        return self.unchecked.pop(release) != found

    def forget(self, release: str) -> bool:
        """Drop what an earlier resolution assumed of a release. False if it assumed nothing."""
        if self._recalled.pop(release, None) is None:
            return False
        del self.unchecked[release]
        self._path.unlink(missing_ok=True)
        return True

    def remember(self) -> None:
        if self.by_release != self._recalled:
            files.write(self._path, _ByRelease.dump_json(self.by_release).decode())

    @property
    def _path(self) -> Path:
        return self.cache.folder("lookups") / f"sdists-{self._key[:32]}.json"
