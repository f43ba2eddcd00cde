"""Where foreign code runs: a container, a bubblewrap sandbox, or failing both, this machine.

In the first two, a task's folder appears at ROOT with no network and none of the user's files or
variables. Every build thus has the same paths, which is what lets builds share compiled objects
and give the same bytes.
"""

import contextlib
import functools
import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess

from wheelfactory import process
from wheelfactory.cache import Cache
from wheelfactory.environments import conda, container
from wheelfactory.environments.probe import Probe, probe
from wheelfactory.process import Argv

ROOT = Path("/wheelfactory")
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/opt", "/sys")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
CLOSED_PORT = "http://127.0.0.1:9"


@dataclass(frozen=True)
class Executor:
    engine: str | None = None  # None: this machine.
    image: str | None = None
    supplies_framework: bool = False  # Use the Python and framework of the image, or of `venv`.
    sandbox: bool = True
    venv: str | None = None
    torch_index: str | None = None

    @property
    def supplier(self) -> Probe | None:
        return (
            probe(self.venv or self.image or "", self.engine) if self.supplies_framework else None
        )

    def isolates(self, cache: Cache) -> bool:
        return bool(self.engine or (self.sandbox and _bubblewrap(cache)))


@dataclass(frozen=True)
class Sandbox:
    """A folder of this machine, made ready for commands to run in a place."""

    executor: Executor
    cache: Cache
    folder: Path
    gpu: bool = False
    mounts: dict[Path, tuple[Path, bool]] = field(default_factory=dict)  # To source, writable.

    @property
    def root(self) -> Path:
        """The folder's path as commands see it."""
        return ROOT if self.executor.isolates(self.cache) else self.folder

    def mount(self, name: str, source: Path, writable: bool = False) -> Path:
        """Make `source` appear as `name` in the root, and return that path."""
        if self.root == ROOT:
            (self.folder / name).mkdir(exist_ok=True)
            self.mounts[ROOT / name] = (source.resolve(), writable)
        elif not (self.folder / name).exists():
            (self.folder / name).symlink_to(source.resolve())
        return self.root / name

    def share(self, path: Path) -> None:
        """Make a path of this machine readable under its own name."""
        self.mounts[path.absolute()] = (path.resolve(), False)

    @contextlib.contextmanager
    def command(
        self, argv: Argv, env: Mapping[str, str], terminal: bool = False
    ) -> Iterator[list[str]]:
        """The command line that runs `argv` inside. No container outlives the block."""
        for name in ("tmp", "home"):
            (self.folder / name).mkdir(exist_ok=True)
        homes = {"HOME": str(self.root / "home"), "TMPDIR": str(self.root / "tmp")}
        env = {**homes, "LANG": "C.UTF-8", "TZ": "UTC", **env}
        words = [os.fspath(word) for word in argv]
        if not (engine := self.executor.engine):
            yield self._on_this_machine(words, env, terminal)
            return
        name = f"wheelfactory-{os.urandom(6).hex()}"
        try:
            yield self._in_container(engine, name, words, env, terminal)
        except BaseException:
            process.run([engine, "kill", name], check=False)
            process.run([engine, "rm", "--force", name], check=False)
            raise

    def run(
        self, argv: Argv, env: Mapping[str, str], timeout: float | None = None
    ) -> CompletedProcess[str]:
        with self.command(argv, env) as command:
            return process.run(command, check=False, timeout=timeout)

    def _all_mounts(self) -> list[tuple[Path, Path, bool]]:
        mounts = {ROOT: (self.folder, True), Path("/tmp"): (self.folder / "tmp", True)}
        return [(to, *source) for to, source in sorted({**mounts, **self.mounts}.items())]

    def _in_container(
        self, engine: str, name: str, argv: list[str], env: Mapping[str, str], terminal: bool
    ) -> list[str]:
        flags = ["--rm", "--name", name, "--network=none", "--pull=never", "--pids-limit=-1"]
        flags += ["--security-opt=label=disable", *container.user_flags(engine)]
        flags += ["--http-proxy=false"] if engine == "podman" else []
        flags += ["--interactive", *["--tty"] * os.isatty(0)] if terminal else []
        if self.gpu:
            flags += ["--gpus=all" if engine == "docker" else "--device=nvidia.com/gpu=all"]
        for to, source, writable in self._all_mounts():
            flags += [f"--volume={source}:{to}:{'rw' if writable else 'ro'}"]
        flags += [f"--env={key}={value}" for key, value in env.items()]
        flags += [f"--workdir={ROOT / 'home'}", f"--entrypoint={argv[0]}"]
        return [engine, "run", *flags, self.executor.image or "", *argv[1:]]

    def _on_this_machine(
        self, argv: list[str], env: Mapping[str, str], terminal: bool
    ) -> list[str]:
        env = {"PATH": SYSTEM_PATH, **env}
        if self.root != ROOT:  # The network cannot be cut, but most clients obey a proxy.
            env |= {name: CLOSED_PORT for name in container.PROXIES if "no" not in name.lower()}
        pairs = [f"{key}={value}" for key, value in env.items()]
        clean = ["/usr/bin/env", "-i", f"--chdir={self.root / 'home'}", *pairs, *argv]
        if self.root != ROOT:
            return clean
        flags = [] if terminal else ["--new-session"]
        for device in glob.glob("/dev/nvidia*") if self.gpu else ():
            flags += ["--dev-bind", device, device]
        for to, source, writable in self._all_mounts():
            flags += ["--bind" if writable else "--ro-bind", str(source), str(to)]
        return ["/usr/bin/env", "-i", *_bubblewrap(self.cache), *flags, *clean]


@functools.cache
def _bubblewrap(cache: Cache) -> tuple[str, ...]:
    """The start of a sandbox's command line, or nothing if this kernel allows none."""
    common = [str(conda.tool("bubblewrap", cache) / "bin/bwrap"), "--die-with-parent"]
    common += ["--unshare-user", "--unshare-net", "--unshare-ipc", "--dev", "/dev"]
    for folder in SYSTEM_FOLDERS:
        common += ["--ro-bind-try", folder, folder]
    # Inside many containers a new /proc cannot be mounted.
    for processes in (["--unshare-pid", "--proc", "/proc"], ["--ro-bind", "/proc", "/proc"]):
        if not process.run([*common, *processes, "/bin/true"], check=False).returncode:
            return (*common, *processes)
    return ()
