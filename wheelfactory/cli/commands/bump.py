"""wheelfactory bump"""

import argparse

from wheelfactory import api
from wheelfactory.cli.common import keywords_from, print_json
from wheelfactory.cli.flags import SETTINGS, add_flags


def configure(parser: argparse.ArgumentParser) -> None:
    help = "what to move (entries, torch, jax), or recipes to add (default: all)"
    parser.add_argument("names", nargs="*", metavar="NAME", help=help)
    add_flags(parser, "--manifest --image:bump --from:bump")
    add_flags(parser.add_mutually_exclusive_group(), "--relock --no-lock")
    add_flags(parser.add_mutually_exclusive_group(), "--trial --dry-run")
    add_flags(parser, "--json", SETTINGS)


def run(args: argparse.Namespace) -> int:
    def show(changes: list["api.Change"]) -> None:
        if args.json:
            print_json({"format": 1, "changes": [vars(change) for change in changes]})
        else:
            print("\n".join(_lines(changes, args.verbose)), flush=True)

    keywords = keywords_from(args, "images from_ relock no_lock trial dry_run")
    api.bump(*args.names, on_changes=show, **keywords)
    return 0


def _lines(changes: list["api.Change"], verbose: bool) -> list[str]:
    """A first lock adds dozens of packages, which only -v lists."""
    added = [each for each in changes if each.kind == "requirement" and each.old is None]
    if verbose or len(added) <= 3:
        return [str(each) for each in changes] or ["every pin is up to date"]
    lines = [str(each) for each in changes if each not in added]
    return [*lines, f"locked {len({each.name for each in added})} new packages (-v lists them)"]
