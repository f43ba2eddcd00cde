"""Where foreign code runs: a container, a bubblewrap sandbox, or failing both, this machine.

In the first two, a task's folder appears at ROOT with no network and none of the user's files or
variables. Every build thus has the same paths, which is what lets builds share compiled objects
and give the same bytes.
"""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import CompletedProcess

from wheelfactory import process
from wheelfactory.cache import Cache
from wheelfactory.environments import container, isolation
from wheelfactory.environments.probe import Probe, probe
from wheelfactory.process import Argv
from wheelfactory.spec.target import Target, host_machine

ROOT = Path("/wheelfactory")
CLOSED_PORT = "http://127.0.0.1:9"
USUAL_CUDA_HOME = Path("/usr/local/cuda")


@dataclass(frozen=True)
class Executor:
    """What runs a sandbox's commands, and where its Python packages come from."""

    engine: str | None = None  # None: this machine.
    image: str | None = None
    supplies_framework: bool = False  # Use the Python and framework of the image, or of `venv`.
    sandbox: bool = True
    venv: str | None = None
    torch_index: str | None = None
    constraints: tuple[str, ...] = ()  # On every package that is installed.
    overrides: tuple[str, ...] = ()  # These replace what any package requires.
    machine: str = field(default_factory=host_machine)  # The image's, if it has another.

    @property
    def supplier(self) -> Probe | None:
        if not self.supplies_framework:
            return None
        return probe(self.venv or self.image or "", self.engine)

    def isolates(self, cache: Cache) -> bool:
        return bool(self.engine or (self.sandbox and isolation.bubblewrap(cache)))

    def emulates(self, target: Target) -> bool:
        """Whether we must run the target's Python under qemu, and cross-compile for it."""
        return target.machine != self.machine and not self.supplies_framework


@dataclass
class Sandbox:
    """A folder of this machine, made ready for an executor to run commands in."""

    executor: Executor
    cache: Cache
    folder: Path
    gpu: bool = False
    seen_at: Path = ROOT  # Where the folder appears, if the executor isolates.
    mounts: dict[Path, tuple[Path, bool]] = field(default_factory=dict)  # To source, writable.
    hides_compilers: bool = False  # The system's. Set once a toolchain of ours is mounted.
    env: dict[str, str] = field(default_factory=dict)  # For every command.

    @property
    def root(self) -> Path:
        """The folder's path as commands see it."""
        return self.seen_at if self.executor.isolates(self.cache) else self.folder

    def mount(self, name: str, source: Path, writable: bool = False) -> Path:
        """Make `source` appear as `name` in the root, and return that path."""
        if self.executor.isolates(self.cache):
            (self.folder / name).mkdir(exist_ok=True)
            self.mounts[self.root / name] = (source.resolve(), writable)
        elif not (self.folder / name).exists():
            (self.folder / name).symlink_to(source.resolve())
        return self.root / name

    def share(self, path: Path) -> None:
        """Make a path of this machine readable under its own name."""
        self.mounts[path.absolute()] = (path.resolve(), False)

    def write_script(self, name: str, body: str) -> Path:
        """Put a shell script in the folder, and return its path as commands see it."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return self.root / name

    @contextlib.contextmanager
    def command(
        self, argv: Argv, env: Mapping[str, str], terminal: bool = False
    ) -> Iterator[list[str]]:
        """The command line that runs `argv` inside. No container outlives the block."""
        for name in ("tmp", "home"):
            (self.folder / name).mkdir(exist_ok=True)
        defaults = {"HOME": str(self.root / "home"), "TMPDIR": str(self.root / "tmp")}
        defaults |= {"USER": isolation.USER, "LANG": "C.UTF-8", "TZ": "UTC"}
        env = {**defaults, **self.env, **env}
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
        """Place, source and whether it is writable. Sorted, so a folder precedes what is in it."""
        mounts = {self.root: (self.folder, True), Path("/tmp"): (self.folder / "tmp", True)}
        engine = self.executor.engine
        if not engine or not container.runs_as_root(engine):
            for file in isolation.write_identity(self.folder / "etc", self.root / "home"):
                mounts[Path("/etc", file.name)] = (file, False)
        if not engine and not self.hides_compilers:
            mounts |= {path: (path.resolve(), False) for path in isolation.library_folders()}
        mounts |= self.mounts
        mounts |= dict.fromkeys(self._blanked(), (Path(os.devnull), False))
        return [(to, *source) for to, source in sorted(mounts.items())]

    def _blanked(self) -> frozenset[Path]:
        if not self.executor.engine and not self.hides_compilers:
            return frozenset()
        found = isolation.survey(self.executor.engine, self.executor.image)
        return found.settings | found.compilers if self.hides_compilers else found.settings

    def _in_container(
        self, engine: str, name: str, argv: list[str], env: Mapping[str, str], terminal: bool
    ) -> list[str]:
        flags = ["--rm", "--name", name, "--network=none", "--pull=never", "--pids-limit=-1"]
        flags += ["--security-opt=label=disable", *container.user_flags(engine)]
        if engine == "podman":
            flags.append("--http-proxy=false")
        if terminal:
            flags.append("--interactive")
        if terminal and os.isatty(0):
            flags.append("--tty")
        if self.gpu:
            flags.append("--gpus=all" if engine == "docker" else "--device=nvidia.com/gpu=all")
        for to, source, writable in self._all_mounts():
            flags.append(f"--volume={source}:{to}:{'rw' if writable else 'ro'}")
        env = {**isolation.survey(engine, self.executor.image).variables, **env}
        flags += [f"--env={key}={value}" for key, value in env.items()]
        flags += [f"--workdir={self.root / 'home'}", f"--entrypoint={argv[0]}"]
        return [engine, "run", *flags, self.executor.image or "", *argv[1:]]

    def _on_this_machine(
        self, argv: list[str], env: Mapping[str, str], terminal: bool
    ) -> list[str]:
        env = {"PATH": isolation.SYSTEM_PATH, **env}
        is_isolated = self.executor.isolates(self.cache)
        if not is_isolated:  # The network cannot be cut, but most clients obey a proxy.
            env |= {name: CLOSED_PORT for name in container.PROXIES if "no" not in name.lower()}
        pairs = [f"{key}={value}" for key, value in env.items()]
        clean = ["/usr/bin/env", "-i", f"--chdir={self.root / 'home'}", *pairs, *argv]
        if not is_isolated:
            return clean
        flags = [] if terminal else ["--new-session"]
        if self.gpu:
            for device in glob.glob("/dev/nvidia*"):
                flags += ["--dev-bind", device, device]
        for to, source, writable in self._all_mounts():
            flags += ["--bind" if writable else "--ro-bind", str(source), str(to)]
        if self.hides_compilers and not any(p.is_relative_to(USUAL_CUDA_HOME) for p in self.mounts):
            # Many projects have this path written out.
            flags += ["--symlink", str(self.root / "cuda"), str(USUAL_CUDA_HOME)]
        return ["/usr/bin/env", "-i", *isolation.bubblewrap(self.cache), *flags, *clean]
