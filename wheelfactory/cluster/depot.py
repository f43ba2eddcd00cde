"""The driver's compiler cache, which the ccache of every build on the cluster uses as its own."""

import contextlib
import http.server
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx

from wheelfactory import files, process
from wheelfactory.cluster.line import Line
from wheelfactory.compiler.session import serving
from wheelfactory.compiler.store import Store, ccache
from wheelfactory.environments.place import Box
from wheelfactory.errors import WheelfactoryError
from wheelfactory.spec.target import host_machine

DEPTHS = (2, 3, 4)  # ccache files an entry under its first letters, deeper as the cache grows.


class Depot:
    """On the driver. The team's cache, and the login for it, are reached only from here."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        self._store, self._warn = store, warn
        self._folder = store.cache.folder("objects")
        self._grown = False
        timeout = httpx.Timeout(60, connect=5)
        self._team = (
            httpx.Client(base_url=store.remote or "", timeout=timeout) if store.relayed else None
        )

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            os.utime(path := self._path(key))  # Pruning goes by last use.
            return path.read_bytes()
        if entry := self._ask_team(key):
            self._keep(key, entry)
        return entry

    def put(self, key: str, entry: bytes) -> None:
        self._keep(key, entry)
        self._ask_team(key, entry)

    def close(self) -> None:
        """Have ccache count what was added behind its back, and keep to the cache's size."""
        if self._team:
            self._team.close()
        if self._grown:
            env = {"CCACHE_DIR": str(self._folder), "CCACHE_CONFIGPATH": os.devnull}
            env["CCACHE_MAXSIZE"] = f"{self._store.size // 1024}Ki"
            with contextlib.suppress(WheelfactoryError):  # Offline, the driver may have no ccache.
                program = ccache(host_machine(), self._store.cache) / "bin/ccache"
                process.run([program, "--cleanup"], env=env)

    def _keep(self, key: str, entry: bytes) -> None:
        files.write(self._path(key), entry)
        self._grown = True

    def _path(self, key: str) -> Path:
        paths = [self._folder.joinpath(*key[:depth], key[depth:]) for depth in DEPTHS]
        return next(filter(Path.exists, paths), paths[0])

    def _ask_team(self, key: str, entry: bytes | None = None) -> bytes | None:
        """Read an entry, or write the one given. A cache that fails only costs time."""
        name = f"{key[:2]}/{key[2:]}"
        if folder := self._store.shared_folder:
            with contextlib.suppress(OSError):
                if entry is None:
                    return (folder / name).read_bytes()
                files.write(folder / name, entry)
        elif team := self._team:
            try:
                reply = team.request("PUT" if entry else "GET", name, content=entry)
                if entry or reply.status_code == 404:
                    return None
                return reply.raise_for_status().content
            except httpx.HTTPError as error:
                self._team = None
                self._warn(f"the remote cache was not used: {error}".splitlines()[0])
        return None


@dataclass(frozen=True, kw_only=True)
class DriverStore(Store):
    """On a node. It keeps no object there, so a node that dies takes none with it."""

    line: Line

    @property
    def relayed(self) -> bool:
        return True

    def mount(self, box: Box, namespace: str) -> dict[str, str]:
        return {**super().mount(box, namespace), "CCACHE_REMOTE_ONLY": "1"}

    @contextlib.contextmanager
    def relay(self, socket: Path, problems: set[str]) -> Iterator[None]:
        line = self.line

        class Handler(http.server.BaseHTTPRequestHandler):
            def answer(self) -> None:
                key, entry = self.path.replace("/", ""), None
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.command != "HEAD" and re.fullmatch(r"[0-9a-z]{8,}", key):
                    entry = line.call("put", key, sent) if sent else line.call("get", key)
                self.send_response_only(200 if entry or sent else 404)
                self.send_header("Content-Length", str(len(entry or b"")))
                self.send_header("Connection", "close")
                self.end_headers()
                self.wfile.write(entry or b"")

            do_GET = do_HEAD = do_PUT = answer

        with serving(socket, Handler):
            yield
