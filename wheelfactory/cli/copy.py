"""wheelfactory copy"""

import argparse
import collections

from wheelfactory.api.copying import copy
from wheelfactory.cli.common import add_settings_flags, print_json, settings_from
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
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    with upload_progress() as progress:
        report = copy(
            *args.names,
            from_=args.from_,
            channel=args.channel,
            sign=args.signing_key,
            dry_run=args.dry_run,
            progress=progress,
            settings=settings,
        )
    if args.json:
        print_json(report.to_json())
    else:
        counts = collections.Counter(result.status for result in report.wheels)
        print("; ".join(f"{status}: {count}" for status, count in counts.items()))
    return 0 if report.ok else 1
