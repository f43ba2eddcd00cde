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
from wheelfactory.process import redact, run
from wheelfactory.spec.target import host_machine

# A cluster relies on this version's file layout, and later ones are to lose their HTTP client.
CCACHE = "ccache>=4.14,<4.15"
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".tcc")


@dataclass(frozen=True)
class Store:
    cache: Cache
    size: int
    remote: str | None = None  # A folder, or an HTTP(S) URL that takes GET and PUT.
    recompile: bool = False
    plain: bool = False

    def __post_init__(self) -> None:
        if self.remote and "://" in self.remote and not self.remote.startswith(("http", "file")):
            fix = "Use a folder, or an http(s) server that accepts GET and PUT."
            raise InputError(f"cache-remote {redact(self.remote)} is not supported", fix)

    @property
    def relayed(self) -> bool:
        return (self.remote or "").startswith(("http://", "https://")) and not self.cache.offline

    @property
    def shared_folder(self) -> Path | None:
        if not self.remote or self.remote.startswith(("http://", "https://")):
            return None
        return Path(self.remote.removeprefix("file://").removeprefix("file:")).expanduser()

    def mount(self, sandbox: Sandbox, namespace: str) -> dict[str, str]:
        """Put the cache in a box. `namespace` must change with the compilers and the framework."""
        env = {
            **self._limits(sandbox.mount("ccache", self.cache.folder("objects"), writable=True)),
            "CCACHE_TEMPDIR": str(sandbox.root / "tmp"),
            "CCACHE_PREFIX": str(sandbox.root / "bin/gate"),
            "CCACHE_COMPILERCHECK": f"string:{namespace}",
            # Go by every header that the compiler read. One preprocessor pass, ccache's default,
            # would miss those that only the host pass or one architecture includes.
            "CCACHE_DEPEND": "1",
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_NOINODECACHE": "1",
            # Each new hard link to a header changes its ctime, and sources are fresh copies.
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
        }
        if self.recompile:  # An empty cache, which the work ahead of the build still needs.
            env["CCACHE_DIR"] = str(sandbox.root / "new-cache")
        if sandbox.root == sandbox.folder:
            env["CCACHE_BASEDIR"] = str(sandbox.root)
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


def shadowing_headers(source: Path, others: list[Path]) -> list[str]:
    """The source's headers whose name some other header has too.

    ccache checks the headers that a compile read, but cannot see a new one that would now be found
    in place of one of them. This list is part of every key, so such a header is a miss.
    """
    own = [path for path in _files(source) if path.endswith(HEADERS)]
    elsewhere = {os.path.basename(path) for folder in others for path in _files(folder)}
    seen: dict[str, int] = {}
    for name in map(os.path.basename, own):
        seen[name] = seen.get(name, name in elsewhere) + 1
    return sorted(os.path.relpath(path, source) for path in own if seen[os.path.basename(path)] > 1)


def _files(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (os.path.join(parent, name) for name in names)
