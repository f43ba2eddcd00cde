import argparse
from pathlib import Path

from wheelfactory.cli.build_flags import add_builder_flags
from wheelfactory.cli.common import print_json, settings_from
from wheelfactory.maintenance.rebuild import rebuild


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--source", metavar="URL_OR_PATH", help="where the source is now")
    parser.add_argument("--reuse-objects", action="store_true", help="trust the compiler cache")
    parser.add_argument("--json", action="store_true")
    add_builder_flags(parser)


def run(args: argparse.Namespace) -> int:
    wheel, differences = rebuild(args.wheel, settings_from(args), args.reuse_objects)
    if args.json:
        print_json({"wheel": wheel, "identical": not differences, "differences": differences})
    elif differences:
        print(f"{wheel} differs:", *differences, sep="\n  ")
    else:
        print(f"{wheel} has the same bytes")
    return int(bool(differences))
