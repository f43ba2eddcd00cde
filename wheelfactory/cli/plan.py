"""wheelfactory plan"""

import argparse
import json
import logging

from wheelfactory import api
from wheelfactory.api.building import BuildResult
from wheelfactory.ci.github import matrix
from wheelfactory.cli.build_flags import add_selection_flags
from wheelfactory.cli.common import print_json, print_table, settings_from

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_flags(parser)
    parser.add_argument("--format", choices=["table", "json", "github"], dest="shown_as")


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    items = api.plan(settings=settings)
    if args.shown_as == "json":
        print_json({"builds": [item.to_json() for item in items]})
    elif args.shown_as == "github":
        for item in items:
            if item.status in ("failed", "skipped"):
                log.warning("%s: %s: %s", item.status, item.title, item.reason)
        print(json.dumps(matrix(items, settings, args.config)))  # One line, for $GITHUB_OUTPUT.
    else:
        print_items(items)
    return max((item.exit_code for item in items), default=0)


def print_items(items: list[BuildResult]) -> None:
    if any(item.why for item in items):
        rows = [[item.title, item.status, item.why, _detail(item)] for item in items]
        print_table(["PACKAGE", "STATUS", "WHY", "WHEEL"], rows)
    else:
        rows = [[item.title, item.status, _detail(item)] for item in items]
        print_table(["BUILD", "STATUS", "WHEEL"], rows)


def _detail(item: BuildResult) -> str:
    reason = " ".join(item.reason.splitlines()[:2])
    if item.wheel:
        return f"{item.wheel} {reason}"
    if reason or not item.build:
        return reason
    return item.build.expected_name
