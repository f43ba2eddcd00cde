"""The wheels on offer, and what is known of each: from its provenance, else from its name."""

import functools
import logging
import zipfile
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.indexes import Index, IndexFile, ranking
from wheelfactory.indexes.downloads import downloaded
from wheelfactory.spec.provenance import Provenance
from wheelfactory.spec.target import Framework, Target
from wheelfactory.wheels import release_faults
from wheelfactory.wheels.archive import read_wheel
from wheelfactory.wheels.kernels import kernels_of
from wheelfactory.wheels.statement import Statement, read_statement

log = logging.getLogger(__name__)

PARALLEL_REQUESTS = 8


@dataclass(frozen=True)
class Candidate:
    file: IndexFile
    provenance: Provenance | None = None  # Fetched only for a wheel that is about to be chosen.
    path: Path | None = None  # Set for a wheel that is in the wheelhouse, not on the index.

    @property
    def name(self) -> str:
        return self.file.project

    @functools.cached_property
    def version(self) -> Version:
        return Version(self.file.version)

    @property
    def tag(self) -> str:
        """Such as `cp312-cp312-manylinux_2_28_x86_64`."""
        return "-".join(self.file.filename.removesuffix(".whl").rsplit("-", 3)[1:])

    @property
    def target(self) -> Target | None:
        """None until provenance has been seen. The properties below then read the label."""
        return self.file.target

    @property
    def cuda(self) -> str | None:
        return ranking.cuda_of(self.file)

    @property
    def frameworks(self) -> tuple[Framework, ...]:
        return ranking.frameworks_of(self.file)

    @property
    def commit(self) -> str | None:
        return ranking.commit_of(self.file)

    @property
    def is_ours(self) -> bool:
        """A registry that fronts a public index lists public wheels too."""
        return bool(self.file.target_fields or "+" in self.file.version or self.file.build)


@dataclass
class Catalog:
    """An index, read once for each project, and perhaps wheels that are not published yet."""

    index: Index
    cache: Cache
    _listed: dict[str, list[Candidate]] = field(default_factory=dict)
    _known: dict[str, Candidate] = field(default_factory=dict)  # With provenance, by URL.
    _wheelhouses: dict[Path, Collection[str] | None] = field(default_factory=dict)
    _local: dict[Path, Candidate | None] = field(default_factory=dict)
    _faults: dict[str, str | None] = field(default_factory=dict)  # By URL.
    _warned: set[str] = field(default_factory=set)

    def wheels(self, project: str) -> list[Candidate]:
        """Those on the index, then those that only a wheelhouse has."""
        published = self.published(project)
        local = self._in_wheelhouses(project)
        if local:
            names = {wheel.file.filename for wheel in published}
            local = [wheel for wheel in local if wheel.file.filename not in names]
        return published + local

    def published(self, project: str) -> list[Candidate]:
        if project not in self._listed:
            found = [Candidate(file) for file in self.index.all_files(project)]
            self._listed[project] = [wheel for wheel in found if wheel.is_ours] or found
        return [self._known.get(wheel.file.url, wheel) for wheel in self._listed[project]]

    def held(self, projects: Iterable[str]) -> list[str]:
        """Those of many names for which the index has wheels of ours."""
        names = [name for name in projects if self._projects is None or name in self._projects]
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            listed = dict(zip(names, pool.map(self.published, names), strict=True))
        return [name for name in names if any(wheel.is_ours for wheel in listed[name])]

    @functools.cached_property
    def _projects(self) -> set[str] | None:
        try:
            return set(self.index.projects())
        except InputError:  # Some registries have no such list.
            return None

    def refusal(self, wheel: Candidate) -> str:
        """Why the trusted keys rule a wheel out. It costs a request."""
        return "" if wheel.path else self.index.refusal(wheel.file)

    def with_provenance(self, wheel: Candidate) -> Candidate:
        """A registry without a companion holds it only inside the wheel, so that is fetched."""
        if wheel.provenance or wheel.file.url in self._known:
            return self._known.get(wheel.file.url, wheel)
        file = wheel.file
        provenance = self.index.provenance(file)
        if not provenance or not file.sha256:
            path = self.download(wheel)
            archive = read_wheel(path)
            sha256 = file.sha256 or files.sha256(path)
            file = file._replace(sha256=sha256).with_torches_of(archive)
            provenance = archive.provenance
        self._known[file.url] = _described(file, provenance)
        return self._known[file.url]

    def with_kernels(self, wheel: Candidate) -> Candidate:
        """With the GPU code that its binaries hold. The wheel is fetched."""
        kernels = kernels_of(read_wheel(self.download(wheel)))
        wheel = replace(wheel, file=wheel.file._replace(kernels=kernels))
        if wheel.path:
            self._local[wheel.path] = wheel
        else:
            self._known[wheel.file.url] = wheel
        return wheel

    def possible_fault(self, wheel: Candidate) -> str | None:
        """Why an earlier release may have compiled it wrongly. `wheel` has its provenance."""
        file = wheel.file
        if file.url not in self._faults:
            self._faults[file.url] = release_faults.possible_fault(
                file.filename,
                wheel.provenance,
                lambda: self._statement(wheel),
                lambda: self.download(wheel),
            )
        return self._faults[file.url]

    def warn_of_fault(self, wheel: Candidate) -> None:
        """Say once that a wheel which is about to be taken should be built again."""
        fault = self.possible_fault(wheel)
        if fault and wheel.file.url not in self._warned:
            self._warned.add(wheel.file.url)
            fix = "Run the `wheelfactory build` that made it again, with --publish."
            log.warning("%s %s. %s", wheel.file.filename, fault, fix)

    def _statement(self, wheel: Candidate) -> Statement | None:
        if wheel.path:
            return read_statement(wheel.path, self.cache)
        return self.index.statement(wheel.file)

    def metadata(self, wheel: Candidate) -> str:
        """The text of the wheel's METADATA."""

        def fetch() -> str:
            if not wheel.path and (listed := self.index.metadata(wheel.file)):
                return listed.decode()
            with zipfile.ZipFile(self.download(wheel)) as archive:
                names = [name for name in archive.namelist() if name.count("/") == 1]
                [name] = [name for name in names if name.endswith(".dist-info/METADATA")]
                return archive.read(name).decode()

        # A file's content never changes, and may be on this machine: look it up offline too.
        key = wheel.file.sha256 or wheel.file.url
        return Cache(self.cache.root).remember("a wheel's metadata", key, fetch)

    def download(self, wheel: Candidate) -> Path:
        return wheel.path or downloaded(self.index, wheel.file, self.cache)

    def add_wheelhouse(self, folder: Path, projects: Collection[str] | None = None) -> None:
        """Offer the verified wheels in a folder, now and later: all, or those of these projects."""
        earlier = self._wheelhouses.get(folder, ())
        is_all = projects is None or earlier is None
        self._wheelhouses[folder] = None if is_all else {*(earlier or ()), *(projects or ())}

    def _in_wheelhouses(self, project: str) -> list[Candidate]:
        found = []
        for folder, projects in self._wheelhouses.items():
            if projects is None or project in projects:
                found += [path for path in sorted(folder.glob("*.whl")) if _is_of(path, project)]
        for path in found:
            if path not in self._local:
                self._local[path] = _verified(path, self.cache)
        return [wheel for path in found if (wheel := self._local[path])]


def _is_of(path: Path, project: str) -> bool:
    return path.name.partition("-")[0].lower().replace("_", "-").replace(".", "-") == project


def _verified(path: Path, cache: Cache) -> Candidate | None:
    statement = read_statement(path, cache)
    if not statement or not statement.passed:
        return None
    archive = read_wheel(path)
    if not archive.provenance or archive.provenance.source.dirty:
        return None
    file = IndexFile(path.name, path.resolve().as_uri(), statement.sha256)
    file = file.with_torches_of(archive)
    return _described(file, archive.provenance, path)


def _described(
    file: IndexFile, provenance: Provenance | None, path: Path | None = None
) -> Candidate:
    if provenance:
        file = file._replace(
            revision=provenance.revision,
            commit=provenance.source.commit,
            commit_time=provenance.source.commit_time,
            source_sha256=provenance.source.sha256,
            patched=bool(provenance.source.patches),
            options=provenance.options,
            reduced=provenance.reduced,
            target_fields=provenance.target.model_dump(),
            kernels=provenance.kernels or file.kernels,
        )
    return Candidate(file, provenance, path)
