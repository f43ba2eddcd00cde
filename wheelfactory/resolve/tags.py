"""Which public wheels a target installs, by their tags."""

import functools
from collections.abc import Iterable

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
        tag = "-".join(wheel.filename.removesuffix(".whl").split("-")[-3:])  # It may be malformed.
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
