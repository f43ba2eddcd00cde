"""wheelfactory prune"""

import argparse
import sys

from wheelfactory.cli.common import add_settings_flags, say, settings_from
from wheelfactory.cli.publish import add_index_flag
from wheelfactory.cli.upload_progress import human_size
from wheelfactory.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("where", nargs="?", metavar="DIR", help="a wheelhouse, or as for --to")
    add_index_flag(parser)
    parser.add_argument(
        "--keep", type=int, required=True, metavar="N", help="commits, of each package and target"
    )
    parser.add_argument(
        "-c",
        "--constraints",
        action="append",
        metavar="FILE",
        help="spare what this constraints or requirements file pins",
    )
    answer = parser.add_mutually_exclusive_group()
    answer.add_argument("--yes", action="store_true", help="remove without asking")
    answer.add_argument("--dry-run", action="store_true", help="show, and do not ask")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    from wheelfactory.indexes import prune
    from wheelfactory.spec.requirements import read_requirements

    if args.keep < 1:
        raise InputError(f"--keep {args.keep} would keep nothing", "Keep 1 or more.")
    args.to = args.where or args.to
    settings = settings_from(args)
    holder = prune.open_holder(settings)
    planned = prune.plan(holder, args.keep, read_requirements(settings.constraints))
    for file, line in planned.spared:
        print(f"spare   {file.filename}  (pinned in {line.where})")
    for file in planned.to_remove:
        print(f"remove  {file.filename}", flush=True)
    size = human_size(sum(file.size or 0 for file in planned.to_remove))
    count = len(planned.to_remove)
    what = f"{count} wheel{'s' * (count != 1)} ({size}) from {holder}"
    if not args.yes and (args.dry_run or not count or not _agrees(what)):
        say(f"nothing was removed; --yes removes {what}" if count else "nothing to remove")
        return 0
    prune.carry_out(holder, planned)
    say(f"removed {what}")
    return 0


def _agrees(what: str) -> bool:
    if not sys.stdin.isatty():
        return False
    print(f"Remove {what}? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
