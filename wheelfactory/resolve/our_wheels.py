"""Which wheels of ours one resolution asks for, and which versions they let uv choose from."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelfactory.indexes import ranking
from wheelfactory.resolve.choice.fit import fits, identity_misfits
from wheelfactory.resolve.choice.wanted import WantedPackage, wanted_among_many
from wheelfactory.resolve.choice.wheel_source import Candidate
from wheelfactory.resolve.environment import Environment, without_variant
from wheelfactory.resolve.metadata import CoreMetadata
from wheelfactory.resolve.packages import File, Kind, Package
from wheelfactory.resolve.policy import Context, Pin, Policy
from wheelfactory.resolve.project import Project
from wheelfactory.spec.builds.provenance import SourceRecord
from wheelfactory.spec.options import BuildOptions
from wheelfactory.spec.package_options import for_package
from wheelfactory.spec.recipes.recipe import recipe_for
from wheelfactory.spec.requirements import Line
from wheelfactory.spec.targets.target import Target, cuda_major


@dataclass(frozen=True)
class OurRelease:
    """A version that our index holds, and that a requirement by name should get."""

    package: Package  # Its source.
    metadata: CoreMetadata | None  # None: it is the public release, which uv can find by itself.


@dataclass
class OurWheels:
    """The tables are by the name of a distribution."""

    context: Context
    policy: Policy
    named: dict[str, WantedPackage] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)  # No public wheel may take their place.
    labels: dict[str, Version] = field(default_factory=dict)  # The one version that will do.
    sources: dict[str, SourceRecord] = field(default_factory=dict)  # The manifest's.
    chosen_first: dict[str, Candidate] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.source = self.context.wheels
        for name, pin in self.policy.pins.items():
            if pin.version and has_label(pin.version):
                self.require(name, pin.version)

    def require(self, name: str, label: Version | None = None) -> None:
        self.required.add(name)
        if label:
            self.labels[name] = label

    def without_labels(self, project: Project) -> Project:
        """Take the label out of each `==1.0+LABEL` of ours, since no public index has it."""

        def plain(line: Line) -> Line:
            version = exact_version(line)
            if not version or not has_label(version) or line.hashes:
                return line
            if not self.source.wheels(line.name):
                self.labels[line.name] = version  # One of the project's own indexes may have it.
                return line
            self.require(line.name, version)
            requirement = Requirement(line.text)
            requirement.specifier = SpecifierSet(f"=={version.public}")
            return replace(line, text=str(requirement), requirement=requirement)

        requirements = tuple(map(plain, project.requirements))
        constraints = tuple(map(plain, project.constraints))
        return replace(project, requirements=requirements, constraints=constraints)

    def wanted(self, name: str) -> WantedPackage:
        """What a wheel of this distribution must be, whichever version comes out."""
        wanted = self.named.get(name)
        if wanted is None:
            wanted = wanted_among_many(name, self.context.recipes, self.context.build)
            wanted = replace(wanted, releases_first=self.policy.releases_first)
        return self.narrowed(replace(wanted, projects=(name,)))

    def narrowed(self, wanted: WantedPackage) -> WantedPackage:
        """Narrow a wanted package to the label, hashes and source that are pinned for it."""
        if not self.named.keys().isdisjoint(wanted.projects):
            wanted = replace(wanted, built_with=self._asked_of(wanted))
        for name in wanted.projects:
            if label := self.labels.get(name):
                wanted = replace(wanted, specifier=wanted.specifier & f"=={label}")
            elif hashes := self.policy.pins.get(name, Pin()).hashes:
                wanted = replace(wanted, hashes=hashes)
            if source := self.sources.get(name):
                wanted = replace(wanted, githash=source.commit, source=source)
        return wanted

    def _asked_of(self, named: WantedPackage) -> BuildOptions:
        """What a wheel that is asked for by name must have: what its table and the flags say."""
        build, name = self.context.build, named.projects[0]
        asked = BuildOptions(
            env=build.binding_entries("env"),
            config_settings=build.binding_config_settings,
            with_=build.with_ if "with" in build.binding else (),
            conda=build.conda if "conda" in build.binding else (),
            packages=build.packages,
            binding=build.binding,
        )
        return for_package(asked, name, recipe_for(name, self.context.recipes))

    def held(self, names: Iterable[str]) -> list[str]:
        """Those of these names that have a wheel of ours which is not ruled out."""
        names = list(names)
        published = self.source.held(names)
        if self.policy.takes_unpublished:
            published += [name for name in names if self.source.in_wheelhouses(name)]
        names = [n for n in names if n in published or n in self.required or n in self.sources]
        return [name for name in names if self._candidates(name)]

    def release(
        self, name: str, specifier: SpecifierSet, environment: Environment
    ) -> OurRelease | None:
        """The best version within `specifier`.

        It is a version and not a wheel, since which wheel fits depends on the framework that comes
        out. One that has a wheel for what is known of the environment comes first.
        """
        wanted, first = self.wanted(name), self.chosen_first.get(name)

        def merit(wheel: Candidate) -> tuple[bool, bool, ranking.Rank]:
            is_first = bool(first and first.file.filename == wheel.file.filename)
            with_its_options = WantedPackage(name, (name,), options=wheel.file.options)
            rank = ranking.rank(wheel.file, releases_first=wanted.releases_first)
            return is_first, fits(wheel, with_its_options, environment), rank

        wheels = [each for each in self._candidates(name) if specifier.contains(each.version, True)]
        if self.policy.takes_unpublished:  # A wheel for another target says nothing of this one.
            wheels = [each for each in wheels if each.index or fits(each, wanted, environment)]
        wheels = sorted((each for each in wheels if not each.file.yanked), key=merit, reverse=True)
        for wheel in self._trusted(wheels):
            if not any(identity_misfits(wheel, wanted)):
                return self._release_of(wheel)

        untrusted = [wheel for wheel in wheels if self.source.refusal(wheel)]
        if name in self.required or any(wheel.commit for wheel in untrusted):
            for wheel in untrusted[:1]:  # A public package of that name must not fill its place.
                package = Package(name, wheel.version.public, is_ours=True)
                return OurRelease(package, CoreMetadata(name, str(wheel.version)))
        return None

    def metadata_of(self, package: Package, target: Target) -> CoreMetadata | None:
        """Take the metadata from a wheel of the same source, which spares asking the sandbox."""
        sha256 = package.sdist.sha256 if package.sdist else None

        def is_alike(wheel: Candidate) -> bool:
            if not wheel.target or not _has_same_requirements(wheel.target, target):
                return False
            if package.commit:
                return wheel.file.commit == package.commit
            return bool(sha256) and wheel.file.source_sha256 == sha256

        wheels = filter(is_alike, self.source.wheels(package.name))
        for wheel in filter(is_alike, self._trusted(wheels)):
            return replace(self._metadata(wheel), version=wheel.version.public)
        return None

    def _candidates(self, name: str) -> list[Candidate]:
        """An unpublished wheel counts only for a package that must be ours, or by the policy."""
        is_ours = name in self.required or name in self.sources or self.policy.takes_unpublished
        wheels = self.source.wheels(name) if is_ours else self.source.published(name)
        wanted = self.wanted(name)
        return [wheel for wheel in wheels if not any(identity_misfits(wheel, wanted))]

    def _trusted(self, wheels: Iterable[Candidate]) -> Iterator[Candidate]:
        return (self.source.with_provenance(w) for w in wheels if not self.source.refusal(w))

    def _release_of(self, wheel: Candidate) -> OurRelease:
        package = Package(wheel.name, wheel.version.public, is_ours=True)
        provenance = wheel.provenance
        if not provenance or provenance.source.patches:
            return OurRelease(package, self._metadata(wheel))

        source = provenance.source
        if source.kind == "git":
            url = _as_url(source.location)
            package = replace(package, kind=Kind.GIT, url=url, commit=source.commit)
        elif source.kind == "sdist" and "/" in source.location:
            sdist = replace(File.at(_as_url(source.location)), sha256=source.sha256)
            package = replace(package, kind=Kind.ARCHIVE, sdist=sdist)
        elif source.kind == "sdist" and wheel.name not in self.required:
            return OurRelease(package, None)
        package = replace(package, subdirectory=provenance.subdirectory)
        return OurRelease(package, self._metadata(wheel))

    def _metadata(self, wheel: Candidate) -> CoreMetadata:
        """Read a wheel's metadata, less our framework pin: the project chooses the framework."""
        metadata = CoreMetadata.parse(self.source.metadata(wheel))
        pins = {Requirement(each.requirement): each.package for each in wheel.frameworks}
        requires = (pins.get(Requirement(text), text) for text in metadata.requires)
        return replace(metadata, requires=tuple(requires))


def exact_version(line: Line) -> Version | None:
    """The one version that a line allows, if it names one."""
    for clause in line.requirement.specifier if line.requirement else ():
        if clause.operator == "==" and not clause.version.endswith("*"):
            return Version(clause.version)
    return None


def has_label(version: Version) -> bool:
    """Whether a version has a label of ours. torch's +cu128 and +cpu are none."""
    return "+" in without_variant(str(version))


def _has_same_requirements(built_for: Target, target: Target) -> bool:
    """Whether a build for the one would state the same requirements as for the other."""
    if (built_for.python, built_for.machine) != (target.python, target.machine):
        return False
    if built_for.cuda and target.cuda:
        return cuda_major(built_for.cuda) == cuda_major(target.cuda)
    return True


def _as_url(location: str) -> str:
    return Path(location).as_uri() if os.path.isabs(location) else location
