"""What a target's installer would make of markers and of Requires-Python."""

import functools
import re
from collections.abc import Iterable, Mapping

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfactory.spec.targets.target import Target, python_version

_EXTRA = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']+)["']""")


def oldest_patch(python: str, requires_python: SpecifierSet) -> str | None:
    """The first release of a Python such as 3.12 that is allowed, if any is."""
    releases = (f"{python_version(python)}.{patch}" for patch in range(100))
    return next((each for each in releases if each in requires_python), None)


def marker_values(target: Target, requires_python: SpecifierSet | None = None) -> dict[str, str]:
    """The oldest patch release stands for all: what a marker adds for it harms no later one."""
    full = oldest_patch(target.python, requires_python or SpecifierSet())
    full = full or f"{target.python_version}.0"
    return {
        "implementation_name": "cpython",
        "implementation_version": full,
        "os_name": "posix",
        "platform_machine": target.machine,
        "platform_python_implementation": "CPython",
        "platform_release": "",
        "platform_system": "Linux",
        "platform_version": "",
        "python_full_version": full,
        "python_version": target.python_version,
        "sys_platform": "linux",
    }


def applies(marker: object, values: Mapping[str, str], extras: Iterable[str] = ()) -> bool:
    """Whether a marker holds for these values and extras.

    `extra == "a"` holds if `a` is among the extras, so that several can hold at once.
    """
    if not marker:
        return True
    active = set(map(canonicalize_name, extras))

    def settled(match: re.Match[str]) -> str:
        holds = (canonicalize_name(match[2]) in active) == (match[1] == "==")
        return "os_name == 'posix'" if holds else "os_name != 'posix'"

    return _parsed(_EXTRA.sub(settled, str(marker))).evaluate(dict(values))


@functools.cache
def _parsed(marker: str) -> Marker:
    return Marker(marker)
