"""Ask uv until it has an answer, giving it what it cannot find out by itself.

That is the metadata of sdists whose code must run to tell it, and the wheels on our own index.
"""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory.errors import InputError
from wheelfactory.project import sdists, uv
from wheelfactory.project.metadata import Metadata
from wheelfactory.project.model import Kind, Package, Project
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offer:
    """A version that our index holds, and that a requirement by name should get."""

    package: Package  # Its source.
    metadata: Metadata | None  # None: it is the public release, which uv can find by itself.


class OwnWheels(Protocol):
    """What the resolution may know of our index."""

    def offers(self, wanted: Mapping[str, SpecifierSet]) -> Sequence[Offer]:
        """At most one for each name."""

    def metadata(self, package: Package, target: Target) -> Metadata | None:
        """That of a wheel from the same source, which spares asking the sandbox."""


@dataclass
class Solver:
    """What it learns in one call serves the next."""

    project: Project
    settings: Settings
    own: OwnWheels | None = None
    _offers: dict[tuple[str, Version], Offer] = field(default_factory=dict)
    _asked: set[tuple[str, str]] = field(default_factory=set)
    _known: dict[str, Metadata] = field(default_factory=dict)  # By requirement.
    _unknown: dict[str, Requirement] = field(default_factory=dict)  # uv has asked for these.

    def solve(
        self,
        question: uv.Question,
        taken: Iterable[str],
        target_of: Callable[[Sequence[Package]], Target],
    ) -> list[Package]:
        """`taken` are names whose source the project states. Our index has no say in those.

        An sdist's metadata may depend on the framework, which only the resolution tells. So it
        first counts as having no dependencies, and is asked once `target_of` knows the target.
        """
        taken = set(taken)
        self._look_for_own(_limits(question), taken)
        while True:
            try:
                packages = uv.solve(self._informed(question), self.settings.cache)
            except uv.MetadataNeeded as needed:
                self._postpone(needed.requirement)
                continue
            except uv.NotOnIndex as error:
                if self._look_for_own(dict.fromkeys(error.names, SpecifierSet()), taken):
                    continue
                raise
            if self._look_for_own_of(packages, question, taken):
                continue
            packages = [self._own_in_place_of(each) for each in packages]
            if not self._learn(packages, target_of(packages)):
                return packages

    def _informed(self, question: uv.Question) -> uv.Question:
        metadata = [*question.metadata, *self._known.values()]
        excludes = list(question.excludes)
        for requirement in self._unknown.values():
            if requirement.url:  # Not even its version is known.
                excludes.append(requirement.name)
            else:
                metadata.append(Metadata(requirement.name, str(requirement.specifier).lstrip("=")))
        links = list(question.find_links)
        prefer = {}
        for offer in self._offers.values():
            prefer[offer.package.name] = (offer.metadata or offer.package).version
            if offer.metadata:
                links.append(offer.metadata.stand_in(self.settings.cache).parent.as_uri())
        # A caller's preference, such as the last lock, must not bring a public package back.
        forks = {offer.package.name for offer in self._offers.values() if offer.metadata}
        prefer |= {name: each for name, each in question.prefer.items() if name not in forks}
        return replace(
            question, metadata=metadata, excludes=excludes, find_links=links, prefer=prefer
        )

    def _postpone(self, requirement: Requirement) -> None:
        key = str(requirement)
        if key in self._known or key in self._unknown:
            fix = "Check that its name and version are those that the requirement states."
            raise InputError(f"uv does not accept the metadata of {key}", fix)
        self._unknown[key] = requirement

    def _learn(self, packages: Sequence[Package], target: Target) -> bool:
        """Fetch the postponed metadata of the versions that uv has kept. False if there is none."""
        chosen = {f"{each.name}=={each.version}": each for each in packages}
        learned = {}
        for key, requirement in self._unknown.items():
            if requirement.url:
                learned[key] = self._direct_metadata(requirement, target)
            elif (package := chosen.get(key)) and package.kind is Kind.INDEX and package.sdist:
                metadata = self.own.metadata(package, target) if self.own else None
                request = sdists.request_for(package, self.project, target, self.settings)
                metadata = metadata or sdists.release_metadata(package, request, self.settings)
                learned[key] = replace(metadata, version=package.version)
        for key, metadata in learned.items():
            self._known[key] = metadata
            del self._unknown[key]
        return bool(learned)

    def _direct_metadata(self, requirement: Requirement, target: Target) -> Metadata:
        name, url = canonicalize_name(requirement.name), requirement.url or ""
        metadata = None
        if self.own and (pinned := re.fullmatch(r"git\+(.+)@([0-9a-f]{40})", url)):
            package = Package(name, "", Kind.GIT, pinned[1], pinned[2])
            metadata = self.own.metadata(package, target)
        if metadata is None:
            settings = sdists.with_project_settings(name, self.project, self.settings)
            metadata = sdists.backend_metadata(
                sdists.request_at(f"{name} @ {url}", target, settings), settings
            )
        if metadata.name != name:
            raise InputError(f"{url} holds {metadata.name}, not {name}", "Correct the requirement.")
        return metadata

    def _look_for_own_of(
        self, packages: Sequence[Package], question: uv.Question, taken: set[str]
    ) -> bool:
        """Our index may hold a package that another needs, or the version that uv fell back to."""
        releases = [each for each in packages if each.kind is Kind.INDEX]
        limits = _limits(question)
        if self._look_for_own(
            {p.name: limits.get(p.name, SpecifierSet()) for p in releases}, taken
        ):
            return True
        held = {name for name, _ in self._offers}
        passed_over = {
            each.name: SpecifierSet(f"=={each.version}")
            for each in releases
            if each.name in held and not self._offer_of(each)
        }
        return self._look_for_own(passed_over, taken)

    def _look_for_own(self, wanted: Mapping[str, SpecifierSet], taken: set[str]) -> bool:
        """True if that gave anything new."""
        new = {
            name: specifier
            for name, specifier in wanted.items()
            if name not in taken and (name, str(specifier)) not in self._asked
        }
        if not self.own or not new:
            return False
        self._asked.update((name, str(specifier)) for name, specifier in new.items())
        before = len(self._offers)
        for offer in self.own.offers(new):
            self._offers.setdefault((offer.package.name, Version(offer.package.version)), offer)
        return len(self._offers) > before

    def _offer_of(self, package: Package) -> Offer | None:
        if package.kind is not Kind.INDEX:
            return None
        return self._offers.get((package.name, Version(Version(package.version).public)))

    def _own_in_place_of(self, package: Package) -> Package:
        offer = self._offer_of(package)
        if offer and offer.metadata:
            return replace(offer.package, needs=package.needs)
        return package


def _limits(question: uv.Question) -> dict[str, SpecifierSet]:
    """What the project itself says of each package that it asks for."""
    limits: dict[str, SpecifierSet] = {}
    for requirement in map(Requirement, question.requirements):
        limits[requirement.name] = (
            limits.get(requirement.name, SpecifierSet()) & requirement.specifier
        )
    for constraint in map(Requirement, question.constraints):
        if constraint.name in limits:
            limits[constraint.name] &= constraint.specifier
    return limits
