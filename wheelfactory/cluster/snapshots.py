"""A build's folder changes while it compiles. This keeps a copy of it on another node in step."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from wheelfactory import files
from wheelfactory.compiler.inside.arguments import dependencies
from wheelfactory.environments.sandbox import Sandbox

Changes = dict[str, bytes | str | None]
"""From a path in the box's folder to a file's content, a link's target, or None if it is gone."""

NOT_SOURCES = (".o", ".a", ".so", ".d", ".gch", ".py", ".pyc", ".whl", ".ninja", ".log", ".partial")
LARGEST = 2**24


class Watcher:
    """Finds what a build has generated, edited or removed since its tree was copied."""

    def __init__(self, pristine: Path, folder: Path) -> None:
        self._folder = folder
        self._pristine = dict(_listing(pristine, "src"))
        self._lock = threading.Lock()
        self._changes: Changes = {}
        self._scanned = -float("inf")

    def changes(self) -> Changes:
        """As they are now. Compiles that ask together share one scan."""
        asked = time.monotonic()
        with self._lock:
            if self._scanned < asked:
                self._scanned = time.monotonic()
                self._changes = self._scan()
            return self._changes

    def _scan(self) -> Changes:
        now = dict(_listing(self._folder / "src", "src"))
        # Some backends configure in a temporary folder. The loose files there are compilers'.
        now |= {k: v for k, v in _listing(self._folder / "tmp", "tmp") if k.count("/") > 1}
        changes: Changes = dict.fromkeys(self._pristine.keys() - now.keys())
        for name, mark in now.items():
            if mark != self._pristine.get(name) and mark[0] <= LARGEST:
                changes[name] = _content(self._folder / name)
        return changes


def _listing(folder: Path | str, prefix: str) -> Iterator[tuple[str, tuple[int, int]]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".git", ".ninja")) or entry.name.endswith(NOT_SOURCES):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from _listing(entry.path, f"{prefix}/{entry.name}")
                continue
            with contextlib.suppress(OSError):
                stat = entry.stat(follow_symlinks=False)
                yield f"{prefix}/{entry.name}", (stat.st_size, stat.st_mtime_ns)


def _content(path: Path) -> bytes | str | None:
    with contextlib.suppress(OSError):
        if path.is_symlink():
            return os.readlink(path)
        return path.read_bytes() if path.is_file() else None
    return None


def apply(changes: Changes, folder: Path) -> None:
    """What cannot be applied shows as a compile that fails or read other files."""
    for name, content in changes.items():
        path = folder / name
        if not path.parent.resolve().is_relative_to(folder) or _content(path) == content:
            continue
        with contextlib.suppress(OSError):
            if content is None:
                path.unlink()
                continue
            with files.atomic(path) as new:
                new.symlink_to(content) if isinstance(content, str) else new.write_bytes(content)


def on_host(path: str, sandbox: Sandbox) -> Path | None:
    """Where this machine has a path that a box sees. None if it is an image's."""
    for inside, outside in ((sandbox.root, sandbox.folder), (Path("/tmp"), sandbox.folder / "tmp")):
        if Path(path).is_relative_to(inside):
            return outside / Path(path).relative_to(inside)
        if sandbox.root == sandbox.folder:
            break
    return None if sandbox.executor.engine else Path(path)


def inputs(depfile: str, cwd: str, sandbox: Sandbox) -> list[Path]:
    """The files that a compile read, less those that the build's pins already vouch for."""
    names = dict.fromkeys(os.path.join(cwd, path) for path in dependencies(depfile))
    pinned = [sandbox.folder / name for name in ("site", "toolchain", "cuda", "include", "python")]
    paths = filter(None, (on_host(name, sandbox) for name in names))
    return [path for path in paths if not any(map(path.is_relative_to, pinned))]


def fingerprint(paths: Iterable[Path], unchanged_since: float = float("inf")) -> str | None:
    """Of the files' contents, in order. None if one was written after the time given."""
    digest = hashlib.sha256()
    for path in paths:
        content = b"missing"
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            if path.stat().st_ctime > unchanged_since:
                return None
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()
