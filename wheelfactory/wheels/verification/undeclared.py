"""A wheel may import a package that it does not require. In a project that has it, that works."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import urls
from wheelfactory.environments.uv.installer import never
from wheelfactory.spec.builds.build import LockedSet
from wheelfactory.spec.builds.provenance import Expectations
from wheelfactory.spec.builds.providers import find_provider
from wheelfactory.wheels.attestation.report import Check, Report, fault, listing
from wheelfactory.wheels.verification.checks.imports import Undeclared


@dataclass(frozen=True)
class Addition:
    """More packages to verify a wheel beside."""

    modules: Sequence[str]  # What the wheel did not find without them.
    requirements: tuple[str, ...]
    overrides: tuple[str, ...] = ()
    is_whole_project: bool = False

    @property
    def recorded(self) -> tuple[str, ...]:
        """What the statement keeps for a later `verify`. A project's whole set stays private."""
        return () if self.is_whole_project else tuple(map(urls.redact, self.requirements))

    def added_to(self, expect: Expectations) -> Expectations:
        requires = (*expect.requires, *self.requirements)
        overrides = (*self.overrides, *expect.overrides)
        return expect.model_copy(update={"requires": requires, "overrides": overrides})

    def with_warning(self, checks: Sequence[Check]) -> list[Check]:
        """Add to the import check why it passed."""
        beside = "the project's packages" if self.is_whole_project else listing(self.recorded)
        warning = fault(
            f"it imports {listing(self.modules)}, and was verified beside {beside}",
            "it needs a package that its metadata does not require",
            "Keep that package in the project. Without it, the wheel does not import.",
            warning=True,
        )
        return [
            check.model_copy(update={"findings": (*check.findings, warning)})
            if check.name == "import"
            else check
            for check in checks
        ]


def modules(checks: Sequence[Check]) -> list[str]:
    """The top-level modules of other packages that the wheel's imports did not find."""
    findings = [each for check in checks for each in check.findings]
    return sorted({each.module for each in findings if isinstance(each, Undeclared)})


def additions(
    lacking: Sequence[str], locked: LockedSet, earlier: Report | None
) -> Iterator[Addition]:
    """Yield what to try, the smallest first. `earlier` is the wheel's last verification."""
    if earlier and earlier.beside:
        yield Addition(lacking, earlier.beside)

    wheels = (*locked.wheels, *locked.overrides)
    # A package of the lock may require one that has no wheel yet.
    unbuilt = tuple(map(never, locked.without_wheels))
    names = set(map(_distribution, lacking))
    named = tuple(line for line in wheels if canonicalize_name(Requirement(line).name) in names)
    if named:
        yield Addition(lacking, named, unbuilt)
    # A module's name need not tell its package, and the next import may lack another.
    if len(wheels) > len(named):
        yield Addition(lacking, wheels, (*wheels, *unbuilt), is_whole_project=True)


def _distribution(module: str) -> str:
    provider = find_provider("modules", module)
    return canonicalize_name(Requirement(provider.distribution(None)).name if provider else module)
