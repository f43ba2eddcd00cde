"""What a project is resolved for. Flags come first, then its files, then the active environment."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfactory.downstream.environment import Environment, probed
from wheelfactory.downstream.supplier import Row, Supplier
from wheelfactory.downstream.wanted import recipe_for
from wheelfactory.environments import probe
from wheelfactory.environments.frameworks import Impossible
from wheelfactory.errors import InputError
from wheelfactory.project import Resolution
from wheelfactory.project.markers import oldest_patch
from wheelfactory.project.sdists import ONE_PACKAGE_KEYS
from wheelfactory.spec.for_model import require_model_options
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import Framework, PartialTarget, Target

log = logging.getLogger(__name__)

PYTHONS = [f"3.{minor}" for minor in (*range(12, 30), 11, 10, 9, 8)]
"""The order in which one is chosen for a project that excludes the active Python."""


@dataclass(frozen=True)
class Environments:
    supplier: Supplier

    def __post_init__(self) -> None:
        for key in ONE_PACKAGE_KEYS:
            if key != "packages" and self.supplier.settings.is_flag(key):
                cause = f"--{key} is for one package, and -r for a whole project"
                raise InputError(cause, "State each package's source in the project's files.")

    def cells(self) -> list[Request]:
        """The matrix's targets, without its packages."""
        matrix = self.supplier.settings.matrix.for_packages(["project"])
        return replace(matrix, options=matrix.options.without_source()).expand()

    def resolve_cell(self, cell: Request) -> tuple[Resolution, Environment]:
        settings = cell.options
        versions = {"torch": cell.torch, "jax": cell.jax}
        stated = PartialTarget(
            python=cell.python or "",
            machine=cell.platform or "",
            cuda=cell.cuda,
            frameworks=tuple(Framework(name=k, version=v) for k, v in versions.items() if v),
            archs=() if settings.arch == ("native",) else settings.arch,
            glibc=settings.glibc,
        )
        # What is built is not only for this machine's GPUs.
        seen = probed(settings.match or str(probe.active_python())).with_target(archs=())
        return self.resolve(seen, stated, may_choose_python=not settings.match)

    def resolve(
        self, seen: Environment, stated: Target, may_choose_python: bool = False
    ) -> tuple[Resolution, Environment]:
        """The framework that is `seen` stays if the project allows it. What is `stated` must."""
        supplier = self.supplier
        requires = supplier.project.requires_python
        if may_choose_python and not stated.python and not oldest_patch(seen.target, requires):
            stated = stated.model_copy(update={"python": _python_for(requires, seen.target)})
        bare = replace(seen.with_target(frameworks=(), cuda=None), no_cuda=False).overridden(stated)
        preferred = seen.overridden(stated)
        if preferred.target.python == seen.target.python and preferred != bare:
            try:
                return self._keeping_vendor_builds(preferred).resolve(preferred), preferred
            except Impossible as error:
                log.debug("not for the active environment's framework: %s", error.cause)
        return supplier.resolve(bare), bare

    def _keeping_vendor_builds(self, environment: Environment) -> Supplier:
        """No index has a vendor's torch, so one that the project allows is left out of the set."""
        project = self.supplier.project
        for framework in environment.frameworks:
            if not framework.version or not framework.is_vendor_build or project.locks:
                continue
            named = [each.requirement for each in project.requirements if each.requirement]
            limits = [each.specifier for each in named if each.name == framework.package]
            if all(limit.contains(framework.version, prereleases=True) for limit in limits):
                project = project.adding(excludes=[framework.package])
        return replace(self.supplier, project=project)


def refuse_unused(supplier: Supplier, rows: Sequence[Row]) -> None:
    """An option or a model that no package of the project can use would be dropped in silence."""
    settings: Settings = supplier.settings
    assert supplier.chooser
    ours = [row.package.name for row in rows if not row.package.wheels]
    recipes = [recipe_for(name, supplier.chooser.recipes) for name in ours]
    require_model_options(recipes, settings.for_model)
    known = {name for recipe in recipes if recipe for name in recipe.options}
    for name in settings.option:
        if canonicalize_name(name) not in known and settings.is_flag("option"):
            raise InputError(f"no package of the project has the option {name!r}", "Leave it out.")


def _python_for(requires: SpecifierSet, target: Target) -> str:
    for python in PYTHONS:
        if oldest_patch(Target(python=python), requires):
            log.info("taking Python %s: the project needs %s; --python chooses", python, requires)
            return python
    return target.python
