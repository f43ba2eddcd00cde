"""Programs from conda-forge. A list of specs is solved once; its prefix then holds the lock."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import BuildError, InputError
from wheelfactory.spec.target import Target, host_machine

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
PIN = re.compile(r"^([\w.-]+)=([\w.!+]+)=([\w.+]+)$")
LOCK = "wheelfactory-lock.json"
PYTHON_SEEN_AT = Path("/wheelfactory/python")


@dataclass(frozen=True)
class Prefix:
    path: Path

    @property
    def pins(self) -> tuple[str, ...]:
        """Every package, as a spec that selects exactly it."""
        return tuple(json.loads((self.path / LOCK).read_text()))


def prefix(
    specs: Sequence[str],
    machine: str,
    cache: Cache,
    *,
    seen_at: Path | None = None,
    adapt: Callable[[Path], None] | None = None,
) -> Prefix:
    """Install `specs`, to be run from `seen_at`. `adapt` edits the prefix while it is new."""
    key = [sorted(specs), machine, str(seen_at)]
    if all(map(PIN.fullmatch, specs)):  # From a provenance: the prefix that made it may be here.
        here = (Prefix(lock.parent) for lock in cache.folder("toolchains").glob(f"[!.]*/{LOCK}"))
        if same := next((each for each in here if each.pins == tuple(sorted(specs))), None):
            return same

    def make(partial: Path) -> None:
        cache.require_network(f"the conda environment {' '.join(specs[:6])}")
        final = seen_at or partial.with_name(files.digest(key)[:20])
        pins = asyncio.run(_install(specs, machine, partial, final))
        if adapt:
            adapt(partial)
        (partial / LOCK).write_text(json.dumps(sorted(pins)))

    return Prefix(cache.entry("toolchains", key, make))


def tool(spec: str, cache: Cache) -> Path:
    """The prefix of a program for this machine. `spec` may hold several, split by spaces."""
    return prefix(spec.split(), host_machine(), cache).path


def python_specs(target: Target) -> list[str]:
    abi = f"python_abi {target.python_version}.* *_{target.python_tag}"  # Not PyPy's.
    return [f"python={target.python_version}", abi]


def python(specs: Sequence[str], machine: str, cache: Cache) -> Prefix:
    return prefix(specs, machine, cache, seen_at=PYTHON_SEEN_AT)


def as_of(day: date | None, specs: Sequence[str], machine: str, cache: Cache) -> Sequence[str]:
    """The exact packages that `specs` meant when that day began. With no day, `specs`."""
    if not day:
        return specs

    def solve() -> list[str]:
        try:
            return _pins(asyncio.run(_solve(specs, machine, datetime.combine(day, time()))))
        except InputError as error:
            fix = "If it came out later, move `conda-date` in the manifest."
            raise InputError(f"as of {day}, {error.cause}", fix) from None

    return cache.remember(f"conda-forge as of {day}", [sorted(specs), machine], solve)


def first_day_with(pins: Sequence[str], machine: str, cache: Cache) -> date:
    """The first day at whose start conda-forge had all of these exact packages."""

    def look_up() -> str:
        records = asyncio.run(_solve(pins, machine))
        stamps = (each.indexed_timestamp or each.timestamp for each in records)
        return str(max(filter(None, stamps)).date() + timedelta(days=1))

    return date.fromisoformat(cache.remember("the age of the compilers", sorted(pins), look_up))


async def _solve(specs: Sequence[str], machine: str, before: datetime | None = None) -> list[Any]:
    import rattler

    build = rattler.BuildString("0")
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}.items()
    ]
    with _explained(specs, machine):
        return await rattler.solve(
            [os.environ.get("WHEELFACTORY_CONDA_CHANNEL", "conda-forge")],
            [PIN.sub(r"\1 ==\2 \3", spec) for spec in specs],
            platforms=[rattler.Subdir(SUBDIRS[machine]), "noarch"],
            virtual_packages=virtual,
            exclude_newer=before,
        )


async def _install(specs: Sequence[str], machine: str, path: Path, final: Path) -> list[str]:
    import rattler

    records = await _solve(specs, machine)
    with _explained(specs, machine):
        await rattler.install(
            records,
            path,
            cache_dir=path.with_name(".packages"),
            platform=rattler.Subdir(SUBDIRS[machine]),
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=final,
        )
    return _pins(records)


def _pins(records: Sequence[Any]) -> list[str]:
    return [f"{each.name.normalized}={each.version}={each.build}" for each in records]


@contextlib.contextmanager
def _explained(specs: Sequence[str], machine: str) -> Iterator[None]:
    from rattler import exceptions

    try:
        yield
    except (exceptions.SolverError, exceptions.InvalidMatchSpecError) as error:
        raise InputError(
            f"conda-forge has no {' '.join(specs)} for {machine}:\n{error}",
            "Choose another version, or use your own toolkit with --toolchain system.",
        ) from None
    except Exception as error:  # rattler's exceptions share no base class.
        raise BuildError(
            f"cannot install from conda-forge: {error}",
            "Check the network, or name a mirror in WHEELFACTORY_CONDA_CHANNEL.",
        ) from error
