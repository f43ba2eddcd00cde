"""wheelfactory copy"""

import argparse
import collections

from wheelfactory import api
from wheelfactory.cli.common import keywords_from, print_json
from wheelfactory.cli.flags import PROJECT, SETTINGS, Group, add_flags
from wheelfactory.cli.upload_progress import upload_progress


def configure(parser: argparse.ArgumentParser) -> None:
    help = "a name, NAME==VERSION or a file name (default: everything)"
    parser.add_argument("names", nargs="*", metavar="NAME_OR_WHEEL", help=help)
    targets = Group(
        "with -r (the targets default to those of `build`)",
        "--public --python --cuda --torch --jax --platform --arch --glibc --match --no-matrix "
        "--option --for-model --env --config-settings --with --conda",
    )
    add_flags(parser, "--from --to --channel --trust --sign --dry-run --json")
    add_flags(parser, PROJECT, targets, SETTINGS)


def run(args: argparse.Namespace) -> int:
    keywords = keywords_from(args, "from_ channel public dry_run")
    with upload_progress() as progress:
        report = api.copy(*args.names, everything=True, progress=progress, **keywords)
    if args.json:
        print_json(report.to_json())
    else:
        counts = collections.Counter(result.status for result in report.wheels)
        summary = "; ".join(f"{status}: {count}" for status, count in counts.items())
        print(summary or "nothing to copy: all of the project's wheels are public")
        for line in report.install:
            print(line)
    return 0 if report.ok else 1
