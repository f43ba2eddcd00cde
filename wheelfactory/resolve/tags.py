"""Which public wheels a target installs, by their tags."""

import functools
from collections.abc import Iterable, Sequence

from packaging import tags
from packaging.version import Version

from wheelfactory.resolve.packages import File
from wheelfactory.spec.targets.target import NEWEST_GLIBC, Target
from wheelfactory.wheels.reading.manylinux import LEGACY

_OLD_PLATFORMS = {minor: name for name, minor in LEGACY.items()}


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
        rank = _rank(tag_of(wheel.filename), target)
        if rank is not None:
            ranked.append((rank, wheel))
    ranked.sort(key=lambda pair: pair[0])
    return tuple(wheel for _, wheel in ranked)


def glibc_needed(wheels: Sequence[File], target: Target) -> str | None:
    """The oldest glibc with which one of these wheels would fit a target that has an older one."""
    for minor in range(Version(target.glibc or NEWEST_GLIBC).minor, Version(NEWEST_GLIBC).minor):
        glibc = f"2.{minor + 1}"
        if fitting_wheels(wheels, target.model_copy(update={"glibc": glibc})):
            return glibc
    return None


def tag_of(filename: str) -> str:
    """The last three parts of a wheel's name, such as py3-none-any. They may be malformed."""
    return "-".join(filename.removesuffix(".whl").split("-")[-3:])


@functools.cache
def _rank(tag: str, target: Target) -> int | None:
    positions = _positions(target)
    own = tags.parse_tag(tag) if tag.count("-") == 2 else ()
    return min((positions[each] for each in own if each in positions), default=None)


@functools.cache
def _positions(target: Target) -> dict[tags.Tag, int]:
    return {tag: position for position, tag in enumerate(supported_tags(target))}
