"""An environment with a wheel installed in it, for checks that run its code."""

import contextlib
import email
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelfactory import process
from wheelfactory.cache import Cache
from wheelfactory.environments import sites, venv
from wheelfactory.environments.packages import Installer
from wheelfactory.environments.place import Box, Place
from wheelfactory.process import Argv
from wheelfactory.spec.target import Target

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
    wheel: Path | None,
    target: Target,
    requirements: Sequence[str],
    cache: Cache,
    *,
    place: Place = Place(),  # noqa: B008
    find_links: Sequence[Path] = (),
    gpu: bool = False,
    share: Sequence[Path] = (),
) -> Iterator[Runtime]:
    """The target's Python and exact framework, `requirements`, and the wheel with its own."""
    with cache.scratch() as folder:
        box = Box(place, cache, folder, gpu)
        for path in share:
            box.share(path)
        wanted = [*requirements, *(_declared_requirements(wheel) if wheel else ())]
        links = _folders_with_others(find_links, wheel, folder / "links")
        installer = Installer(target, cache, place.torch_index, links)
        members = _members(wheel) if wheel else {}
        tops = frozenset(path.parts[0] for path in members.values())
        with sites.borrowed(box, installer, venv.lock(installer, place, wanted), tops):
            made = venv.create(box, target, fresh=tops)
            if wheel:
                _unpack(wheel, folder / "site")
            site = made.python.parent.parent / f"lib/python{target.python}/site-packages"
            base = made.env | {
                k: v for k, v in os.environ.items() if gpu and k == "CUDA_VISIBLE_DEVICES"
            }
            yield Runtime(
                made.python, site, lambda argv, env, limit: box.run(argv, base | {**env}, limit)
            )


@contextlib.contextmanager
def current_runtime(wheel: Path, python: str | Path = sys.executable) -> Iterator[Runtime]:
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


def _declared_requirements(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        name = min((n for n in archive.namelist() if n.endswith(".dist-info/METADATA")), key=len)
        declared = email.message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
    return [line for line in declared if "extra ==" not in str(Requirement(line).marker)]


def _folders_with_others(
    folders: Sequence[Path], wheel: Path | None, links: Path
) -> tuple[Path, ...]:
    """Other projects' wheels. Without the project's own, its next build reuses the lock."""
    own = parse_wheel_filename(wheel.name)[0] if wheel else None
    for path in (path for folder in folders for path in folder.glob("*.whl")):
        if canonicalize_name(path.name.split("-")[0]) != own and not (links / path.name).exists():
            links.mkdir(exist_ok=True)
            (links / path.name).symlink_to(path.resolve())
    return (links,) if links.exists() else ()


def _members(wheel: Path) -> dict[str, Path]:
    """Each member's path under site-packages."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
    paths = {name: Path(re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name)) for name in names}
    return {name: p for name, p in paths.items() if not p.is_absolute() and ".." not in p.parts}


def _unpack(wheel: Path, site: Path) -> None:
    """Lay the files out as an installer does, without leaving a copy in uv's cache."""
    with zipfile.ZipFile(wheel) as archive:
        for name, relative in _members(wheel).items():
            (path := site / relative).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # It may be a hard link into uv's cache.
            with archive.open(name) as source, path.open("wb") as destination:
                shutil.copyfileobj(source, destination, 2**20)
            path.chmod(0o755 if archive.getinfo(name).external_attr >> 16 & 0o100 else 0o644)
