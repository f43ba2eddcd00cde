"""What a target's installer would make of markers, Requires-Python and wheel tags."""

import functools
import re
from collections.abc import Iterable, Mapping

from packaging import tags
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory.resolve.packages import File
from wheelfactory.spec.target import NEWEST_GLIBC, Target

_OLD_PLATFORMS = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_EXTRA = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']+)["']""")


def oldest_patch(target: Target, requires_python: SpecifierSet) -> str | None:
    """The first release of the target's Python that is allowed, such as 3.12.0, if any is."""
    releases = (f"{target.python_version}.{patch}" for patch in range(100))
    return next((each for each in releases if each in requires_python), None)


def marker_values(target: Target, requires_python: SpecifierSet | None = None) -> dict[str, str]:
    """The oldest patch release stands for all: what a marker adds for it harms no later one."""
    full = oldest_patch(target, requires_python or SpecifierSet()) or f"{target.python_version}.0"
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
    """`extra == "a"` holds if `a` is among the extras, so that several can hold at once."""
    if not marker:
        return True
    active = set(map(canonicalize_name, extras))

    def settled(match: re.Match[str]) -> str:
        holds = (canonicalize_name(match[2]) in active) == (match[1] == "==")
        return "os_name == 'posix'" if holds else "os_name != 'posix'"

    return _parsed(_EXTRA.sub(settled, str(marker))).evaluate(dict(values))


@functools.cache
def supported_tags(target: Target) -> tuple[tags.Tag, ...]:
    """The best first, as installers order them."""
    platforms = []
    for minor in range(Version(target.glibc or NEWEST_GLIBC).minor, 4, -1):
        platforms.append(f"manylinux_2_{minor}_{target.machine}")
        if minor in _OLD_PLATFORMS:
            platforms.append(f"{_OLD_PLATFORMS[minor]}_{target.machine}")
    platforms.append(f"linux_{target.machine}")
    version = Version(target.python_version).release
    return (
        *tags.cpython_tags(version, [target.python_tag], platforms),
        *tags.compatible_tags(version, target.interpreter_tag, platforms),
    )


def fitting_wheels(wheels: Iterable[File], target: Target) -> tuple[File, ...]:
    """Those that install on the target, the best first."""
    ranked = []
    for wheel in wheels:
        tag = "-".join(wheel.filename.removesuffix(".whl").split("-")[-3:])
        rank = _rank(tag, target)
        if rank is not None:
            ranked.append((rank, wheel))
    ranked.sort(key=lambda pair: pair[0])
    return tuple(wheel for _, wheel in ranked)


@functools.cache
def _rank(tag: str, target: Target) -> int | None:
    positions = _positions(target)
    own = tags.parse_tag(tag) if tag.count("-") == 2 else ()
    return min((positions[each] for each in own if each in positions), default=None)


@functools.cache
def _positions(target: Target) -> dict[tags.Tag, int]:
    return {tag: position for position, tag in enumerate(supported_tags(target))}


@functools.cache
def _parsed(marker: str) -> Marker:
    return Marker(marker)
