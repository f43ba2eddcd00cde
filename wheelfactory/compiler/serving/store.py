"""The compiler cache: the outputs of steps, by key. Only the wheelfactory process writes to it."""

import contextlib
import fcntl
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from wheelfactory import files, network, urls
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError

KIND = "steps"  # Its folder in the cache.
CHECKSUM_BYTES = 32


class Entries(Protocol):
    """A place that keeps entries. One that fails only costs time, and raises nothing."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, entry: bytes) -> None: ...


@dataclass(frozen=True)
class CompilerCache:
    cache: Cache
    size: int
    remote: str | None = None  # A folder, or an HTTP(S) URL that takes GET and PUT.
    recompile: bool = False  # Trust no earlier entry, and keep none.
    plain: bool = False  # No cache, and no other speed-up.

    def __post_init__(self) -> None:
        if self.remote and "://" in self.remote and not self.remote.startswith(("http", "file")):
            fix = "Use a folder, or an http(s) server that accepts GET and PUT."
            raise InputError(f"cache-remote {urls.redact(self.remote)} is not supported", fix)

    @property
    def shared_folder(self) -> Path | None:
        if not self.remote or self.remote.startswith(("http://", "https://")):
            return None
        return Path(self.remote.removeprefix("file://").removeprefix("file:")).expanduser()

    @contextlib.contextmanager
    def opened(self, warn: Callable[[str], None]) -> Iterator[Entries]:
        """Open this machine's entries, backed by the team's, and trim them to `size` afterwards."""
        with contextlib.ExitStack() as stack:
            if self.recompile:  # An empty cache, which the work ahead of the build still needs.
                yield FolderEntries(stack.enter_context(self.cache.scratch()))
                return
            own = FolderEntries(self.cache.folder(KIND))
            places: list[Entries] = [own]
            if self.shared_folder:
                places.append(FolderEntries(self.shared_folder, for_group=True))
            elif self.remote and not self.cache.offline:
                server = TeamServer(self.remote, warn)
                places.append(stack.enter_context(contextlib.closing(server)))
            try:
                yield CheckedEntries(places)
            finally:
                if own.has_grown:
                    own.trim(self.size)


@contextlib.contextmanager
def only_one_build(cache: Cache, key: str) -> Iterator[None]:
    """While another build runs this very step, wait for it, and then find it in the cache."""
    path = cache.folder("locks") / f"step-{key[:32]}"
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # At worst, a third build that comes just now does the work again.
            path.unlink(missing_ok=True)


@dataclass(frozen=True)
class CheckedEntries:
    """Several places, nearest first. An entry that is damaged or misfiled counts as absent."""

    places: Sequence[Entries]

    def get(self, key: str) -> bytes | None:
        for position, place in enumerate(self.places):
            stored = place.get(key) or b""
            checksum, entry = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
            if checksum == _checksum(key, entry):
                for nearer in self.places[:position]:
                    nearer.put(key, stored)
                return entry
        return None

    def put(self, key: str, entry: bytes) -> None:
        stored = _checksum(key, entry) + entry
        for place in self.places:
            place.put(key, stored)


def _checksum(key: str, entry: bytes) -> bytes:
    return hashlib.sha256(key.encode() + entry).digest()


def _entry_name(key: str) -> str:
    return f"{key[:2]}/{key[2:]}"


@dataclass
class FolderEntries:
    path: Path
    for_group: bool = False  # Whether colleagues must be able to add to it.
    has_grown: bool = False

    def get(self, key: str) -> bytes | None:
        entry = None
        with contextlib.suppress(OSError):
            entry = (self.path / _entry_name(key)).read_bytes()
            os.utime(self.path / _entry_name(key))  # Trimming goes by last use.
        return entry

    def put(self, key: str, entry: bytes) -> None:
        path = self.path / _entry_name(key)
        self.has_grown = True
        with contextlib.suppress(OSError):
            files.write(path, entry)
            if self.for_group:
                path.chmod(0o664)
                path.parent.chmod(path.parent.stat().st_mode | 0o775)

    def trim(self, size: int, max_age: float = math.inf) -> None:
        """Remove what was unused for `max_age` seconds, and the oldest entries beyond `size`."""
        found = []
        for path in self.path.glob("[0-9a-z][0-9a-z]/*"):
            with contextlib.suppress(FileNotFoundError):
                stat = path.lstat()
                found.append((stat.st_mtime, stat.st_size, path))
        total, now = 0, time.time()
        for used, entry_size, path in sorted(found, reverse=True):
            total += entry_size
            if total > size or now - used > max_age:
                with contextlib.suppress(OSError):
                    path.unlink()


class TeamServer:
    """A store that takes GET and PUT. One that fails costs a warning, and is not asked again."""

    def __init__(self, url: str, warn: Callable[[str], None]) -> None:
        url = urls.take_login(url)
        login = urls.login_for(url)
        auth = (login.username, login.password or "") if login else None
        self._client = network.client(base_url=url, auth=auth)
        self._warn = warn
        self._failed = False

    def get(self, key: str) -> bytes | None:
        return self._request("GET", key, None)

    def put(self, key: str, entry: bytes) -> None:
        self._request("PUT", key, entry)

    def close(self) -> None:
        self._client.close()

    def _request(self, method: str, key: str, entry: bytes | None) -> bytes | None:
        import httpx  # Slow to load, and most runs have no remote store.

        if self._failed:
            return None
        try:
            reply = self._client.request(method, _entry_name(key), content=entry)
        except httpx.HTTPError as error:
            self._give_up(f"it did not answer ({error})")
            return None
        # A refused PUT is no fault: the store may well be read-only.
        if method == "GET" and (reply.status_code in (401, 403) or reply.is_server_error):
            self._give_up(f"it answered {reply.status_code}")
        return reply.content if reply.status_code == 200 else None

    def _give_up(self, why: str) -> None:
        if not self._failed:
            self._failed = True
            self._warn(urls.redact(f"the remote cache was not used: {why}"))
