"""Where a static index keeps its files. A key is a relative path with forward slashes."""

import os
import shutil
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from wheelfactory.errors import InputError, PublishError
from wheelfactory.indexes.base import Advance

Change = Callable[[bytes | None], bytes | None]
"""From a file's content, or None if it is missing, to its new content, or None to leave it."""
CHUNK = 2**20
INCOMING = ".incoming"
ABANDONED_SECONDS = 3600
DELETING_THREADS = 4
CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".jsonl": "text/plain; charset=utf-8",
    ".metadata": "text/plain; charset=utf-8",
    ".whl": "application/octet-stream",
}


class Store(ABC):
    """Where a static index keeps its files. Every write appears whole or not at all."""

    location: str  # For people.
    url: str  # For installers. It ends with a slash.

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def fetch(self, key: str, path: Path) -> None: ...

    @abstractmethod
    def put(self, key: str, path: Path, advance: Advance) -> None: ...

    @abstractmethod
    def update(self, key: str, change: Change) -> None:
        """Apply `change` with no other writer in between. It may be called more than once."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    @abstractmethod
    def check_writable(self) -> None: ...

    def serves_folders(self) -> bool:
        """Whether `url` answers a folder's address with its index.html, as installers expect."""
        return True

    def delete_all(self, keys: Sequence[str]) -> None:
        for key in keys:
            self.delete(key)

    def write(self, key: str, content: bytes) -> None:
        self.update(key, lambda old: None if old == content else content)


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.abspath(root))
        self.location = str(self.root)
        self.url = f"file://{quote(os.fsencode(self.root))}/"
        if self.root.is_file():
            raise InputError(f"{root} is a file", "Name a folder, a URL or a configured index.")

    def read(self, key: str) -> bytes | None:
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def fetch(self, key: str, path: Path) -> None:
        shutil.copyfile(self.root / key, path)

    def put(self, key: str, path: Path, advance: Advance) -> None:
        self._sweep()
        with self._durable(key) as partial, path.open("rb") as source, partial.open("wb") as copy:
            while chunk := source.read(CHUNK):
                copy.write(chunk)
                advance(source.tell())

    def update(self, key: str, change: Change) -> None:
        from filelock import FileLock  # It loads asyncio, which readers need not wait for.

        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / ".lock", mode=0o666):
            if (content := change(self.read(key))) is not None:
                with self._durable(key) as partial:
                    partial.write_bytes(content)

    def delete(self, key: str) -> None:
        self.delete_all([key])

    def delete_all(self, keys: Sequence[str]) -> None:
        """Delete files, in several folders at once, since the file system is what is slow."""
        names: dict[str, list[str]] = {}
        for key in keys:
            folder, _, name = key.rpartition("/")
            names.setdefault(folder, []).append(name)
        folders = list(names)

        def empty(share: Sequence[str]) -> None:
            for folder in share:
                _delete_from(f"{self.root}/{folder}", names[folder])

        shares = [folders[start::DELETING_THREADS] for start in range(DELETING_THREADS)]
        with ThreadPoolExecutor(DELETING_THREADS) as pool:
            list(pool.map(empty, shares))

    def check_writable(self) -> None:
        nearest = next(each for each in (self.root, *self.root.parents) if each.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise PublishError(
                f"cannot write to {self.root}: {error.strerror}",
                "Give this user write access, or choose another folder with --to.",
            ) from None

    @contextmanager
    def _durable(self, key: str) -> Iterator[Path]:
        """Write a file whose bytes reach the disk before its name, in case of a power cut."""
        partial = self.root / INCOMING / os.urandom(8).hex()
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb") as written:
                os.fsync(written.fileno())
            (self.root / key).parent.mkdir(parents=True, exist_ok=True)
            partial.replace(self.root / key)
        finally:
            partial.unlink(missing_ok=True)

    def _sweep(self) -> None:
        """Delete what killed publishers left half written."""
        for path in (self.root / INCOMING).glob("*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > ABANDONED_SECONDS:
                    path.unlink()


def _delete_from(folder: str, names: Sequence[str]) -> None:
    """Delete these files, and then the folder if it holds nothing else."""
    for name in names:
        with suppress(FileNotFoundError):
            os.unlink(f"{folder}/{name}")
    with suppress(OSError):
        os.rmdir(folder)
