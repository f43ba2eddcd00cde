"""List, read, draft and check recipes."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from wheelfactory.api.keywords import CheckKeywords, CommonKeywords, DraftKeywords, settings_for
from wheelfactory.progress import OnProgress, Progress
from wheelfactory.spec.recipes.recipe import Recipe, all_recipes, find_recipe
from wheelfactory.spec.settings import Settings

if TYPE_CHECKING:
    from wheelfactory.maintenance.recipe_check import RecipeCheck


def list_recipes(
    *, settings: Settings | None = None, **keywords: Unpack[CommonKeywords]
) -> list[Recipe]:
    """Return the project's own recipes, and those that wheelfactory ships."""
    return list(all_recipes(settings_for(settings, keywords).project))


def read_recipe(
    name: str | Path, *, settings: Settings | None = None, **keywords: Unpack[CommonKeywords]
) -> Recipe:
    """Return the recipe with this name, alias or path.

    :raises InputError: There is none.
    """
    return find_recipe(str(name), settings_for(settings, keywords).project)


def new_recipe(
    package: str | Path,
    *,
    name: str | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[DraftKeywords],
) -> Path:
    """Draft a recipe from a package's source. Returns the path of the new recipe.toml.

    :param package: A name, a git URL or a path, as for `build`.
    :param name: The recipe's name. Default: the package's own.
    :raises InputError: There is no such package, or the recipe exists already.
    """
    from wheelfactory.planning.new_recipe import write_recipe  # A list needs no planner.

    settings = settings_for(settings, keywords)
    ref = keywords.get("ref")
    return write_recipe(str(package), name, ref, settings.build_options, settings.run_options)


def check_recipes(
    *names: str | Path,
    progress: OnProgress | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[CheckKeywords],
) -> list["RecipeCheck"]:
    """Compile one file of each recipe's newest release, with the newest framework.

    :param names: With none, the project's own recipes, or all of them if it has none.
    :param keywords: Versions to use in place of the newest. The matrix in wheelfactory.toml has
        no effect.
    :raises InputError: There is no such recipe. One that is broken is a result, not an error.
    """
    from wheelfactory.maintenance import recipe_check  # A list needs no compilers.

    settings = settings_for(settings, {**keywords, "no_matrix": True})
    settings = settings.without_matrix(for_project=False)
    named = [find_recipe(str(name), settings.project) for name in names]
    recipes = named or _default_recipes(settings)
    options = settings.run_options, settings.index_options
    running = Progress(progress)
    with running.shown():
        return list(recipe_check.check_recipes(recipes, settings.matrix, *options, running))


def _default_recipes(settings: Settings) -> list[Recipe]:
    """The project's own, or all of them if it has none."""
    recipes = all_recipes(settings.project)
    own_folder = (settings.project / "recipes").resolve()
    own = [each for each in recipes if each.folder and each.folder.parent == own_folder]
    return own or recipes
