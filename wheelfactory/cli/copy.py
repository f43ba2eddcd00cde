"""wheelfactory copy"""

import argparse
import collections

from wheelfactory.api.copying import copy
from wheelfactory.cli.build_flags import LIST, add_project_flags
from wheelfactory.cli.common import add_settings_flags, print_json, settings_from
from wheelfactory.cli.parser import Joined
from wheelfactory.cli.publish import add_index_flag
from wheelfactory.cli.signing_flags import add_trust_flag
from wheelfactory.cli.upload_progress import upload_progress


def configure(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("names", nargs="*", metavar="NAME_OR_WHEEL", help="or NAME==VERSION; default: everything")
    flag("--from", dest="from_", required=True, metavar="NAME_URL_OR_DIR", help="the index to read")
    add_index_flag(parser)
    flag("--channel", help="only this channel, such as cu130-torch2.11")
    add_trust_flag(parser)
    # Not the `sign` setting: a key in wheelfactory.toml must not vouch for whatever is copied.
    flag("--sign", dest="signing_key", metavar="KEY", help="sign each wheel with this key as well")
    flag("--dry-run", action="store_true", help="check, and send nothing")
    flag("--json", action="store_true", help="print the results as JSON")
    add_project_flags(parser)
    flag = parser.add_argument_group(
        "with -r (the targets default to those of `build`)"
    ).add_argument
    flag("--public", action="store_true", help="bring the public wheels too, into a folder")
    for name in ("python", "cuda", "torch", "jax", "platform", "arch"):
        flag(f"--{name}", action=Joined, metavar=LIST)
    flag("--glibc", metavar="2.28", help="that of the machines that will install")
    flag("--match", metavar="IMAGE_OR_VENV", help="read the whole target from there")
    flag("--no-matrix", action="store_true", help="take the targets from these flags alone")
    flag("--option", action="append", metavar="K=V", help="the wheels that were built with this")
    flag("--for-model", action="append", metavar="CONFIG", help="wheels that serve this model")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    with upload_progress() as progress:
        report = copy(
            *args.names,
            from_=args.from_,
            everything=True,
            channel=args.channel,
            public=args.public,
            sign=args.signing_key,
            dry_run=args.dry_run,
            progress=progress,
            settings=settings,
        )
    if args.json:
        print_json(report.to_json())
    else:
        counts = collections.Counter(result.status for result in report.wheels)
        summary = "; ".join(f"{status}: {count}" for status, count in counts.items())
        print(summary or "nothing to copy: all of the project's wheels are public")
        for line in report.install:
            print(line)
    return 0 if report.ok else 1
