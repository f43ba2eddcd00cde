"""Notice that a recipe has rotted: start it on the newest release, beside the newest framework."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from wheelfactory import runner
from wheelfactory.environments.frameworks import FrameworkFinder, Impossible
from wheelfactory.errors import WheelfactoryError
from wheelfactory.planning.plan import plan
from wheelfactory.planning.target import active_environment
from wheelfactory.progress import Progress
from wheelfactory.spec.build import Build
from wheelfactory.spec.conditions import Facts
from wheelfactory.spec.manifest import find_manifest
from wheelfactory.spec.recipe import Recipe
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import Framework, Target, host_machine


@dataclass(frozen=True)
class RecipeCheck:
    """`refused` is the recipe's own answer to a combination, so only `broken` is a failure."""

    recipe: str
    variant: str
    status: Literal["ok", "refused", "broken"] = "ok"
    build: str = ""  # The wheel that was planned.
    detail: str = ""  # The file that compiled, or the reason.

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def check_recipes(
    recipes: Sequence[Recipe], settings: Settings, progress: Progress
) -> Iterator[RecipeCheck]:
    """One after another. A failure stops no other."""
    for recipe in recipes:
        for variant in _variants(recipe, settings):
            yield _check(recipe, variant, settings, progress)


def _variants(recipe: Recipe, settings: Settings) -> list[str]:
    """Those that were asked for, else each that has releases of its own, else the default."""
    if not recipe.variants:
        return [""]
    if settings.framework:
        return list(recipe.choose_variants(settings.framework))
    released = [name for name, variant in recipe.variants.items() if variant.sdist]
    return released or list(recipe.variants)[:1]


def _check(recipe: Recipe, variant: str, settings: Settings, progress: Progress) -> RecipeCheck:
    result = RecipeCheck(recipe.name, variant)
    try:
        settings = _newest(recipe, variant, settings)
        build = _planned(recipe, settings)
        result = replace(result, build=build.expected_name)
        with progress.task(build.title) as task:
            compiled = runner.local_pipeline(settings).first_object(build, task)
    except Impossible as error:
        return replace(result, status="refused", detail=error.cause)
    except (WheelfactoryError, OSError) as error:
        return replace(result, status="broken", detail=str(error))
    return replace(result, detail=compiled)


def _newest(recipe: Recipe, variant: str, settings: Settings) -> Settings:
    """The newest version of each framework, unless a flag names one."""
    variants = (variant,) if variant else ()
    chosen: dict[str, Any] = {"packages": (recipe.name,), "framework": variants}
    python = settings.python[0] if settings.python else active_environment().target.python
    finder = FrameworkFinder(settings.cache, settings.torch_index)
    for name in recipe.config(Facts(variants)).frameworks:
        if name in ("torch", "jax") and not getattr(settings, name):
            any_version = (Framework(name=name, version=""),)
            target = Target(python=python, machine=host_machine(), frameworks=any_version)
            chosen[name] = (finder.exact(target).frameworks[0].version,)
    manifest = find_manifest(settings.manifest, settings.project)
    if manifest and manifest.source(recipe.name, *recipe.aliases):
        chosen["mode"] = settings.mode or "stable"  # The newest release, whatever is pinned.
    return settings.model_copy(update=chosen)


def _planned(recipe: Recipe, settings: Settings) -> Build:
    """The plan also has the recipes that this one needs. Those have checks of their own."""
    own = [item for item in plan(settings) if item.request.package == recipe.name]
    if not own[0].build:
        raise Impossible(own[0].reason)
    return own[0].build
