"""Where each package of a project comes from: another index, ours, or a build."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory import urls
from wheelfactory.downstream.catalog import Candidate, Catalog
from wheelfactory.downstream.choose import Choice, Chooser, with_installed
from wheelfactory.downstream.environment import Environment
from wheelfactory.downstream.own_wheels import IndexOffers
from wheelfactory.downstream.wanted import (
    WantedPackage,
    options_known_to,
    recipe_for,
    wanted_among_many,
)
from wheelfactory.indexes import open_index
from wheelfactory.project import File, Kind, Package, Project, Resolution, read_project, resolve
from wheelfactory.project.markers import applies, marker_values
from wheelfactory.project.metadata import Metadata
from wheelfactory.project.resolving import with_hash
from wheelfactory.sources.resolve import resolve_git
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.recipe import all_recipes
from wheelfactory.spec.settings import Settings

log = logging.getLogger(__name__)

Adjust = Callable[[WantedPackage], WantedPackage]


class Origin(StrEnum):
    PUBLIC = "public"  # A wheel on another index, or at a URL.
    OURS = "ours"
    BUILD = "build"
    LOCAL = "local"  # An editable folder, which stays the installer's job.


@dataclass(frozen=True)
class Row:
    package: Package
    origin: Origin
    why: str
    file: File | None = None  # The wheel, if there is one.
    choice: Choice | None = None  # Ours.

    @property
    def version(self) -> str:
        """With the label, if the wheel is ours."""
        return self.choice.wheel.file.version if self.choice else self.package.version


@dataclass
class Supplier:
    """Resolves one project for one environment, and finds a wheel for each package."""

    project: Project
    chooser: Chooser | None  # None: no index is in use.
    settings: Settings
    adjust: Adjust | None = None
    prefer: Mapping[str, str] = field(default_factory=dict)
    # True for the plan of a build. It decides by the digest whether a source's wheel exists.
    for_building: bool = False

    def resolve(self, environment: Environment, around: Sequence[Package] = ()) -> Resolution:
        """The environment's frameworks and CUDA are limits. Raises Impossible if they conflict."""
        own = None
        if self.chooser:
            own = IndexOffers(self.chooser.catalog, lends_metadata=not self.for_building)
        return resolve(
            self.project.adding(constraints=map(str, environment.limits)),
            environment.target,
            self.settings,
            prefer=self.prefer,
            no_cuda=environment.no_cuda,
            own=own,
            around=around,
        )

    def rows(self, resolution: Resolution, base: Environment) -> tuple[list[Row], Environment]:
        """Also the environment as it will be, with any framework that our wheels bring."""
        environment = replace(
            base,
            target=resolution.target,
            no_cuda=resolution.no_cuda or base.no_cuda,
            distributions={each.name: each.version for each in resolution.packages},
            may_add_framework=True,
        )
        packages = {each.name: each for each in resolution.packages}
        rows = []
        for package in resolution.packages:
            row = self._row(package, packages, environment)
            if row.choice:
                environment = with_installed(environment, row.choice.wheel)
            rows.append(row)
        return rows, environment

    def completed(self, rows: Sequence[Row], environment: Environment) -> Resolution | None:
        """The set with what else our wheels need, such as a CUDA library. None: nothing."""
        versions = {row.package.name: row.version for row in rows}
        missing = []
        for row, requirement in self.requirements_of_ours(rows, environment):
            version = versions.get(requirement.name)
            if version is None and requirement.name not in self.project.excludes:
                missing.append(str(requirement))
            elif version and not requirement.specifier.contains(version, prereleases=True):
                name = row.package.name
                log.warning("%s requires %s, and the project has %s", name, requirement, version)
        if not missing:
            return None
        project = replace(self.project, requirements=(), locks=(), folders=(), options=())
        more = replace(self, project=project.adding(missing))
        return more.resolve(environment, around=[row.package for row in rows])

    def requirements_of_ours(
        self, rows: Sequence[Row], environment: Environment
    ) -> Iterator[tuple[Row, Requirement]]:
        values = marker_values(environment.target)
        for row in rows:
            if not row.choice or not self.chooser:
                continue
            for text in Metadata.parse(self.chooser.catalog.metadata(row.choice.wheel)).requires:
                requirement = Requirement(text)
                if applies(requirement.marker, values):
                    requirement.name, requirement.marker = canonicalize_name(requirement.name), None
                    yield row, requirement

    def _row(
        self, package: Package, packages: Mapping[str, Package], environment: Environment
    ) -> Row:
        if package.editable:
            return Row(package, Origin.LOCAL, f"editable, in {package.folder}")
        if package.wheels:
            file = package.wheels[0]
            if not self.for_building:
                file = with_hash(file, self.settings.cache)
                package = replace(package, wheels=(file, *package.wheels[1:]))
            return Row(package, Origin.PUBLIC, f"{_place(package)} has a wheel", file)
        if package.sdist:
            package = replace(package, sdist=with_hash(package.sdist, self.settings.cache))
        why = _why_no_wheel(package)
        if not self.chooser or (self.for_building and not package.is_own):
            return Row(package, Origin.BUILD, why)
        wheel = self._best(package, packages, environment)
        if wheel is None:
            return Row(package, Origin.BUILD, why)
        brings = tuple(f for f in wheel.frameworks if not environment.target.framework(f.name))
        file = File(wheel.file.filename, wheel.file.url, wheel.file.sha256)
        return Row(package, Origin.OURS, why, file, Choice(wheel, brings=brings))

    def _best(
        self, package: Package, packages: Mapping[str, Package], environment: Environment
    ) -> Candidate | None:
        """Of the wheels from this source, one that was built against the project's versions."""
        fallback = None
        for wheel in self._fitting(package, environment):
            provenance = wheel.provenance
            if provenance is None:
                return wheel
            variables = self.project.build_variables.get(package.name, {})
            wanted = {name: self.settings.env.get(name, value) for name, value in variables.items()}
            if not wanted.items() <= provenance.env.items():
                continue
            against = {n: d for n, d in provenance.built_against.items() if n in packages}
            if not all(self._has_digest(packages[n], d, environment) for n, d in against.items()):
                continue
            # These may be the builder's own constraints, so they rule nothing out.
            if not (other := _other_versions(provenance.constraints, packages)):
                return wheel
            fallback = fallback or (wheel, other)
        if fallback is None:
            return None
        wheel, other = fallback
        log.warning("%s was built against %s, unlike the project", wheel.file.filename, other[0])
        return wheel

    def _has_digest(self, package: Package, digest: str, environment: Environment) -> bool:
        wheels = () if package.wheels or package.editable else self._fitting(package, environment)
        return any(wheel.provenance and wheel.provenance.digest == digest for wheel in wheels)

    def _fitting(self, package: Package, environment: Environment) -> Iterator[Candidate]:
        assert self.chooser
        for wheel in self.chooser.fitting(self.wanted(package), environment):
            provenance = wheel.provenance
            if package.is_own or (
                provenance and provenance.subdirectory in ("", package.subdirectory)
            ):
                yield wheel

    def wanted(self, package: Package) -> WantedPackage:
        assert self.chooser
        wanted = wanted_among_many(package.name, self.chooser.recipes, self.settings)
        wanted = replace(wanted, projects=(package.name,), releases_first=True)
        if package.is_own:
            specifier = SpecifierSet(f"=={package.version}")
            for line in (*self.project.requirements, *self.project.constraints):
                if line.requirement and line.requirement.name == package.name and "+" in line.text:
                    specifier &= line.requirement.specifier  # It may name one label.
            wanted = replace(wanted, specifier=specifier)
        else:
            source = self._source(package)
            wanted = replace(wanted, githash=source.commit, source=source)
        return self.adjust(wanted) if self.adjust else wanted

    def options_of(self, name: str) -> dict[str, str]:
        """An --option goes to the packages whose recipes have it."""
        recipe = recipe_for(name, self.chooser.recipes) if self.chooser else None
        return options_known_to(recipe, self.settings.option)

    def _source(self, package: Package) -> SourceRecord:
        if package.kind is Kind.FOLDER:
            return resolve_git(str(package.folder), self.settings.cache, dirty=True)
        if package.kind is Kind.GIT:
            return SourceRecord(kind="git", location=package.url, commit=package.commit)
        sha256 = package.sdist.sha256 if package.sdist else None
        if package.sdist and not sha256:
            sha256 = with_hash(package.sdist, self.settings.cache).sha256
        return SourceRecord(kind="sdist", location=package.name, sha256=sha256 or "none")


def open_supplier(settings: Settings, index: str | None = None) -> Supplier:
    """For the project that the settings name. `index` is ours, by default where publish goes."""
    project = read_project(settings.requirements, settings.extra, settings.group)
    if not project.requirements and not project.locks:
        log.warning("%s asks for no package", ", ".join(map(str, settings.requirements)))
    catalog = Catalog(open_index(index, settings.index_options), settings.cache)
    return Supplier(project, Chooser(catalog, all_recipes(settings.project)), settings)


def _other_versions(constraints: Sequence[str], packages: Mapping[str, Package]) -> list[str]:
    """The constraints of a build that the project's packages do not meet."""
    unmet = []
    for constraint in map(Requirement, constraints):
        package = packages.get(constraint.name)
        if not package or not package.version:
            continue
        is_wheel = (constraint.url or "").partition("#")[0].endswith(".whl")
        if constraint.url and is_wheel and not package.wheels:  # It names a wheel of ours.
            version = File.at(constraint.url, None).filename.split("-")[1]
            is_met = Version(version).public == Version(package.version).public
        elif constraint.url:
            is_met = any(wheel.url in constraint.url for wheel in package.wheels)
        else:
            is_met = constraint.specifier.contains(Version(package.version), prereleases=True)
        if not is_met:
            unmet.append(str(constraint))
    return unmet


def _place(package: Package) -> str:
    if package.kind is not Kind.INDEX:
        return "its location"
    if package.index is None:
        return "the default index"
    return package.index if package.index.startswith("file:") else urls.origin(package.index)


def _why_no_wheel(package: Package) -> str:
    if package.is_own:
        return "our index holds this name"
    if package.kind is Kind.GIT:
        return f"from git, at {(package.commit or '')[:12]}"
    if package.kind is Kind.FOLDER:
        return f"from the folder {package.folder}"
    if package.kind is Kind.ARCHIVE:
        return "its location has an sdist"
    return f"{_place(package)} has no wheel that fits"
