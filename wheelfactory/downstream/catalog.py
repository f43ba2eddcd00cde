"""The wheels on offer, and what is known of each: from its provenance, else from its name."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.indexes import Index, IndexFile
from wheelfactory.spec.provenance import Provenance
from wheelfactory.spec.target import Framework, Target
from wheelfactory.wheels.archive import read_wheel
from wheelfactory.wheels.statement import read_statement

FRAMEWORK = re.compile(r"\btorch\d+\.\d+|\b(?:jax|paddle)\d+\.\d+\.\d+")


@dataclass(frozen=True)
class Candidate:
    file: IndexFile
    provenance: Provenance | None = None
    path: Path | None = None  # Set for a wheel that is in the wheelhouse, not on the index.

    @property
    def name(self) -> str:
        return self.file.project

    @cached_property
    def version(self) -> Version:
        return Version(self.file.version)

    @property
    def tag(self) -> str:
        """Such as `cp312-cp312-manylinux_2_28_x86_64`."""
        return "-".join(self.file.filename.removesuffix(".whl").rsplit("-", 3)[1:])

    @cached_property
    def target(self) -> Target | None:
        """None until provenance has been seen. The properties below then read the label."""
        return self.file.target

    @property
    def cuda(self) -> str | None:
        match = re.search(r"\bcu(1\d)(\d)", self._words)
        return self.target.cuda if self.target else match and f"{match[1]}.{match[2]}"

    @cached_property
    def frameworks(self) -> tuple[Framework, ...]:
        if self.target:
            return self.target.frameworks
        found = dict(re.findall(r"([a-z]+)(\S+)", " ".join(FRAMEWORK.findall(self._words))))
        return tuple(Framework(name=name, version=version) for name, version in found.items())

    @property
    def commit(self) -> str | None:
        match = re.search(r"\bg([0-9a-f]{7})\b", self._words)
        return self.file.commit if self.target else match and match[1]

    @property
    def age(self) -> tuple[int, ...]:
        """The label's numbers, then the revision: higher for a later commit or revision."""
        numbers = re.findall(r"\b\d+\b", FRAMEWORK.sub("", self.version.local or ""))
        unlabelled = (self.file.commit_time, self.file.build[0]) if self.file.build else ()
        return (*map(int, numbers), *unlabelled)

    @property
    def is_ours(self) -> bool:
        """A registry that fronts a public index lists public wheels too."""
        return bool(self.target or self.version.local or self.file.build)

    @property
    def _words(self) -> str:
        return f"{self.version.local or ''} {self.file.channel or ''}"


@dataclass
class Catalog:
    """An index, read once for each project, and perhaps wheels that were just built."""

    index: Index
    cache: Cache
    local: list[Candidate] = field(default_factory=list)
    _listed: dict[str, list[Candidate]] = field(default_factory=dict)
    _known: dict[str, Candidate] = field(default_factory=dict)

    def wheels(self, project: str) -> list[Candidate]:
        if project not in self._listed:
            found = [Candidate(file) for file in self.index.all_files(project)]
            self._listed[project] = [wheel for wheel in found if wheel.is_ours] or found
        listed = [self._known.get(wheel.file.url, wheel) for wheel in self._listed[project]]
        return listed + [wheel for wheel in self.local if wheel.name == project]

    def with_provenance(self, wheel: Candidate) -> Candidate:
        """A registry without a companion holds it only inside the wheel, so that is fetched."""
        if wheel.provenance or wheel.file.url in self._known:
            return self._known.get(wheel.file.url, wheel)
        file, made = wheel.file, self.index.provenance(wheel.file)
        if not made or not file.sha256:
            path = self.download(wheel)
            file = file._replace(sha256=file.sha256 or files.sha256(path))
            made = read_wheel(path).provenance
        self._known[file.url] = _described(file, made)
        return self._known[file.url]

    def download(self, wheel: Candidate) -> Path:
        def fetch(folder: Path) -> None:
            folder.mkdir()
            self.index.download(wheel.file, folder)

        key = [wheel.file.filename, wheel.file.sha256 or wheel.file.url]
        return wheel.path or self.cache.entry("downloads", key, fetch) / wheel.file.filename

    def add_wheelhouse(self, folder: Path, projects: Sequence[str]) -> None:
        """Offer the verified wheels of these projects that are in a folder."""
        for path in sorted(folder.glob("*.whl")):
            file = IndexFile(path.name, path.resolve().as_uri())
            if file.project in projects and (proof := read_statement(path)) and proof.passed:
                file = file._replace(sha256=proof.sha256)
                if (made := read_wheel(path).provenance) and not made.source.dirty:
                    self.local.append(_described(file, made, path))


def _described(file: IndexFile, made: Provenance | None, path: Path | None = None) -> Candidate:
    if made:
        file = file._replace(
            commit=made.source.commit,
            commit_time=made.source.commit_time,
            options=made.options,
            reduced=made.reduced,
            target_fields=made.target.model_dump(),
        )
    return Candidate(file, made, path)
