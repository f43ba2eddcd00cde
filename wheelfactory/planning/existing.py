"""Whether a build's wheel exists already, in the wheelhouse or on the index, and still counts."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.errors import InputError, WheelfactoryError
from wheelfactory.indexes import Index, IndexFile, open_index
from wheelfactory.indexes.downloads import downloaded
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.digest import former_digest, input_digest
from wheelfactory.spec.builds.provenance import Provenance
from wheelfactory.spec.options import IndexOptions, RunOptions
from wheelfactory.spec.targets.markers import marker_values
from wheelfactory.wheels.attestation import release_faults
from wheelfactory.wheels.attestation.statement import Statement, is_verified, read_statement
from wheelfactory.wheels.reading.archive import read_wheel


@dataclass(frozen=True)
class ExistingWheel:
    build: Build  # With the name that the wheel has.
    path: Path | None = None  # In the wheelhouse; or else
    file: IndexFile | None = None  # on the index.
    provenance: Provenance | None = None

    @property
    def filename(self) -> str:
        return self.file.filename if self.file else Path(self.path or "").name


def in_wheelhouse(build: Build, folder: Path, cache: Cache) -> Path | None:
    """Find the build's wheel in a folder, if it is whole and passed its checks."""
    wheels = (path for path in sorted(folder.glob("*.whl")) if build.is_made_by(path))
    return next((path for path in wheels if is_verified(path, cache)), None)


@dataclass
class WheelFinder:
    """Finds existing wheels. It asks the index once a project, and not after a failure."""

    run_options: RunOptions
    index_options: IndexOptions
    _files: dict[tuple[str, str], list[IndexFile]] = field(default_factory=dict)
    _failure: WheelfactoryError | None = None

    @functools.cached_property
    def index(self) -> Index | None:
        """The default index. There is none if several are configured and none was chosen."""
        has_one = self.index_options.to or len(self.index_options.indexes) < 2
        return open_index(None, self.index_options) if has_one else None

    def find(self, build: Build) -> ExistingWheel | None:
        """Find a wheel by its name, or by the first release's name for the same inputs."""
        if found := self._named(build):
            return found
        former = build.updated(digest=former_digest(build))
        if former.provenance.digest == build.provenance.digest:
            return None
        found = self._named(former)
        if found and found.provenance and _has_inputs_of(build, found.provenance):
            return found
        return None

    def why_superseded(self, build: Build, found: ExistingWheel) -> str | None:
        """Why a wheel of this build does not count, as the end of a sentence about that wheel."""
        if broken := broken_constraint(build, found.provenance):
            return f"was built with {broken}"
        return release_faults.possible_fault(
            found.filename,
            found.provenance,
            lambda: self.statement(found),
            lambda: self._on_disk(found),
        )

    def statement(self, found: ExistingWheel) -> Statement | None:
        if found.path:
            return read_statement(found.path, self.run_options.cache)
        assert self.index and found.file
        return self.index.statement(found.file)

    def _on_disk(self, found: ExistingWheel) -> Path:
        if found.path:
            return found.path
        assert self.index and found.file
        return downloaded(self.index, found.file, self.run_options.cache)

    def _named(self, build: Build) -> ExistingWheel | None:
        if path := in_wheelhouse(build, self.run_options.out, self.run_options.cache):
            return ExistingWheel(build, path=path, provenance=read_wheel(path).provenance)
        index = self.index
        if not index:
            return None
        for file in self._listed(index, build):
            if build.is_made_by(file.filename) and not index.refusal(file):
                return ExistingWheel(build, file=file, provenance=self._provenance(index, file))
        return None

    def _provenance(self, index: Index, file: IndexFile) -> Provenance | None:
        """Read provenance from the index, or from the wheel if the index keeps none."""
        if provenance := index.provenance(file):
            return provenance
        return read_wheel(downloaded(index, file, self.run_options.cache)).provenance

    def _listed(self, index: Index, build: Build) -> list[IndexFile]:
        key = project, channel = build.distribution, build.target.channel
        if self.index_options.offline and not index.simple_url(channel).startswith("file:"):
            return []
        if self._failure:
            raise self._failure
        if key not in self._files:
            try:
                self._files[key] = index.files(project, channel)
            except WheelfactoryError as error:
                self._failure = error
                raise
        return self._files[key]


def _has_inputs_of(build: Build, recorded: Provenance) -> bool:
    try:
        return input_digest(Build.from_provenance(recorded)) == input_digest(build)
    except InputError:
        return False


def broken_constraint(build: Build, recorded: Provenance | None) -> str | None:
    """Describe a constraint that an existing wheel breaks. A mode's are not in the digest."""
    if not recorded:
        return None
    used = dict(line.partition("==")[::2] for line in recorded.builder.requirements)
    for constraint in map(Requirement, build.constraints):
        version = used.get(canonicalize_name(constraint.name))
        if constraint.marker and not constraint.marker.evaluate(marker_values(build.target)):
            continue
        if version and not constraint.specifier.contains(version, prereleases=True):
            return f"{constraint.name} {version}, not {str(constraint.specifier).lstrip('=')}"
    return None
