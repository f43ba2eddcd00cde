"""wheelfactory yank"""

import argparse

from wheelfactory.cli.common import add_settings_flags, settings_from
from wheelfactory.cli.publish import add_index_flag


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheels", nargs="+", metavar="WHEEL", help="a file name or NAME==VERSION")
    add_index_flag(parser)
    parser.add_argument(
        "--reason", default="", help="installers show it to those who pin the wheel"
    )
    parser.add_argument("--undo", action="store_true", help="offer the wheel again")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    from wheelfactory.indexes import open_index
    from wheelfactory.indexes.selection import select
    from wheelfactory.indexes.static import existing_static

    advice = (
        "Supersede the wheel with `build --revision N`, or delete it with the registry's tools."
    )
    index = existing_static(open_index(None, settings_from(args)), "yank from", advice)
    chosen = [file for word in args.wheels for file in select(index, word)]
    index.yank(chosen, args.reason, args.undo)
    for file in chosen:
        print(f"{'restored' if args.undo else 'yanked'}: {file.filename}")
    return 0
