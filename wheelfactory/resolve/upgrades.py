"""A project as it would be with another framework, so that `plan` can say what that costs."""

from collections.abc import Collection
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from wheelfactory.environments.uv import TORCH_PACKAGES
from wheelfactory.resolve.lock import Lock
from wheelfactory.resolve.packages import Kind
from wheelfactory.resolve.policy import Pin, Policy
from wheelfactory.resolve.project import Project
from wheelfactory.spec.requirements import Line

RELEASED_TOGETHER = {"torch": (*TORCH_PACKAGES, "triton"), "jax": ("jax", "jaxlib")}


def without_limits(project: Project, frameworks: Collection[str]) -> Project:
    """Drop the project's own limits on these frameworks. Those of its dependencies stay."""
    names = {name for each in frameworks for name in RELEASED_TOGETHER[each]}

    def unlimited(lines: tuple[Line, ...]) -> tuple[Line, ...]:
        return tuple(_any_version(line) if line.name in names else line for line in lines)

    return replace(
        project,
        requirements=unlimited(project.requirements),
        constraints=unlimited(project.constraints),
        overrides=unlimited(project.overrides),
    )


def keeping(now: Lock, frameworks: Collection[str]) -> Policy:
    """Keep every other version and commit of a lock, as far as the new framework allows."""
    moving = {name for each in frameworks for name in RELEASED_TOGETHER[each]}
    kept = [each.package for each in now.packages if each.name not in moving]
    return Policy(
        for_building=True,
        prefer={each.name: each.version for each in kept if each.kind is Kind.INDEX},
        pins={each.name: Pin(url=each.direct_url) for each in kept if each.kind is Kind.GIT},
    )


def changes(now: Lock, then: Lock) -> list[str]:
    """Describe each package whose version differs."""
    before, after = now.versions, then.versions
    moved = [name for name in sorted(after) if before.get(name, after[name]) != after[name]]
    return [f"{name} {before[name]} to {after[name]}" for name in moved]


def _any_version(line: Line) -> Line:
    requirement = Requirement(line.text)
    requirement.specifier = SpecifierSet()
    return replace(line, text=str(requirement), requirement=requirement, hashes=())
