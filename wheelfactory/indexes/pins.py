"""The wheels that a project still names, which `prune` must spare."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.indexes.index_file import IndexFile
from wheelfactory.spec.manifest import Manifest, find_manifest
from wheelfactory.spec.requirements import Line, read_requirements
from wheelfactory.spec.settings import Settings

_WHEEL = re.compile(r"[\w.+!-]+\.whl")
_EXACT = re.compile(r"([\w.-]+)(?:\[[^\]]*\])?===?([\w.+!-]+)")
_IMAGE_FOLDERS = ("*/modes", "*/*/modes")


class Pins:
    """Each table leads to where the pin stands, such as FILE:LINE."""

    def __init__(self) -> None:
        self._filenames: dict[str, str] = {}
        self._versions: dict[str, dict[Version, str]] = {}  # By project.
        self._commits: dict[str, str] = {}

    def where(self, file: IndexFile) -> str | None:
        """Where the wheel is pinned. `==1.0` matches every label, so it pins them all."""
        found = self._filenames.get(file.filename) or self._commits.get(file.commit or "")
        if found or file.project not in self._versions:
            return found
        versions, own = self._versions[file.project], Version(file.version)
        return versions.get(own) or versions.get(Version(own.public))

    def add_lines(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._add_filenames(line.text, line.where)
            if line.requirement:
                for clause in line.requirement.specifier:
                    if clause.operator in ("==", "==="):
                        self._add_version(line.requirement.name, clause.version, line.where)

    def add_manifest(self, manifest: Manifest) -> None:
        for entry in (*manifest.sources.values(), *manifest.dependencies.values()):
            if entry.commit:
                self._commits.setdefault(entry.commit, str(manifest.path))

    def add_text(self, path: Path) -> None:
        """Any pin or wheel's name in a file that we wrote, whichever format it had then."""
        text = files.read_text(path)
        self._add_filenames(text, str(path))
        for name, version in _EXACT.findall(text):
            self._add_version(name, version, str(path))

    def _add_filenames(self, text: str, where: str) -> None:
        for filename in _WHEEL.findall(unquote(text)):
            self._filenames.setdefault(filename, where)

    def _add_version(self, name: str, version: str, where: str) -> None:
        try:
            exact = Version(version)
        except InvalidVersion:  # Such as 1.*, which pins no wheel.
            return
        self._versions.setdefault(canonicalize_name(name), {}).setdefault(exact, where)


def pins_of_project(settings: Settings, image_folders: Sequence[Path] = ()) -> Pins:
    """The constraints, the manifest with its locks, and the plans of the project's images."""
    pins = Pins()
    pins.add_lines(read_requirements(settings.constraints))
    if manifest := find_manifest(settings.manifest, settings.project):
        pins.add_manifest(manifest)
        for lock in sorted(manifest.lock.parent.glob(f"{manifest.lock.stem}*")):
            if lock.is_file():
                pins.add_text(lock)
    for folder in image_folders:
        if not (folder / "modes").is_dir():
            raise InputError(f"{folder} is not an image's folder", "Name one that `image` wrote.")
    nearby = [path for pattern in _IMAGE_FOLDERS for path in settings.project.glob(pattern)]
    for modes in (*(folder / "modes" for folder in image_folders), *sorted(nearby)):
        for plan in sorted([*modes.glob("*/*.json"), *modes.glob("*/*.txt")]):
            pins.add_text(plan)
    return pins
