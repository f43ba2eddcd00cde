import argparse

from wheelfactory.cli.build_flags import add_builder_flags
from wheelfactory.cli.common import settings_from
from wheelfactory.compiler import failures
from wheelfactory.maintenance.shell import shell


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", help="a folder under wheelhouse/failed (default: latest)"
    )
    parser.add_argument("--command", help="run this with the shell, and leave")
    add_builder_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    return shell(failures.find(args.name, settings.out), settings, args.command)
