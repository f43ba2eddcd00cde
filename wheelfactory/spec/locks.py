"""The locks that `bump` writes: constraints/pinned*.txt, each a plain constraints file.

One file can hold one version of a package. So a matrix of several framework or CUDA versions has
a file for each, and pinned.txt then serves the builds that have no framework. Images have their
own, by device.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory import files
from wheelfactory.errors import InputError, shorten
from wheelfactory.spec.manifest import LOCK, Manifest
from wheelfactory.spec.target import Framework, Target, cuda_tag

HEADER = "# format = 1. Written by `wheelfactory bump`; state what you need in manifest.toml.\n"
MAIN = LOCK.name
Locks = Mapping[str, str]  # A file's name to its text.

_NAME = re.compile(r"pinned(?:-image-(?P<device>\w+))?(?P<parts>(?:-[\w.+]+)*)\.txt")


class NotLocked(InputError):
    """There are locks for several framework versions, and none for this one."""


def lock_name(asked: Target | None = None, device: str = "") -> str:
    """Such as pinned-torch2.11-cu128.txt, or pinned-image-gpu.txt."""
    parts = ["pinned"]
    if device:
        parts += ["image", device]
    if asked:
        parts += _parts(asked)
    return "-".join(parts) + ".txt"


def read_locks(folder: Path) -> dict[str, str]:
    """Those of the manifest in `folder`. A file that only has such a name is the user's own."""
    locks = {}
    for path in sorted((folder / LOCK.parent).glob("pinned*.txt")):
        if _NAME.fullmatch(path.name):
            text = files.read_text(path)
            if path.name == MAIN or text.startswith(HEADER):
                locks[path.name] = text
    return locks


def lock_for(manifest: Manifest, asked: Target, device: str = "") -> Path | None:
    """The lock of a pinned build, or with `device` of an image. None if there is no lock.

    `asked` has the frameworks and CUDA as the user gave them: a version may be a series, or empty.
    """
    name = choose(read_locks(manifest.folder), asked, device)
    return manifest.lock.with_name(name) if name else None


def choose(locks: Locks, asked: Target, device: str = "") -> str | None:
    """As `lock_for`, among these locks. Raises NotLocked."""
    rivals = [name for name in locks if _device(name) == device and name != MAIN]
    if device and not rivals:
        return choose(locks, asked)
    if device and len(rivals) == 1:
        return rivals[0]
    if not rivals or not (asked.frameworks or device):
        return MAIN if MAIN in locks else None

    pinned = {name: versions(locks[name]) for name in rivals}
    fitting = [n for n in rivals if all(_holds(pinned[n], each) for each in asked.frameworks)]
    if not fitting:
        wanted = " and ".join(f"{each.name} {each.version}".strip() for each in asked.frameworks)
        raise NotLocked(
            f"--mode pinned: there is no lock for {wanted}",
            "Add that version to wheelfactory.toml, and run `wheelfactory bump --relock`.",
        )

    def closeness(name: str) -> tuple[object, ...]:
        parts = set(name.removesuffix(".txt").split("-"))
        names_cuda = any(re.fullmatch(r"cu\d+", part) for part in parts)
        newest = [Version(pinned[name].get(each.package, "0")) for each in asked.frameworks]
        return len(parts & set(_parts(asked))), not names_cuda, newest

    return max(fitting, key=closeness)


def pins(text: str) -> list[Requirement]:
    """A lock's `name==version` lines."""
    found = []
    for line in text.splitlines():
        line = line.partition("#")[0].strip(" \t\\")
        if "==" not in line:
            continue
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            cause = f"the line {shorten(line)!r} of the lock is not a requirement"
            raise InputError(cause, "Correct it, or delete the lock and bump again.") from None
        requirement.name = canonicalize_name(requirement.name)
        if re.fullmatch(r"==[^=,*]+", str(requirement.specifier)):
            found.append(requirement)
    return found


def version_of(pin: Requirement) -> str:
    return str(pin.specifier).removeprefix("==")


def versions(text: str, target: Target | None = None) -> dict[str, str]:
    """By name. With a target, only the lines whose marker it meets."""
    found = {}
    for pin in pins(text):
        if not target or not pin.marker or pin.marker.evaluate(_marker_values(target)):
            found[pin.name] = version_of(pin)
    return found


def lock_text(lines: Iterable[str]) -> str:
    by_name = sorted(lines, key=lambda line: canonicalize_name(line.partition("==")[0]))
    return HEADER + "".join(f"{line}\n" for line in by_name)


def _marker_values(target: Target) -> dict[str, str]:
    python = target.python_version
    return {
        "python_version": python,
        "python_full_version": f"{python}.0",
        "platform_machine": target.machine,
    }


def _parts(asked: Target) -> list[str]:
    parts = [each.name + each.version for each in asked.frameworks if each.version]
    if asked.cuda:
        parts.append(cuda_tag(asked.cuda))
    return parts


def _device(name: str) -> str:
    match = _NAME.fullmatch(name)
    return (match and match["device"]) or ""


def _holds(pinned: Mapping[str, str], framework: Framework) -> bool:
    """A lock that lacks the framework, as when a base image brings it, does not rule it out."""
    if framework.package not in pinned:
        return True
    public = Framework(name=framework.name, version=framework.version.partition("+")[0])
    return SpecifierSet(public.specifier).contains(pinned[framework.package], prereleases=True)
