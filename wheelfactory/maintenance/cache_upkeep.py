"""What the cache holds, and how to make it smaller."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import DAY, Cache
from wheelfactory.compiler.store import Store

KINDS = {
    "objects": "compiled files, held to cache-size",
    "toolchains": "compilers and Pythons from conda-forge",
    "uv": "Python packages",
    "sites": "installed packages, as hard links to those",
    "git": "mirrors of repositories",
    "sdists": "source archives",
    "trees": "checked-out sources",
    "bytecode": "of frameworks",
    "failed": "sources of failed builds",
    "downloads": "wheels fetched from an index",
    "lookups": "versions and locks",
    "system-packages": "downloads of builder images",
    "work": "running builds",
}


def sizes(cache: Cache) -> dict[str, int]:
    """A file with hard links counts once, for the first kind that has it."""
    found: dict[tuple[int, int], tuple[str, int]] = {}
    for kind in KINDS:
        for stat in _stats(cache.root / kind):
            found.setdefault((stat.st_dev, stat.st_ino), (kind, stat.st_size))
    return {kind: sum(size for each, size in found.values() if each == kind) for kind in KINDS}


def prune(store: Store, days: float, shared: Path | None = None) -> None:
    """Remove what has not been used for `days`, then the oldest objects until they fit."""
    cache, limit = store.cache, time.time() - days * DAY
    with cache.scratch():  # Which also clears away what killed runs have left.
        for kind in KINDS.keys() - {"objects", "uv", "work"}:
            for entry in (cache.root / kind).glob("*"):
                recent = entry.name.startswith(".") and entry.lstat().st_mtime > time.time() - DAY
                if entry.lstat().st_mtime < limit and not recent:
                    _discard(entry)
    if not (cache.root / "objects").exists() and not shared:
        return
    store.maintain(f"--evict-older-than={round(days * DAY)}s", "--cleanup")
    if shared:  # ccache never cleans a shared folder by itself.
        size = f"--trim-max-size={store.size // 1024}Ki"
        store.maintain(size, "--trim-method=mtime", f"--trim-dir={shared}")


def _discard(entry: Path) -> None:
    """By rename first, so that no run ever finds half an entry."""
    with contextlib.suppress(FileNotFoundError):
        files.remove(entry.rename(entry.with_name(f".{os.urandom(6).hex()}.partial")))


def _stats(folder: Path) -> Iterator[os.stat_result]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                yield os.lstat(os.path.join(parent, name))
