"""The wheels that a project still names, which `prune` must spare.

Files are searched as text. A lock names a wheel by its file, its hash, its label or its commit in
every format, and so each of its platforms, extras and groups counts, with no target to choose.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.indexes.index_file import IndexFile
from wheelfactory.spec.manifest import Manifest
from wheelfactory.spec.requirements import read_requirements

MAX_BYTES = 2**28
_FILE = re.compile(r"(?<![\w.+!-])[\w.+!-]+\.whl|\b[0-9a-f]{64}\b")  # Its name, or its hash.
_LABELLED = re.compile(r"(?<![\w.!])\d[\w.!]*\+[\w.]*\w")
_EXACT = re.compile(r"(?<![\w.-])([\w.-]+)(?:\[[^\]]*\])? *===? *([\w.+!-]+)")
_COMMIT = re.compile(r"\b[0-9a-f]{40}\b")
_REF = re.compile(r"""git\+[^\s"'#]+@([^\s"'#;?]+)|\b(?:rev|tag|branch) *= *["']?([\w./-]+)""")
_SHORTEST_HASH = 7
_NEARBY = ("*/", "*/*/")
_USUAL_FILES = (
    *("*uv*.lock", "*pylock*.toml", "*poetry*.lock", "pyproject.toml"),
    *("*requirements*.txt", "*constraints*.txt", "requirements/*.txt", "pins*.txt"),
)


class Pins:
    """Each table leads to where the pin stands, such as FILE:LINE."""

    def __init__(self) -> None:
        self._exact: dict[str, str] = {}  # File names, hashes, labelled versions and commits.
        self._versions: dict[str, dict[Version, str]] = {}  # By project.
        self._short_hashes: dict[str, str] = {}
        self.refs: set[str] = set()  # The branches and tags that a requirement follows.

    def where(self, file: IndexFile) -> str | None:
        """Where the wheel is pinned. `==1.0` matches every label, so it pins them all."""
        for name in (file.filename, file.sha256, file.version, file.commit):
            if name in self._exact:
                return self._exact[name]
        for start, where in self._short_hashes.items():
            if file.commit and file.commit.startswith(start):
                return where
        if versions := self._versions.get(file.project):
            own = Version(file.version)
            return versions.get(own) or versions.get(Version(own.public))
        return None

    def add_file(self, path: Path) -> None:
        """A lock, a pyproject.toml, or a requirements file with all that it includes."""
        if path.suffix.lower() in (".lock", ".toml", ".json"):
            self.add_text(files.read_text(path, MAX_BYTES), str(path))
            return
        for line in read_requirements([path]):
            self.add_text(" ".join([line.text, *line.hashes]), line.where)
            if not line.requirement:
                continue
            for clause in line.requirement.specifier:  # As in toy<2,==1.0.
                if clause.operator in ("==", "==="):
                    self._add_version(line.requirement.name, clause.version, line.where)

    def add_found_file(self, path: Path) -> None:
        """Add the pins of a file that nobody named, and that may be another tool's."""
        try:
            self.add_file(path)
        except InputError:
            self.add_text(path.read_text(errors="replace"), str(path))

    def add_manifest(self, manifest: Manifest) -> None:
        for entry in (*manifest.sources.values(), *manifest.dependencies.values()):
            if entry.commit:
                self._exact.setdefault(entry.commit, str(manifest.path))
            if entry.ref:
                self.refs.add(entry.ref)
        self.add_text("\n".join(manifest.requirements), str(manifest.path))

    def add_text(self, text: str, where: str) -> None:
        text = unquote(text)
        for pattern in (_FILE, _LABELLED, _COMMIT):
            for name in pattern.findall(text):
                self._exact.setdefault(name, where)
        for name, version in _EXACT.findall(text):
            self._add_version(name, version, where)
        for ref in map("".join, _REF.findall(text)):
            if re.fullmatch(rf"[0-9a-fA-F]{{{_SHORTEST_HASH},40}}", ref):
                self._short_hashes.setdefault(ref.lower(), where)
            else:
                self.refs.add(ref)

    def _add_version(self, name: str, version: str, where: str) -> None:
        try:
            exact = Version(version)
        except InvalidVersion:  # Such as 1.*, which pins no wheel.
            return
        self._versions.setdefault(canonicalize_name(name), {}).setdefault(exact, where)


def pins_of_project(
    project: Path,
    named: Sequence[Path],
    others: Sequence[Path],
    manifest: Manifest | None,
    image_folders: Sequence[Path],
) -> Pins:
    """The pins of these files, of the manifest, and of what lies nearby.

    :param named: Files that must be there and be valid.
    :param others: Files that count if they are there.
    """
    for folder in image_folders:
        if not (folder / "modes").is_dir():
            raise InputError(f"{folder} is not an image's folder", "Name one that `image` wrote.")
    pins = Pins()
    for path in named:
        pins.add_file(path)

    found = [*others, *_nearby_files(project, image_folders)]
    if manifest:
        pins.add_manifest(manifest)
        found += [manifest.folder / path for path in manifest.requirement_files]
        for pattern in (f"{manifest.lock.stem}*", "pylock*"):
            found += sorted(manifest.lock.parent.glob(pattern))
    for path in filter(Path.is_file, dict.fromkeys(found)):
        pins.add_found_file(path)
    return pins


def _nearby_files(project: Path, image_folders: Sequence[Path]) -> Iterator[Path]:
    folders = [folder for depth in _NEARBY for folder in sorted(project.glob(depth))]
    for folder in (project, Path.cwd(), *folders, *image_folders):
        for pattern in (*_USUAL_FILES, "modes/*/*.json", "modes/*/*.txt"):
            yield from sorted(folder.glob(pattern))
