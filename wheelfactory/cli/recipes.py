import argparse
from typing import TYPE_CHECKING

from wheelfactory.cli.common import add_settings_flags, print_json, print_table, say, settings_from
from wheelfactory.errors import InputError

if TYPE_CHECKING:
    from wheelfactory.spec.recipe import Recipe
    from wheelfactory.spec.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "show", "new"), default="list")
    parser.add_argument("word", nargs="?", metavar="NAME|URL", help="what to show, or draft from")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    group = parser.add_argument_group("new")
    group.add_argument("--name", help="default: the project's own")
    group.add_argument("--ref", dest="draft_ref", metavar="REF", help="default: the main branch")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.word) == (args.action == "list"):
        fix = "Use `recipes`, `recipes show NAME` or `recipes new URL`."
        raise InputError(f"recipes {args.action} takes {'no' if args.word else 'one'} name", fix)
    {"list": _list, "show": _show, "new": _new}[args.action](args, settings_from(args))
    return 0


def _list(args: argparse.Namespace, settings: "Settings") -> None:
    from wheelfactory.spec.recipe import all_recipes

    recipes = all_recipes(settings.project)
    if args.json:
        print_json([_summary(recipe) for recipe in recipes])
        return
    rows = [
        (each.name, ", ".join(_frameworks(each)), ", ".join(each.options), each.description)
        for each in recipes
    ]
    print_table(("recipe", "frameworks", "options", "description"), rows)


def _show(args: argparse.Namespace, settings: "Settings") -> None:
    from wheelfactory.spec.recipe import find_recipe

    recipe = find_recipe(args.word, settings.project)
    if args.json:
        print_json(recipe.model_dump(mode="json", exclude_unset=True, exclude={"text"}))
        return
    say(f"in {recipe.folder}")
    print(recipe.text.rstrip("\n"))


def _new(args: argparse.Namespace, settings: "Settings") -> None:
    from wheelfactory.planning.new_recipe import write_recipe

    path = write_recipe(args.word, args.name, args.draft_ref, settings, say)
    if args.json:
        print_json({"name": path.parent.name, "folder": path.parent})
    else:
        print(path)
    say(f"next: wheelfactory build {path.parent.name}")


def _frameworks(recipe: "Recipe") -> list[str]:
    return list(recipe.variants or recipe.frameworks)


def _summary(recipe: "Recipe") -> dict[str, object]:
    return {
        "name": recipe.name,
        "description": recipe.description,
        "aliases": recipe.aliases,
        "frameworks": _frameworks(recipe),
        "options": {name: option.values for name, option in recipe.options.items()},
        "folder": recipe.folder,
    }
