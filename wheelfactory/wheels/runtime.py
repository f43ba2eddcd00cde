"""An environment with a wheel installed in it, for checks that run its code."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from packaging.utils import canonicalize_name

from wheelfactory import process
from wheelfactory.cache import Cache
from wheelfactory.environments import probe, sites, venv
from wheelfactory.environments.packages import Installer
from wheelfactory.environments.sandbox import Executor, Sandbox
from wheelfactory.process import Argv
from wheelfactory.spec.target import Target
from wheelfactory.wheels import layout
from wheelfactory.wheels.archive import Wheel

ROOT = Path("/verification")
"""Not the build's, or a path that the build wrote into the wheel would lead somewhere here too."""


@dataclass(frozen=True)
class Runtime:
    """Paths are as the commands see them."""

    executable: Path
    prefix: Path  # Where the wheel is installed.
    python_version: str
    run: Callable[[Argv, float], CompletedProcess[str]]
    sandbox: Sandbox | None = None

    def python(self, *args: str | Path, timeout: float) -> CompletedProcess[str]:
        """The exit code is not checked."""
        return self.run([self.executable, *args], timeout)

    @property
    def wheel_site(self) -> Path:
        return self.prefix / layout.site_packages(self.python_version)

    def path_of(self, member: str) -> Path:
        return self.prefix / layout.location(member, self.python_version)

    def hide(self, paths: Iterable[str]) -> bool:
        """Make these files of the system empty from now on. False if that cannot be done."""
        if not (sandbox := self.sandbox) or not sandbox.executor.isolates(sandbox.cache):
            return False
        (empty := sandbox.folder / "empty").touch()
        sandbox.mounts.update({Path(path): (empty, False) for path in paths})
        return True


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
        sandbox = Sandbox(executor, cache, folder, gpu, seen_at=ROOT)
        for path in share:
            sandbox.share(path)
        declared = wheel.requirements_on(target) if wheel else []
        wanted = [*requirements, *map(str, declared)]
        links = _folders_with_others(find_links, wheel, folder / "links")
        installer = Installer(target, cache, executor.torch_index, links)
        added = layout.top_level_names(wheel) if wheel else frozenset()
        with sites.borrowed(sandbox, installer, venv.lock(installer, executor, wanted), added):
            made = venv.create(sandbox, target, fresh=added)
            if wheel:
                layout.install(wheel, folder / "env", target.python)
            # As a link, site-packages would send an RPATH that climbs out of it astray.
            site = "env" / layout.site_packages(target.python)
            (folder / site).unlink()
            sandbox.mount(str(site), folder / "site")
            env = dict(made.env)
            if gpu and "CUDA_VISIBLE_DEVICES" in os.environ:
                env["CUDA_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]

            def run(argv: Argv, timeout: float) -> CompletedProcess[str]:
                return sandbox.run(argv, env, timeout)

            yield Runtime(made.python, sandbox.root / "env", target.python, run, sandbox)


@contextlib.contextmanager
def current_runtime(wheel: Wheel, python: str | Path = sys.executable) -> Iterator[Runtime]:
    """The wheel over an environment that is already there, which is not changed. No network."""
    version = probe.probe(str(python)).target.python
    with tempfile.TemporaryDirectory(prefix="wheelfactory-") as name:
        prefix = Path(name, "env")
        layout.install(wheel, prefix, version)
        kept = ("PATH", "LD_LIBRARY_PATH", "CUDA_", "NVIDIA_", "XLA_")
        env = {key: value for key, value in os.environ.items() if key.startswith(kept)}
        env |= {"HOME": name, "PYTHONPATH": str(prefix / layout.site_packages(version))}

        def run(argv: Argv, timeout: float) -> CompletedProcess[str]:
            return process.run(argv, cwd=Path(name), env=env, check=False, timeout=timeout)

        yield Runtime(Path(python), prefix, version, run)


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
