"""Our wheels as one image sees them: without those that its mode or its pins rule out."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfactory.downstream.catalog import Candidate, Catalog
from wheelfactory.downstream.environment import Environment
from wheelfactory.downstream.fit import fits
from wheelfactory.downstream.own_wheels import IndexOffers
from wheelfactory.downstream.supplier import Supplier
from wheelfactory.downstream.wanted import WantedPackage
from wheelfactory.errors import InputError
from wheelfactory.project import Package, Resolution, resolve
from wheelfactory.project.metadata import Metadata
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.target import Target


@dataclass
class ImageCatalog(Catalog):
    """The tables are by project."""

    sources: dict[str, SourceRecord] = field(default_factory=dict)
    versions: dict[str, Version] = field(default_factory=dict)  # With the label.
    hashes: dict[str, set[str]] = field(default_factory=dict)  # Of the wheel, or of its sdist.
    # For these, the wheelhouse counts as the index does: no public package may fill their place.
    unpublished: set[str] = field(default_factory=set)
    environment: Environment | None = None  # As far as it is known before resolving.
    wheelhouse_first: bool = False  # Of a source that was just built, no other wheel counts.

    @classmethod
    def over(cls, catalog: Catalog) -> "ImageCatalog":
        """It shares what `catalog` has read, and its wheelhouses."""
        return cls(**{each.name: getattr(catalog, each.name) for each in fields(Catalog)})

    def wheels(self, project: str) -> list[Candidate]:
        return list(filter(self._allows, super().wheels(project)))

    def published(self, project: str) -> list[Candidate]:
        wheels = super().published(project)
        if project in self.unpublished:
            names = {wheel.file.filename for wheel in wheels}
            wheels += [w for w in self._in_wheelhouses(project) if w.file.filename not in names]
        return self._of_fitting_versions(list(filter(self._allows, wheels)))

    def held(self, projects: Iterable[str]) -> list[str]:
        names = list(projects)
        local = [name for name in names if name in self.unpublished and self.published(name)]
        return list(dict.fromkeys([*super().held(names), *local]))

    def _of_fitting_versions(self, wheels: list[Candidate]) -> list[Candidate]:
        """The resolver takes the newest version, which may be built only for other images."""
        if not self.environment:
            return wheels
        fitting = {
            wheel.version.public
            for wheel in wheels
            if fits(wheel, _any_like(wheel), self.environment)
        }
        return [wheel for wheel in wheels if wheel.version.public in fitting] or wheels

    def _allows(self, wheel: Candidate) -> bool:
        if self.versions.get(wheel.name, wheel.version) != wheel.version:
            return False
        if hashes := self.hashes.get(wheel.name):
            file = wheel.file if wheel.file.target_fields else self.with_provenance(wheel).file
            if hashes.isdisjoint([file.sha256, file.source_sha256]):
                return False
        source = self.sources.get(wheel.name)
        if source and self.wheelhouse_first:
            built = {each.file.filename for each in self._in_wheelhouses(wheel.name)}
            if built and wheel.file.filename not in built:
                return False
        if source and source.commit and (wheel.commit or wheel.target):
            return source.commit.startswith(wheel.commit or "none")
        return True


@dataclass(frozen=True)
class _CautiousOffers(IndexOffers):
    """Asking an sdist can take minutes, and uv may try a hundred old ones before it gives up."""

    known_sdists: Collection[str] = ()  # Each NAME==VERSION.

    def metadata(self, package: Package, target: Target) -> Metadata | None:
        lent = super().metadata(package, target)
        release = f"{package.name}=={package.version}"
        if lent is None and package.sdist and release not in self.known_sdists:
            raise InputError(f"it was not resolved, since that takes running the code of {release}")
        return lent


@dataclass
class ImageSupplier(Supplier):
    """The manifest's source, with its patches, is wanted in place of the one that was resolved."""

    sources: dict[str, SourceRecord] = field(default_factory=dict)
    releases_first: bool = True
    known_sdists: Collection[str] | None = None  # If given, no other sdist's backend is asked.

    def resolve(self, environment: Environment, around: Sequence[Package] = ()) -> Resolution:
        if self.known_sdists is None:
            return super().resolve(environment, around)
        assert self.chooser
        own = _CautiousOffers(self.chooser.catalog, True, self.known_sdists)
        target, no_cuda = environment.target, environment.no_cuda
        return resolve(
            self.project,
            target,
            self.settings,
            prefer=self.prefer,
            no_cuda=no_cuda,
            own=own,
            around=around,
        )

    def wanted(self, package: Package) -> WantedPackage:
        source = self.sources.get(package.name)
        if source is None:
            return replace(super().wanted(package), releases_first=self.releases_first)
        by_name = super().wanted(replace(package, is_own=True, version="0"))
        return replace(by_name, specifier=SpecifierSet(), githash=source.commit, source=source)


def _any_like(wheel: Candidate) -> WantedPackage:
    """With the wheel's own options, so that only its target decides."""
    return WantedPackage(wheel.name, (wheel.name,), options=wheel.file.options)
