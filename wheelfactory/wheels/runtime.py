"""An environment with a wheel installed in it, for checks that run its code."""

import contextlib
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from packaging.utils import canonicalize_name

from wheelfactory import process
from wheelfactory.cache import Cache
from wheelfactory.environments import sites, venv
from wheelfactory.environments.packages import Installer
from wheelfactory.environments.sandbox import Executor, Sandbox
from wheelfactory.process import Argv
from wheelfactory.spec.target import Target
from wheelfactory.wheels.archive import Wheel, installed_path

Result = CompletedProcess[str]


@dataclass(frozen=True)
class Runtime:
    """Paths are as the commands see them. No result is checked."""

    executable: Path
    wheel_site: Path
    _run: Callable[[Argv, Mapping[str, str], float | None], Result]

    def run(
        self, argv: Argv, env: Mapping[str, str] | None = None, timeout: float | None = None
    ) -> Result:
        return self._run(argv, env or {}, timeout)

    def python(
        self, *args: str | Path, env: Mapping[str, str] | None = None, timeout: float | None = None
    ) -> Result:
        return self.run([self.executable, *args], env, timeout)


@contextlib.contextmanager
def clean_runtime(
    wheel: Wheel | None,
    target: Target,
    requirements: Sequence[str],
    cache: Cache,
    *,
    executor: Executor = Executor(),  # noqa: B008
    find_links: Sequence[Path] = (),
    gpu: bool = False,
    share: Sequence[Path] = (),
) -> Iterator[Runtime]:
    """The target's Python and exact framework, `requirements`, and the wheel with its own."""
    with cache.scratch() as folder:
        sandbox = Sandbox(executor, cache, folder, gpu)
        for path in share:
            sandbox.share(path)
        declared = wheel.requirements_on(target.python, target.machine) if wheel else []
        wanted = [*requirements, *map(str, declared)]
        links = _folders_with_others(find_links, wheel, folder / "links")
        installer = Installer(target, cache, executor.torch_index, links)
        members = _members(wheel) if wheel else {}
        tops = frozenset(path.parts[0] for path in members.values())
        with sites.borrowed(sandbox, installer, venv.lock(installer, executor, wanted), tops):
            made = venv.create(sandbox, target, fresh=tops)
            if wheel:
                _unpack(wheel, folder / "site")
            site = made.python.parent.parent / f"lib/python{target.python}/site-packages"
            base = made.env | {
                k: v for k, v in os.environ.items() if gpu and k == "CUDA_VISIBLE_DEVICES"
            }
            yield Runtime(
                made.python, site, lambda argv, env, limit: sandbox.run(argv, base | {**env}, limit)
            )


@contextlib.contextmanager
def current_runtime(wheel: Wheel, python: str | Path = sys.executable) -> Iterator[Runtime]:
    """The wheel over an environment that is already there, which is not changed. No network."""
    with tempfile.TemporaryDirectory(prefix="wheelfactory-") as name:
        site = Path(name, "site")
        _unpack(wheel, site)
        kept = ("PATH", "LD_LIBRARY_PATH", "CUDA_", "NVIDIA_", "XLA_")
        base = {key: value for key, value in os.environ.items() if key.startswith(kept)}
        base |= {"HOME": name, "PYTHONPATH": str(site)}

        def run(argv: Argv, env: Mapping[str, str], timeout: float | None) -> Result:
            env = {**base, **env}
            return process.run(argv, cwd=Path(name), env=env, check=False, timeout=timeout)

        yield Runtime(Path(python), site, run)


def _folders_with_others(
    folders: Sequence[Path], wheel: Wheel | None, links: Path
) -> tuple[Path, ...]:
    """Other projects' wheels. Without the project's own, its next build reuses the lock."""
    own = wheel.name if wheel else None
    for path in (path for folder in folders for path in folder.glob("*.whl")):
        if canonicalize_name(path.name.split("-")[0]) != own and not (links / path.name).exists():
            links.mkdir(exist_ok=True)
            (links / path.name).symlink_to(path.resolve())
    return (links,) if links.exists() else ()


def _members(wheel: Wheel) -> dict[str, Path]:
    """Each member's path under site-packages."""
    return {name: Path(installed_path(name) or name) for name in wheel.members}


def _unpack(wheel: Wheel, site: Path) -> None:
    """Lay the files out as an installer does, without leaving a copy in uv's cache."""
    with zipfile.ZipFile(wheel.path) as archive:
        for name, relative in _members(wheel).items():
            (path := site / relative).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # It may be a hard link into uv's cache.
            with archive.open(name) as source, path.open("wb") as destination:
                shutil.copyfileobj(source, destination, 2**20)
            path.chmod(0o755 if archive.getinfo(name).external_attr >> 16 & 0o100 else 0o644)
