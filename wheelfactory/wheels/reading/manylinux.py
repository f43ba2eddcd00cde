"""The oldest Linux that a binary loads on, by auditwheel's policies."""

import functools
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from wheelfactory.wheels.reading.binaries import Binary

if TYPE_CHECKING:
    from auditwheel.policy import Policy

AIM = 28
"""torch's own floor. Here a glibc version is its minor number."""

LEGACY = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


def minor(glibc: str) -> int:
    return int(glibc.split(".")[1])


def glibc_of_tag(platform: str) -> int | None:
    found = re.match(r"manylinux_2_(\d+)_", platform)
    return int(found[1]) if found else LEGACY.get(platform.split("_")[0])


def is_system_library(soname: str, machine: str) -> bool:
    """Whether every manylinux system has it."""
    return soname.startswith("ld-linux") or soname in _policy(machine, AIM).whitelist


def floor(binaries: Iterable[Binary], machine: str) -> int | None:
    """The oldest glibc whose policy allows them all, or None if no policy does."""
    binaries = list(binaries)
    allows = (g for g in _policies(machine) if not any(too_new(b, machine, g) for b in binaries))
    return next(allows, None)


def platform_tag(binaries: Iterable[Binary], machine: str, glibc: str | None) -> str:
    """Choose the default tag if the binaries reach it, for a known name, else their floor."""
    oldest = floor(binaries, machine)
    aim = min(AIM, minor(glibc)) if glibc else AIM
    return f"linux_{machine}" if oldest is None else f"manylinux_2_{max(oldest, aim)}_{machine}"


def too_new(binary: Binary, machine: str, glibc: int) -> list[str]:
    """The symbol versions, and the private symbols, that a system with this glibc may lack."""
    policy = _policy(machine, glibc)
    asked = sorted({version for versions in binary.versions.values() for version in versions})
    found = [version for version in asked if not _allowed(version, policy, glibc)]
    for library in sorted(policy.blacklist.keys() & set(binary.needed)):
        found += sorted(policy.blacklist[library] & binary.symbols.undefined.keys())
    return found


def culprits(binary: Binary, machine: str, glibc: int) -> list[str]:
    """List the symbols that ask for each version in `too_new`, as `name@VERSION`."""
    if not (versions := too_new(binary, machine, glibc)):
        return []
    symbols = sorted(binary.symbols.undefined.items())
    named = {v: [f"{name}@{v}" for name, asks in symbols if asks == v] for v in versions}
    return [each for version in reversed(versions) for each in named[version] or [version]]


def _allowed(version: str, policy: "Policy", glibc: int) -> bool:
    if found := re.fullmatch(r"GLIBC_2\.(\d+)(\.\d+)?", version):  # Not every glibc has a policy.
        return int(found[1]) <= glibc
    family, _, number = version.partition("_")
    return family not in policy.symbol_versions or number in policy.symbol_versions[family]


def _policy(machine: str, glibc: int) -> "Policy":
    policies = _policies(machine)
    return policies[max((each for each in policies if each <= glibc), default=min(policies))]


@functools.cache
def _policies(machine: str) -> dict[int, "Policy"]:
    """List the manylinux policies, oldest first."""
    from auditwheel.architecture import Architecture
    from auditwheel.libc import Libc
    from auditwheel.policy import WheelPolicies

    policies = WheelPolicies(libc=Libc.GLIBC, arch=Architecture(machine))
    by_glibc = {glibc: each for each in policies if (glibc := glibc_of_tag(each.name))}
    return dict(sorted(by_glibc.items()))
