"""Where a binary should look for its libraries: only in places relative to itself."""

import posixpath
import re
from collections.abc import Sequence

from wheelfactory.wheels.binaries import Binary
from wheelfactory.wheels.libraries import pip_folders

ORIGIN = re.compile(r"^\$(ORIGIN|\{ORIGIN\})(?=/|$)")


def foreign_entries(binary: Binary) -> list[str]:
    """Those that are absolute, or relative to the working directory."""
    return [entry for entry in binary.rpath if not ORIGIN.match(entry)]


def missing_pip_entries(binary: Binary, binaries: Sequence[Binary], cuda: str | None) -> list[str]:
    held = {each.name for each in binaries}
    wanted = [f for name in binary.needed if name not in held for f in pip_folders(name, cuda)]
    return _entries_for(binary, wanted)


def wanted_rpath(binary: Binary, binaries: Sequence[Binary], cuda: str | None) -> tuple[str, ...]:
    """Its own relative entries, then the way to the wheel's, torch's and NVIDIA's libraries."""
    kept = [entry for entry in binary.rpath if ORIGIN.match(entry)]
    siblings = []
    for name in binary.needed:
        folders = [str(b.installed.parent) for b in binaries if b.name == name and b.installed]
        siblings += [] if _searched(binary) & set(folders) else folders[:1]
    return (*kept, *_entries_for(binary, siblings), *missing_pip_entries(binary, binaries, cuda))


def _searched(binary: Binary) -> set[str]:
    """The folders that its entries name, relative to site-packages."""
    origin = str(binary.installed.parent) if binary.installed else "/"
    relative = filter(ORIGIN.match, binary.rpath)
    return {posixpath.normpath(origin + ORIGIN.sub("", entry)) for entry in relative}


def _entries_for(binary: Binary, folders: Sequence[str]) -> list[str]:
    if not binary.installed:  # A script's way to site-packages depends on the installer.
        return []
    missing = [folder for folder in dict.fromkeys(folders) if folder not in _searched(binary)]
    ways = [posixpath.relpath(f"/{folder}", f"/{binary.installed.parent}") for folder in missing]
    return [f"$ORIGIN/{way}".removesuffix("/.") for way in ways]
