import argparse

from wheelfactory.cli.build_flags import add_selection_flags
from wheelfactory.cli.common import print_json, settings_from
from wheelfactory.cli.plan import print_items


def configure(parser: argparse.ArgumentParser) -> None:
    add_selection_flags(parser)
    flag = parser.add_argument_group("the run").add_argument
    flag("--publish", action="store_true", help="publish the wheels afterwards")
    flag("--dry-run", action="store_true", help="only show what would be built")
    flag("--json", action="store_true", help="print the result as JSON")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.errors import InputError
    from wheelfactory.indexes import open_index
    from wheelfactory.planning.plan import plan

    settings = settings_from(args)
    index = open_index(None, settings) if args.publish else None
    items = plan(settings)
    if index:
        if any(item.build and item.build.provenance.source.dirty for item in items):
            raise InputError("a --dirty wheel cannot be published", "Commit the changes first.")
        index.check_upload_access()
    if not args.dry_run and any(item.status == "to build" for item in items):
        from wheelfactory import runner

        items = runner.run(items, settings)
    result: dict[str, object] = {"builds": [item.to_json() for item in items]}
    code = min((item.exit_code for item in items if item.exit_code), default=0)
    if not args.json:
        print_items(items)
    here = [item.wheel for item in items if item.wheel and item.status != "on index"]
    if index and here and not args.dry_run:
        from wheelfactory.cli.publish import print_install_lines, publish_wheels

        result["published"] = report = publish_wheels(
            list(dict.fromkeys(here)), index, settings.cache
        )
        code = code or int(not report["ok"])
        if not args.json:
            print_install_lines(report)
    if args.json:
        print_json(result)
    return code
