"""`wheelfactory install`."""

import argparse
import contextlib

from wheelfactory.cli.common import settings_from
from wheelfactory.cli.pin import add_wheel_flags


def configure(parser: argparse.ArgumentParser) -> None:
    add_wheel_flags(parser)
    parser.add_argument("--build-missing", action="store_true", help="build what the index lacks")
    parser.add_argument("--dry-run", action="store_true", help="choose, and install nothing")


def run(args: argparse.Namespace) -> int:
    # Imported here, so that --help is quick.
    from wheelfactory.api.installing import install
    from wheelfactory.cli.build_progress import build_progress

    settings = settings_from(args)
    with build_progress() if args.build_missing else contextlib.nullcontext() as progress:
        result = install(
            *args.names,
            build_missing=args.build_missing,
            dry_run=args.dry_run,
            progress=progress,
            settings=settings,
        )
    for wheel in result.wheels:
        print(f"{wheel.name}=={wheel.version}")
    return 0
