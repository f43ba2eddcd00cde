"""Where a binary should look for its libraries: only in places relative to itself."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.reading import layout
from wheelfactory.wheels.reading.binaries import Binary
from wheelfactory.wheels.reading.libraries import pip_folders

ORIGIN = re.compile(r"^\$(ORIGIN|\{ORIGIN\})(?=/|$)")
SITE = layout.site_packages("3")
"""Folders here are relative to an environment's prefix, and name no one Python."""


def foreign_entries(binary: Binary) -> list[str]:
    """List the entries that are absolute, or relative to the working directory."""
    return [entry for entry in binary.rpath if not ORIGIN.match(entry)]


def missing_pip_entries(binary: Binary, binaries: Sequence[Binary], target: Target) -> list[str]:
    return _entries_for(binary, _pip_folders(binary, binaries, target))


def wanted_rpath(
    binary: Binary, binaries: Sequence[Binary], target: Target, more: Iterable[PurePosixPath] = ()
) -> tuple[str, ...]:
    """Compute the search path that a binary should have.

    Its own relative entries, then the way to the wheel's, torch's and NVIDIA's libraries.
    `more` are further folders under site-packages.
    """
    kept = [entry for entry in binary.rpath if ORIGIN.match(entry)]
    folders = [*_sibling_folders(binary, binaries), *_pip_folders(binary, binaries, target)]
    return (*kept, *_entries_for(binary, [*folders, *(SITE / folder for folder in more)]))


def links_into_site_packages(binary: Binary, binaries: Sequence[Binary], target: Target) -> bool:
    folders = [*_sibling_folders(binary, binaries), *_pip_folders(binary, binaries, target)]
    return any(folder.is_relative_to(SITE) for folder in folders)


def _folder(binary: Binary) -> PurePosixPath:
    return layout.location(binary.member).parent


def _sibling_folders(binary: Binary, binaries: Sequence[Binary]) -> list[PurePosixPath]:
    """Find the folders of the wheel's own libraries that a binary needs and would not find."""
    found = []
    for name in binary.needed:
        folders = [_folder(each) for each in binaries if each.name == name]
        if folders and _searched(binary).isdisjoint(folders):
            found.append(_folder(binary) if _folder(binary) in folders else folders[0])
    return found


def _pip_folders(binary: Binary, binaries: Sequence[Binary], target: Target) -> list[PurePosixPath]:
    held = {each.name for each in binaries}
    others = [name for name in binary.needed if name not in held]
    return [SITE / folder for name in others for folder in pip_folders(name, target.cuda)]


def _searched(binary: Binary) -> set[PurePosixPath]:
    """The folders that its entries name."""
    paths = (f"{_folder(binary)}/{ORIGIN.sub('', e)}" for e in binary.rpath if ORIGIN.match(e))
    return {PurePosixPath(posixpath.normpath(path)) for path in paths}


def _entries_for(binary: Binary, folders: Iterable[PurePosixPath]) -> list[str]:
    entries = []
    for folder in dict.fromkeys(folders):
        # From outside, the way into site-packages depends on the Python and the installer.
        is_reachable = binary.installed or not folder.is_relative_to(SITE)
        if is_reachable and folder not in _searched(binary):
            way = posixpath.relpath(f"/{folder}", f"/{_folder(binary)}")
            entries.append(f"$ORIGIN/{way}".removesuffix("/."))
    return entries
