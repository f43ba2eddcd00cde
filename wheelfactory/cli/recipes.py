"""wheelfactory recipes"""

import argparse
import itertools
import textwrap

from wheelfactory.cli.build_flags import LIST, add_builder_flags
from wheelfactory.cli.build_progress import build_progress
from wheelfactory.cli.common import print_json, print_table, say, settings_from
from wheelfactory.cli.parser import Joined
from wheelfactory.errors import InputError
from wheelfactory.progress import Progress
from wheelfactory.spec.recipe import PROOF_LEVELS, Recipe, all_recipes, find_recipe
from wheelfactory.spec.settings import Settings

USAGE = (
    "Use `recipes`, `recipes show NAME`, `recipes new NAME_OR_URL` or `recipes check [NAME...]`."
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=tuple(ACTIONS), default="list")
    parser.add_argument("words", nargs="*", metavar="NAME|URL", help="what to show, draft or check")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")

    flag = parser.add_argument_group("new").add_argument
    flag("--name", help="default: the project's own")
    flag("--ref", dest="draft_ref", metavar="REF", help="default: the main branch")

    flag = parser.add_argument_group("check").add_argument
    flag("--python", action=Joined, metavar=LIST, help="default: the active environment's")
    flag("--torch", action=Joined, metavar=LIST, help="default: the newest")
    flag("--jax", action=Joined, metavar=LIST, help="default: the newest")
    flag("--cuda", action=Joined, metavar=LIST, help="default: the framework's")
    flag("--arch", action=Joined, metavar="80,90", help="default: the recipe's")
    flag("--framework", action=Joined, metavar="F", help="the recipe's variants")
    flag("--mode", metavar="stable|nightly", help="nightly: the default branch, not a release")
    add_builder_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.action == "list" and args.words:
        raise InputError("recipes list takes no name", USAGE)
    if args.action in ("show", "new") and len(args.words) != 1:
        raise InputError(f"recipes {args.action} takes one name", USAGE)
    args.no_matrix = args.action == "check"  # The newest versions, not those of the matrix.
    return ACTIONS[args.action](args, settings_from(args))


def _list(args: argparse.Namespace, settings: Settings) -> int:
    recipes = all_recipes(settings.project)
    if args.json:
        print_json([_summary(recipe) for recipe in recipes])
    else:
        header = ("recipe", "frameworks", "options", "proof", "licence", "description")
        print_table(header, [_row(recipe) for recipe in recipes])
    return 0


def _show(args: argparse.Namespace, settings: Settings) -> int:
    recipe = find_recipe(args.words[0], settings.project)
    if args.json:
        print_json(recipe.model_dump(mode="json", exclude_unset=True, exclude={"text"}))
    else:
        say(f"in {recipe.folder}")
        print(recipe.text.rstrip("\n"))
    return 0


def _new(args: argparse.Namespace, settings: Settings) -> int:
    from wheelfactory.planning.new_recipe import write_recipe  # A list needs no planner.

    path = write_recipe(args.words[0], args.name, args.draft_ref, settings, say)
    if args.json:
        print_json({"name": path.parent.name, "folder": path.parent})
    else:
        print(path)
    say(f"next: wheelfactory build {path.parent.name}")
    return 0


def _check(args: argparse.Namespace, settings: Settings) -> int:
    from wheelfactory.maintenance.recipe_check import check_recipes  # Nor does it need compilers.

    named = [find_recipe(word, settings.project) for word in args.words]
    recipes = named or _default_recipes(settings)
    with build_progress() as callback:
        progress = Progress(callback)
        with progress.shown():
            results = [
                result
                for recipe in recipes
                for cell in _cells(recipe, settings)
                for result in check_recipes([recipe], cell, progress)
            ]
    if args.json:
        print_json([result.to_json() for result in results])
    else:
        for result in results:
            print(result.status, result.build or f"{result.recipe} {result.variant}".strip())
            print(textwrap.indent(result.detail, "    "))
    return 1 if any(result.status == "broken" for result in results) else 0


def _cells(recipe: Recipe, settings: Settings) -> list[Settings]:
    """The settings for each combination of the versions that were asked for and that apply."""
    used = {name for layer in recipe.layers for name in layer.frameworks}
    choices = []
    for axis in ("python", "cuda", "torch", "jax"):
        versions = getattr(settings, axis)
        if axis in ("torch", "jax") and axis not in used:
            versions = versions[:1]  # Each would give the same check.
        if versions:
            choices.append([(axis, (version,)) for version in versions])
    return [settings.model_copy(update=dict(each)) for each in itertools.product(*choices)]


def _default_recipes(settings: Settings) -> list[Recipe]:
    """The project's own, or all of them if it has none."""
    recipes = all_recipes(settings.project)
    own_folder = (settings.project / "recipes").resolve()
    own = [each for each in recipes if each.folder and each.folder.parent == own_folder]
    return own or recipes


def _frameworks(recipe: Recipe) -> list[str]:
    return list(recipe.variants or recipe.frameworks)


def _row(recipe: Recipe) -> tuple[str, ...]:
    return (
        recipe.name,
        ", ".join(_frameworks(recipe)),
        ", ".join(recipe.options),
        PROOF_LEVELS.get(recipe.best_proof or "", ""),
        recipe.license or "",
        recipe.description,
    )


def _summary(recipe: Recipe) -> dict[str, object]:
    return {
        "name": recipe.name,
        "description": recipe.description,
        "aliases": recipe.aliases,
        "frameworks": _frameworks(recipe),
        "options": {name: option.values for name, option in recipe.options.items()},
        "license": recipe.license,
        "proof": recipe.best_proof,
        "proofs": [proof.model_dump() for proof in recipe.proofs],
        "folder": recipe.folder,
    }


ACTIONS = {"list": _list, "show": _show, "new": _new, "check": _check}
