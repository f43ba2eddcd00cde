"""Notice that a recipe has rotted: start it on the newest release, beside the newest framework."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from wheelfactory import runner
from wheelfactory.environments.uv.frameworks import FrameworkFinder, Impossible
from wheelfactory.errors import WheelfactoryError
from wheelfactory.planning.plan import plan
from wheelfactory.planning.rows import PlanRow
from wheelfactory.planning.target import active_environment
from wheelfactory.progress import Progress
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.manifest import find_manifest
from wheelfactory.spec.matrix import Matrix
from wheelfactory.spec.options import IndexOptions, RunOptions
from wheelfactory.spec.recipes.conditions import Facts
from wheelfactory.spec.recipes.recipe import Recipe
from wheelfactory.spec.targets.target import Framework, Target, host_machine


@dataclass(frozen=True)
class RecipeCheck:
    """The outcome of one check. `refused` is the recipe's own answer, and no failure."""

    recipe: str
    variant: str
    status: Literal["ok", "refused", "broken"] = "ok"
    build: str = ""  # The wheel that was planned.
    detail: str = ""  # The file that compiled, or the reason.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def check_recipes(
    recipes: Sequence[Recipe],
    matrix: Matrix,
    run_options: RunOptions,
    index_options: IndexOptions,
    progress: Progress,
) -> Iterator[RecipeCheck]:
    """Check each recipe with each of the matrix's versions, in turn. A failure stops no other."""
    for recipe in recipes:
        variants = _variants(recipe, matrix.options.framework)
        for cell, variant in itertools.product(_cells(recipe, matrix), variants):
            result = RecipeCheck(recipe.name, variant)
            try:
                cell = _newest(recipe, variant, cell, run_options)
                build = _own_build(recipe, plan(cell, run_options, index_options))
                result = replace(result, build=build.expected_name)
                with progress.task(build.title) as task:
                    compiled = runner.local_pipeline(run_options).first_object(build, task)
            except Impossible as error:
                yield replace(result, status="refused", detail=error.cause)
            except (WheelfactoryError, OSError) as error:
                yield replace(result, status="broken", detail=str(error))
            else:
                yield replace(result, detail=compiled)


def _cells(recipe: Recipe, matrix: Matrix) -> Iterator[Matrix]:
    """Yield a matrix for each combination of the versions that apply to the recipe."""
    used = {name for layer in recipe.layers for name in layer.frameworks}
    choices = []
    for axis in ("python", "cuda", "torch", "jax"):
        versions = getattr(matrix, axis)
        if axis in ("torch", "jax") and axis not in used:
            versions = versions[:1]  # Each would give the same check.
        if versions:
            choices.append([(axis, (version,)) for version in versions])
    for cell in itertools.product(*choices):
        changes: dict[str, Any] = dict(cell)
        yield replace(matrix.for_packages([recipe.name]), **changes)


def _variants(recipe: Recipe, asked: tuple[str, ...]) -> list[str]:
    """Return those asked for, else each that has releases of its own, else the default."""
    if not recipe.variants:
        return [""]
    if asked:
        return list(recipe.choose_variants(asked))
    released = [name for name, variant in recipe.variants.items() if variant.sdist]
    return released or list(recipe.variants)[:1]


def _newest(recipe: Recipe, variant: str, cell: Matrix, run_options: RunOptions) -> Matrix:
    """Ask for the newest release, and for the newest of each framework that has no version."""
    options = replace(cell.options, framework=(variant,) if variant else ())
    python = cell.python[0] if cell.python else active_environment().target.python
    finder = FrameworkFinder(run_options.cache, run_options.torch_index)
    versions: dict[str, Any] = {}
    for name in recipe.config(Facts(options.framework)).frameworks:
        if name in ("torch", "jax") and not getattr(cell, name):
            any_version = (Framework(name=name, version=""),)
            target = Target(python=python, machine=host_machine(), frameworks=any_version)
            versions[name] = (finder.exact(target).frameworks[0].version,)
    manifest = find_manifest(options.manifest, run_options.project)
    if manifest and manifest.source(recipe.name, *recipe.aliases):
        options = replace(options, mode=options.mode or "stable")  # Whatever is pinned.
    return replace(cell, options=options, **versions)


def _own_build(recipe: Recipe, items: Sequence[PlanRow]) -> Build:
    """Pick the recipe's build from a plan, which also has the recipes that it needs."""
    own = next(item for item in items if item.request.package == recipe.name)
    if not own.build:
        raise Impossible(own.reason)
    return own.build
