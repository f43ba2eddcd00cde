"""The compiler cache: ccache's settings, and a team's shared store."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelfactory.cache import Cache
from wheelfactory.compiler import remote
from wheelfactory.environments import conda
from wheelfactory.environments.sandbox import Sandbox
from wheelfactory.errors import InputError
from wheelfactory.process import run
from wheelfactory.spec.target import host_machine
from wheelfactory.urls import redact

# A cluster relies on this version's file layout, and later ones are to lose their HTTP client.
CCACHE = "ccache>=4.14,<4.15"


@dataclass(frozen=True)
class Store:
    cache: Cache
    size: int
    remote: str | None = None  # A folder, or an HTTP(S) URL that takes GET and PUT.
    recompile: bool = False  # Trust no earlier entry, and keep none.
    plain: bool = False  # No cache, and no other speed-up.

    def __post_init__(self) -> None:
        if self.remote and "://" in self.remote and not self.remote.startswith(("http", "file")):
            fix = "Use a folder, or an http(s) server that accepts GET and PUT."
            raise InputError(f"cache-remote {redact(self.remote)} is not supported", fix)

    @property
    def relayed(self) -> bool:
        """Whether the remote store is reached through this process."""
        if self.plain or self.cache.offline:
            return False
        return (self.remote or "").startswith(("http://", "https://"))

    @property
    def shared_folder(self) -> Path | None:
        if not self.remote or self.remote.startswith(("http://", "https://")):
            return None
        return Path(self.remote.removeprefix("file://").removeprefix("file:")).expanduser()

    def mount(self, sandbox: Sandbox) -> dict[str, str]:
        """Put the cache in a sandbox, and return ccache's variables. See `inside/entries.py`."""
        if self.plain:
            return {}
        env = {
            **self._limits(sandbox.mount("ccache", self.cache.folder("objects"), writable=True)),
            "CCACHE_TEMPDIR": str(sandbox.root / "tmp"),
            # Our key is complete. ccache is to add nothing to it, and to look for no headers.
            "CCACHE_COMPILERCHECK": "none",
            "CCACHE_COMPILERTYPE": "other",
            "CCACHE_NODIRECT": "1",
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_NOINODECACHE": "1",
        }
        if self.recompile:  # An empty cache, which the work ahead of the build still needs.
            env["CCACHE_DIR"] = str(sandbox.root / "new-cache")
        if folder := self.shared_folder:
            folder.mkdir(parents=True, exist_ok=True)
            shared = sandbox.mount("shared-cache", folder, writable=True)
            env["CCACHE_REMOTE_STORAGE"] = f"file:{shared}|umask=002|update-mtime=true"
        return env

    @contextlib.contextmanager
    def relay(self, socket: Path, warn: Callable[[str], None]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self.relayed:
                server = remote.TeamServer(self.remote or "", warn)
                stack.callback(server.close)
                stack.enter_context(remote.relay(socket, server))
            yield

    def maintain(self, *flags: str) -> None:
        """Run ccache itself on this cache."""
        env = self._limits(self.cache.folder("objects"))
        run([ccache(host_machine(), self.cache) / "bin/ccache", *flags], env=env)

    def _limits(self, folder: Path) -> dict[str, str]:
        size = f"{self.size // 1024}Ki"
        return {"CCACHE_DIR": str(folder), "CCACHE_CONFIGPATH": os.devnull, "CCACHE_MAXSIZE": size}


def ccache(machine: str, cache: Cache) -> Path:
    return conda.prefix([CCACHE], machine, cache).path
