"""A project's complete set of wheels: what `pin`, `install`, `copy` and `image` do with -r."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from wheelfactory.api.building import BuildResult, run_plan
from wheelfactory.downstream.environment import Environment, stated_target
from wheelfactory.downstream.project_environment import Environments, refuse_unused
from wheelfactory.downstream.project_plan import plan_rows
from wheelfactory.downstream.supplier import open_supplier
from wheelfactory.downstream.supply import Origin, ProjectPins, complete
from wheelfactory.downstream.wanted import parse_wanted
from wheelfactory.environments.frameworks import Impossible
from wheelfactory.errors import BuildError
from wheelfactory.progress import OnProgress
from wheelfactory.spec.settings import Settings

log = logging.getLogger(__name__)


def project_pins(settings: Settings, index: str | None = None) -> list[ProjectPins]:
    """A project's set for each target of the settings that it is for, from `index` alone."""
    supplier = open_supplier(settings, index)
    environments = Environments(supplier)
    found, problems = [], []
    for cell in environments.cells():
        try:
            found.append(complete(supplier, *environments.resolve_cell(cell)))
        except Impossible as error:
            problems.append(error)
    if not found:
        raise problems[0]
    for problem in problems:
        log.warning("a target is left out: %s", problem.cause)
    return found


def pins_for(
    seen: Environment, names: Sequence[str], settings: Settings, may_choose_python: bool = False
) -> ProjectPins:
    """The project's set, with `names` added, for one environment. The wheelhouse serves too."""
    supplier = open_supplier(settings)
    chooser = supplier.chooser
    assert chooser
    # A recipe's name need not be its distribution's.
    for wanted in parse_wanted(names, chooser.recipes):
        requirement = f"{wanted.projects[0]}[{','.join(wanted.extras)}]{wanted.specifier}"
        supplier.project = supplier.project.adding([requirement])
    if not chooser.catalog.index.trust:  # Nothing in a wheelhouse is signed.
        chooser.catalog.add_wheelhouse(settings.out)
    resolved = Environments(supplier).resolve(seen, stated_target(settings), may_choose_python)
    pins = complete(supplier, *resolved)
    refuse_unused(supplier, pins.rows)
    log.info("for %s", pins.environment.describe())
    return pins


def build_missing_wheels(pins: ProjectPins, progress: OnProgress | None = None) -> ProjectPins:
    """Build, into the wheelhouse, each package that has no wheel. Returns the pins with those."""
    supplier = pins.supplier
    assert supplier.chooser
    gpus = tuple(map(str, pins.environment.gpus))
    settings = supplier.settings.model_copy(update={"arch": gpus or supplier.settings.arch})
    builder = replace(supplier, settings=settings)
    attempted: set[str] = set()
    # A new wheel may require a package that the project lacks, and that needs a build in turn.
    while missing := {row.package.name for row in pins.of(Origin.BUILD)} - attempted:
        attempted |= missing
        planned = plan_rows(builder, pins.resolution, pins.rows)
        raise_failures(run_plan(planned, settings, progress))
        supplier.chooser.catalog.add_wheelhouse(settings.out, missing)
        pins = complete(supplier, pins.resolution, pins.environment)
    return pins


def raise_failures(results: Sequence[BuildResult]) -> None:
    if failed := [each for each in results if each.exit_code]:
        reasons = "\n".join(f"{each.title}: {each.reason}" for each in failed)
        raise BuildError(f"a missing wheel could not be built:\n{reasons}")
