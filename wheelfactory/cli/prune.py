"""wheelfactory prune"""

import argparse
import logging
import sys

from wheelfactory.api.curating import plan_prune
from wheelfactory.cli.common import add_settings_flags, settings_from
from wheelfactory.cli.publish import add_index_flag
from wheelfactory.cli.upload_progress import human_size

log = logging.getLogger(__name__)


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
        help="spare what this file pins: constraints, requirements or a lock",
    )
    parser.add_argument(
        "-r",
        "--requirements",
        action="append",
        metavar="FILE",
        help="likewise; the project's own locks and requirements files are found",
    )
    parser.add_argument(
        "--image",
        dest="image_folders",
        action="append",
        default=[],
        metavar="DIR",
        help="spare what this image folder pins; those in the project are found",
    )
    answer = parser.add_mutually_exclusive_group()
    answer.add_argument("--yes", action="store_true", help="remove without asking")
    answer.add_argument("--dry-run", action="store_true", help="show, and do not ask")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    args.to = args.where or args.to
    plan = plan_prune(args.keep, images=args.image_folders, settings=settings_from(args))
    for file, where in plan.spared:
        print(f"spare   {file.filename}  (pinned in {where})")
    for file in plan.to_remove:
        print(f"remove  {file.filename}")
    sys.stdout.flush()
    count = len(plan.to_remove)
    size = human_size(sum(file.size or 0 for file in plan.to_remove))
    what = f"{count} {'wheel' if count == 1 else 'wheels'} ({size}) from {plan.holder}"
    # With nothing to remove, --yes still deletes what an interrupted run had unlisted.
    if args.yes or (count and not args.dry_run and _agrees(what)):
        plan.carry_out()
        log.info("removed %s", what)
    elif count:
        log.info("nothing was removed; --yes removes %s", what)
    else:
        log.info("nothing to remove")
    return 0


def _agrees(what: str) -> bool:
    if not sys.stdin.isatty():
        return False
    print(f"Remove {what}? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
