"""wheelfactory install"""

import argparse
import contextlib

from wheelfactory import api
from wheelfactory.cli.build_progress import build_progress
from wheelfactory.cli.commands.pin import add_names
from wheelfactory.cli.common import keywords_from
from wheelfactory.cli.flags import CHOICE, PROJECT, SETTINGS, Group, add_flags


def configure(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    environment = Group(
        "the environment (default: the active one; one of each version)",
        "--match:venv --cuda --torch --jax --arch",
    )
    add_flags(
        parser, "--build-missing --allow-download --dry-run", CHOICE, PROJECT, environment, SETTINGS
    )


def run(args: argparse.Namespace) -> int:
    keywords = keywords_from(args, "build_missing dry_run")
    with build_progress() if args.build_missing else contextlib.nullcontext() as progress:
        result = api.install(*args.names, progress=progress, **keywords)
    for wheel in result.wheels:
        print(f"{wheel.name}=={wheel.version}")
    return 0
