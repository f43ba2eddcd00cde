"""Installed packages that pass from one task to the next.

torch is 20,000 files. Even as hard links, making and deleting them costs seconds, twice a build.
A sandbox sees them read-only, so when a task ends its folder can be renamed into the cache whole.
"""

import contextlib
import csv
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.environments.confinement.sandbox import Sandbox
from wheelfactory.environments.uv.installer import Installer
from wheelfactory.spec.targets.wheel_name import project_of

log = logging.getLogger(__name__)
LIBRARY = re.compile(r"\.(so(\.\d+)*|a)$")


@contextlib.contextmanager
def borrowed(
    sandbox: Sandbox,
    installer: Installer,
    locked: Sequence[str],
    adding: frozenset[str] = frozenset(),
) -> Iterator[None]:
    """Put `locked` in the sandbox's `site`. The caller may add the top-level names `adding`."""
    site, pool = sandbox.folder / "site", sandbox.cache.folder("sites")
    key = files.digest([locked, installer.identity(), sandbox.executor.machine])[:20]
    if not _take_spare(pool, key, site, locked):
        install(sandbox, installer, locked)
    own = set(os.listdir(site))
    yield
    # A local wheel can be built again under the same version.
    is_reusable = not installer.find_links and not any("file:" in line for line in locked)
    if is_reusable and sandbox.confinement != "none" and own.isdisjoint(adding):
        for name in set(os.listdir(site)) - own:
            files.remove(site / name)
        os.utime(site)
        with contextlib.suppress(OSError):
            site.rename(pool / f"{key}-{os.urandom(4).hex()}")


def install(sandbox: Sandbox, installer: Installer, locked: Sequence[str]) -> None:
    """Put `locked` in the sandbox's `site`, for good."""
    site = sandbox.folder / "site"
    installer.install(locked, site)
    if damaged := _damaged(site):
        log.warning("the cached files of %s are damaged, and are fetched again", ", ".join(damaged))
        installer.forget(damaged)
        files.remove(site)
        installer.install(locked, site)
    if sandbox.executor.emulates(installer.target):
        _make_tools_native(site, installer, locked, sandbox.executor.machine)


def _take_spare(pool: Path, key: str, site: Path, locked: Sequence[str]) -> bool:
    for spare in pool.glob(f"{key}-*"):
        try:
            spare.rename(site)
        except OSError:
            continue  # Another run was quicker.
        if len(_distributions(site)) >= len(locked) and not _damaged(site):
            return True
        files.remove(site)
    return False


def _distributions(site: Path) -> dict[str, Path]:
    """Map each distribution's normalised name to its .dist-info folder."""
    return {project_of(path.name): path for path in site.glob("*.dist-info")}


def _record(info: Path) -> Iterator[tuple[str, int]]:
    """The path and size of each of a distribution's files."""
    with (info / "RECORD").open(encoding="utf-8", newline="") as file:
        for path, _, size in csv.reader(file):
            if size:
                yield path, int(size)


def _damaged(site: Path) -> list[str]:
    """The distributions that lack a file, or have one cut short."""
    damaged = set()
    smallest: dict[str, tuple[int, str]] = {}  # Two distributions can have a file of one name.
    for name, info in _distributions(site).items():
        try:
            for path, size in _record(info):
                smallest[path] = min(smallest.get(path, (size, name)), (size, name))
        except (OSError, ValueError):
            damaged.add(name)
    for path, (size, name) in smallest.items():
        try:
            is_whole = os.stat(f"{site}/{path}").st_size >= size
        except OSError:
            is_whole = False
        if not is_whole:
            damaged.add(name)
    return sorted(damaged)


def _make_tools_native(
    site: Path, installer: Installer, locked: Sequence[str], machine: str
) -> None:
    """Swap wheels that are only programs, such as cmake's, for those that need no emulator."""
    tools = {}
    for name, info in _distributions(site).items():
        paths = [path for path, _ in _record(info)]
        is_for_target = installer.target.machine in (info / "WHEEL").read_text(errors="replace")
        has_programs = any(path.startswith("bin/") for path in paths)
        if is_for_target and has_programs and not any(map(LIBRARY.search, paths)):
            tools[name] = [*paths, info.name]
    for paths in tools.values():
        for path in paths:
            files.remove(site / path)
    lines = [line for line in locked if canonicalize_name(re.split("[=@ ]", line)[0]) in tools]
    native = replace(installer, target=installer.target.model_copy(update={"machine": machine}))
    native.install(lines, site)
