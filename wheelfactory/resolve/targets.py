"""What a project is resolved for. Flags come first, then its files, then the active environment."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeVar

from wheelfactory.environments.uv.frameworks import Impossible
from wheelfactory.resolve.environment import Environment
from wheelfactory.resolve.lock import Lock
from wheelfactory.resolve.policy import Context, Policy
from wheelfactory.resolve.project import Project
from wheelfactory.resolve.readers import pinned_python
from wheelfactory.resolve.resolver import resolve
from wheelfactory.spec.targets.markers import oldest_patch
from wheelfactory.spec.targets.target import Target

log = logging.getLogger(__name__)

T = TypeVar("T")
PYTHONS = [f"3.{minor}" for minor in (*range(12, 30), 11, 10, 9, 8)]
"""The order in which one is chosen for a project that excludes the active Python."""


def python_for(project: Project, active: Target) -> str:
    """Choose the Python of .python-version, else the active one, else one that is allowed."""
    requires = project.requires_python
    pinned = pinned_python(project.files.paths)
    if pinned and pinned != active.python:
        log.info("taking Python %s from .python-version; --python chooses another", pinned)
    if pinned or oldest_patch(active.python, requires):
        return pinned or active.python
    for python in PYTHONS:
        if oldest_patch(python, requires):
            log.info("taking Python %s: the project needs %s; --python chooses", python, requires)
            return python
    return active.python


def resolve_near(
    project: Project, seen: Environment, stated: Target, context: Context, policy: Policy
) -> Lock:
    """Resolve for what is `stated`, and keep the framework that is `seen` if the project can."""
    bare = replace(seen.with_target(frameworks=(), cuda=None), no_cuda=False).overridden(stated)
    preferred = seen.overridden(stated)
    if preferred.target.python == seen.target.python and preferred != bare:
        try:
            return resolve(_keeping_vendor_builds(project, preferred), preferred, context, policy)
        except Impossible as error:
            log.debug("not for the active environment's framework: %s", error.cause)
    return resolve(project, bare, context, policy)


def where_possible(work: Callable[[Target], T], targets: Iterable[Target]) -> list[T]:
    """Do the work for each target that the project is for. Raises Impossible if there is none."""
    results, problems = [], []
    for target in targets:
        try:
            results.append(work(target))
        except Impossible as error:
            problems.append(error)

    if not results:
        raise problems[0]
    for problem in problems:
        log.warning("a target is left out: %s", problem.cause)
    return results


def _keeping_vendor_builds(project: Project, environment: Environment) -> Project:
    """Leave a vendor's torch out of the set if the project allows it, since no index has it."""
    for framework in environment.frameworks:
        if not framework.version or not framework.is_vendor_build or project.locks:
            continue
        if project.specifier(framework.package).contains(framework.version, prereleases=True):
            project = project.adding(excludes=[framework.package])
    return project
