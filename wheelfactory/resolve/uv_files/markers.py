"""Markers for the targets that take our wheels, and for all other machines.

They are spelled with the value first, as nobody else does. That is how our lines are found again,
wherever uv or a formatter has moved them.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from wheelfactory.spec.targets.markers import marker_values, oldest_patch
from wheelfactory.spec.targets.target import Target

_HERE = "'linux' == sys_platform and (('"
_ELSEWHERE = "'linux' != sys_platform or (('"
_SYSTEMS = (
    *(("linux", "Linux", "posix", machine) for machine in ("x86_64", "aarch64", "ppc64le")),
    *(("darwin", "Darwin", "posix", machine) for machine in ("x86_64", "arm64")),
    ("win32", "Windows", "nt", "AMD64"),
)

NEVER = "platform_release == 'never'"
"""uv resolves a requirement with this marker, and so obeys its version, but never installs it."""


class Platform(NamedTuple):
    """As much of a target as a marker can tell."""

    python: str
    machine: str

    def __str__(self) -> str:
        return f"Python {self.python} on {self.machine}"


def here(platforms: Iterable[Platform], within: str = "") -> str:
    """The marker that holds wherever `within` does, on only these platforms."""
    terms = []
    for machine, pythons in _by_machine(platforms):
        any_python = " or ".join(f"python_version == '{each}'" for each in pythons)
        terms.append(f"('{machine}' == platform_machine and ({any_python}))")
    marker = f"'linux' == sys_platform and ({' or '.join(terms)})"
    return f"({within}) and ({marker})" if within else marker


def elsewhere(platforms: Iterable[Platform], within: str = "") -> str:
    """The marker that holds wherever `within` does, except on these platforms."""
    terms = []
    for machine, pythons in _by_machine(platforms):
        no_python = " and ".join(f"python_version != '{each}'" for each in pythons)
        terms.append(f"('{machine}' != platform_machine or ({no_python}))")
    marker = f"'linux' != sys_platform or ({' and '.join(terms)})"
    return f"({within}) and ({marker})" if within else marker


def usual_machines(requires_python: SpecifierSet) -> Iterator[dict[str, str]]:
    """The marker values of each usual system and processor, with each Python that is allowed."""
    pythons = [f"3.{minor}" for minor in range(8, 17)]
    for python in filter(lambda each: oldest_patch(each, requires_python), pythons):
        values = marker_values(Target(python=python, machine="x86_64"), requires_python)
        for system in _SYSTEMS:
            keys = ("sys_platform", "platform_system", "os_name", "platform_machine")
            yield values | dict(zip(keys, system, strict=True))


def is_here(text: str) -> bool:
    return _HERE in text


def is_elsewhere(text: str) -> bool:
    return _ELSEWHERE in text


def is_ours(text: str) -> bool:
    """Whether a marker, a requirement or a whole file holds a marker of ours."""
    return is_here(text) or is_elsewhere(text)


def original(marker: str) -> str:
    """The `within` of a marker that `here` or `elsewhere` made."""
    within = re.match(rf"\((.*)\) and \(({re.escape(_HERE)}|{re.escape(_ELSEWHERE)})", marker)
    return within[1] if within else ""


def _by_machine(platforms: Iterable[Platform]) -> Iterator[tuple[str, list[str]]]:
    ordered = sorted(set(platforms))
    for machine in sorted({each.machine for each in ordered}):
        yield machine, [each.python for each in ordered if each.machine == machine]
