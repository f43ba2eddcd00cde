import argparse
import contextlib
from typing import TYPE_CHECKING

from wheelfactory.cli.build_flags import add_selection_flags
from wheelfactory.cli.common import print_json, settings_from
from wheelfactory.cli.plan import print_items

if TYPE_CHECKING:
    from wheelfactory.indexes import Index
    from wheelfactory.planning.plan import Item
    from wheelfactory.spec.settings import Settings


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_flags(parser)
    flag = parser.add_argument_group("the run").add_argument
    flag("--ray", metavar="ADDRESS", help="build on a Ray cluster: HOST:PORT, auto, or local")
    flag("--ray-wait", metavar="SECONDS", help="how long to wait for a node that fits (default: 0)")
    flag("--publish", action="store_true", help="publish the wheels afterwards")
    flag("--dry-run", action="store_true", help="only show what would be built")
    flag("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.ci.summary import Summary
    from wheelfactory.indexes import open_index
    from wheelfactory.planning.plan import plan

    settings = settings_from(args)
    summary = Summary(settings)
    with contextlib.nullcontext() if args.dry_run else summary.kept():
        index = open_index(None, settings) if args.publish else None
        items = summary.items = plan(settings)
        if index:
            _check_publishable(items, index)
        if not args.dry_run and any(item.status == "to build" for item in items):
            summary.write()
            items = summary.items = _build(items, settings)
        if not args.json:
            print_items(items)
        here = [item.wheel for item in items if item.wheel and item.status != "on index"]
        if index and here and not args.dry_run:
            from wheelfactory.cli.publish import print_install_lines, publish_wheels

            summary.published = publish_wheels(list(dict.fromkeys(here)), index, settings.cache)
            if not args.json:
                print_install_lines(summary.published)
    report = summary.published
    if args.json:
        rows = [item.to_json() for item in items]
        print_json({"builds": rows, **({"published": report} if report else {})})
    code = min((item.exit_code for item in items if item.exit_code), default=0)
    return code or int(bool(report and not report["ok"]))


def _build(items: "list[Item]", settings: "Settings") -> "list[Item]":
    from wheelfactory import cluster, runner
    from wheelfactory.cli.build_progress import build_progress

    with build_progress() as on_progress:
        if settings.ray:
            return cluster.run(items, settings, on_progress=on_progress)
        return runner.run(items, settings, on_progress=on_progress)


def _check_publishable(items: "list[Item]", index: "Index") -> None:
    from wheelfactory.errors import InputError
    from wheelfactory.indexes import IndexFile

    for build in (item.build for item in items if item.build and item.status != "on index"):
        if build.provenance.source.dirty:
            raise InputError("a --dirty wheel cannot be published", "Commit the changes first.")
        name = build.expected_name.replace("-*_", "-linux_").replace("*", "0")
        index.check_accepts(IndexFile(name, channel=build.target.channel))
    index.check_upload_access()
