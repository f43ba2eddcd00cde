"""wheelfactory plan"""

import argparse
import json

from wheelfactory import api
from wheelfactory.cli.common import keywords_from, print_json, print_table
from wheelfactory.cli.flags import BUILD, add_flags


def configure(parser: argparse.ArgumentParser) -> None:
    add_targets(parser)
    add_flags(parser, "--format:plan", *BUILD)


def add_targets(parser: argparse.ArgumentParser) -> None:
    help = "a recipe's name or file, a git URL or a path (default: wheelfactory.toml's matrix)"
    parser.add_argument("packages", nargs="*", metavar="TARGET", help=help)


def run(args: argparse.Namespace) -> int:
    if args.format == "github":
        matrix = api.github_matrix(**keywords_from(args))
        items = list(matrix.builds)
        print(json.dumps(matrix.to_json()))  # One line, for $GITHUB_OUTPUT.
    else:
        items = api.plan(**keywords_from(args))
        if args.format == "json":
            print_json({"builds": [item.to_json() for item in items]})
        else:
            print_items(items)
    return max((item.exit_code for item in items), default=0)


def print_items(items: list["api.BuildResult"]) -> None:
    if any(item.why for item in items):
        rows = [[item.title, item.status, item.why, _detail(item)] for item in items]
        print_table(["PACKAGE", "STATUS", "WHY", "WHEEL"], rows)
    else:
        rows = [[item.title, item.status, _detail(item)] for item in items]
        print_table(["BUILD", "STATUS", "WHEEL"], rows)


def _detail(item: "api.BuildResult") -> str:
    reason = " ".join(item.reason.splitlines()[:2])
    if item.wheel:
        return f"{item.wheel} {reason}"
    if reason or not item.build:
        return reason
    return item.build.expected_name
