"""The driver's compiler cache, which the ccache of every build on the cluster uses as its own."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.cluster.rpc import RpcClient
from wheelfactory.compiler import remote
from wheelfactory.compiler.store import Store
from wheelfactory.environments.sandbox import Sandbox
from wheelfactory.errors import WheelfactoryError

DEPTHS = (2, 3, 4)  # ccache files an entry under its first letters, deeper as the cache grows.


class DriverCache:
    """On the driver. The team's cache, and the login for it, are reached only from here."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store = store
        self._folder = store.cache.folder("objects")
        self._server = remote.TeamServer(store.remote or "", warn) if store.relayed else None
        self._grown = False

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            os.utime(path := self._path(key))  # Pruning goes by last use.
            return path.read_bytes()
        if entry := self._from_team(key):
            self._keep(key, entry)
        return entry

    def put(self, key: str, entry: bytes) -> None:
        self._keep(key, entry)
        if self._server:
            self._server.put(key, entry)
        elif folder := self._store.shared_folder:
            with contextlib.suppress(OSError):  # A cache that fails only costs time.
                files.write(folder / remote.entry_name(key), entry)

    def close(self) -> None:
        """Have ccache count what was added behind its back, and keep to the cache's size."""
        if self._server:
            self._server.close()
        if self._grown:
            with contextlib.suppress(WheelfactoryError):  # Offline, the driver may have no ccache.
                self._store.maintain("--cleanup")

    def _keep(self, key: str, entry: bytes) -> None:
        files.write(self._path(key), entry)
        self._grown = True

    def _path(self, key: str) -> Path:
        paths = [self._folder.joinpath(*key[:depth], key[depth:]) for depth in DEPTHS]
        return next(filter(Path.exists, paths), paths[0])

    def _from_team(self, key: str) -> bytes | None:
        if folder := self._store.shared_folder:
            with contextlib.suppress(OSError):
                return (folder / remote.entry_name(key)).read_bytes()
        return self._server.get(key) if self._server else None


@dataclass(frozen=True, kw_only=True)
class DriverStore(Store):
    """On a node. It keeps no object there, so a node that dies takes none with it."""

    driver: RpcClient

    @property
    def relayed(self) -> bool:
        return not self.plain

    def mount(self, sandbox: Sandbox) -> dict[str, str]:
        return {**super().mount(sandbox), "CCACHE_REMOTE_ONLY": "1"}

    def get(self, key: str) -> bytes | None:
        entry: bytes | None = self.driver.call("get", key)
        return entry

    def put(self, key: str, entry: bytes) -> None:
        self.driver.call("put", key, entry)

    @contextlib.contextmanager
    def relay(self, socket: Path, warn: Callable[[str], None]) -> Iterator[None]:
        with remote.relay(socket, self):
            yield
