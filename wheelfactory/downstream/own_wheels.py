"""Our index, as a project's resolution sees it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from wheelfactory.downstream.catalog import Candidate, Catalog
from wheelfactory.indexes import ranking
from wheelfactory.project.metadata import Metadata
from wheelfactory.project.model import File, Kind, Package
from wheelfactory.project.solver import Offer
from wheelfactory.spec.target import Target


@dataclass(frozen=True)
class IndexOffers:
    """Offers versions, not wheels: which wheel fits depends on the framework that comes out."""

    catalog: Catalog
    # For a machine that only installs. A build must not depend on which wheels exist already.
    lends_metadata: bool = False

    def offers(self, wanted: Mapping[str, SpecifierSet]) -> Sequence[Offer]:
        offers = []
        for name in self.catalog.held(wanted):
            wheels = [
                wheel
                for wheel in self.catalog.published(name)
                if wanted[name].contains(wheel.version, prereleases=True)
            ]
            wheels.sort(
                key=lambda wheel: ranking.rank(wheel.file, releases_first=True), reverse=True
            )
            usable = (w for w in wheels if not (w.file.yanked or self.catalog.refusal(w)))
            if best := next(usable, None):
                offers.append(self._offer(self.catalog.with_provenance(best)))
            elif any(wheel.commit and not wheel.file.yanked for wheel in wheels):
                # A fork that is not trusted. No stranger's package may fill its place.
                package = Package(name, wheels[0].version.public, is_own=True)
                offers.append(Offer(package, Metadata(name, str(wheels[0].version))))
        return offers

    def metadata(self, package: Package, target: Target) -> Metadata | None:
        if not self.lends_metadata:
            return None
        sha256 = package.sdist.sha256 if package.sdist else None
        for wheel in self.catalog.wheels(package.name):
            file, built_for = wheel.file, wheel.target
            same_source = (
                file.commit == package.commit if package.commit else file.source_sha256 == sha256
            )
            if not built_for or not (package.commit or sha256) or not same_source:
                continue
            if _is_like(built_for, target) and not self.catalog.refusal(wheel):
                return replace(self._metadata(wheel), version=wheel.version.public)
        return None

    def _offer(self, wheel: Candidate) -> Offer:
        package = Package(wheel.name, wheel.version.public, is_own=True)
        source = wheel.provenance.source if wheel.provenance else None
        if source and source.kind == "sdist" and "/" not in source.location and not source.patches:
            return Offer(package, None)
        if source and source.kind == "git" and not source.patches:
            package = replace(
                package, kind=Kind.GIT, url=_url(source.location), commit=source.commit
            )
        elif source and source.kind == "sdist" and not source.patches:
            sdist = File.at(_url(source.location), source.sha256)
            package = replace(package, kind=Kind.ARCHIVE, sdist=sdist)
        subdirectory = wheel.provenance.subdirectory if wheel.provenance else ""
        return Offer(replace(package, subdirectory=subdirectory), self._metadata(wheel))

    def _metadata(self, wheel: Candidate) -> Metadata:
        """Without the framework pin that we added: the project's files choose the framework."""
        metadata = Metadata.parse(self.catalog.metadata(wheel))
        pins = {Requirement(each.requirement): each.package for each in wheel.frameworks}
        requires = (pins.get(Requirement(text), text) for text in metadata.requires)
        return replace(metadata, requires=tuple(requires))


def _is_like(built_for: Target, target: Target) -> bool:
    """Whether a build for the one would state the same requirements as for the other."""
    if (built_for.python, built_for.machine) != (target.python, target.machine):
        return False
    return not (built_for.cuda and target.cuda) or built_for.cuda[:2] == target.cuda[:2]


def _url(location: str) -> str:
    return Path(location).as_uri() if os.path.isabs(location) else location
