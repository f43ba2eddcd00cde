"""wheelfactory yank"""

import argparse

from wheelfactory.api.curating import yank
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
    settings = settings_from(args)
    chosen = yank(*args.wheels, reason=args.reason, undo=args.undo, settings=settings)
    for file in chosen:
        print(f"{'restored' if args.undo else 'yanked'}: {file.filename}")
    return 0
