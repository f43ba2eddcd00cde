import argparse
import json
from typing import TYPE_CHECKING

from wheelfactory.cli.build_flags import add_selection_flags
from wheelfactory.cli.common import print_json, print_table, say, settings_from

if TYPE_CHECKING:
    from wheelfactory.planning.plan import Item


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_flags(parser)
    parser.add_argument("--format", choices=["table", "json", "github"], dest="shown_as")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.planning.plan import plan

    settings = settings_from(args)
    items = plan(settings)
    if args.shown_as == "json":
        print_json({"builds": [item.to_json() for item in items]})
    elif args.shown_as == "github":
        from wheelfactory.ci.github import matrix

        for item in items:
            if item.status in ("failed", "skipped"):
                say(f"{item.status}: {item.title}: {item.reason}")
        print(json.dumps(matrix(items, settings, args.config)))  # One line, for $GITHUB_OUTPUT.
    else:
        print_items(items)
    return max(item.exit_code for item in items)


def print_items(items: "list[Item]") -> None:
    def detail(item: "Item") -> str:
        reason = " ".join(item.reason.splitlines()[:2])
        if item.wheel:
            return f"{item.wheel} {reason}"
        return reason or (item.build.expected_name if item.build else "")

    print_table(["BUILD", "STATUS", "WHEEL"], [[i.title, i.status, detail(i)] for i in items])
