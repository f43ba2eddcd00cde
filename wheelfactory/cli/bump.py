"""wheelfactory bump"""

import argparse
from pathlib import Path

from wheelfactory.cli.common import add_settings_flags, print_json, say, settings_from
from wheelfactory.errors import InputError
from wheelfactory.pinning.bump import bump
from wheelfactory.pinning.capture import capture
from wheelfactory.pinning.draft import Change
from wheelfactory.pinning.trial import prepare_trial
from wheelfactory.spec.manifest import FILE_NAME
from wheelfactory.spec.settings import find_file


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help="what to move (entries, torch, jax), or recipes to add; default: all",
    )
    add("--manifest", metavar="FILE", help="default: manifest.toml beside wheelfactory.toml")
    add(
        "--image",
        dest="images",
        action="append",
        default=[],
        metavar="TAG",
        help="pin this image too",
    )
    add("--from", dest="wheel", type=Path, help="pin what this wheel was built from")
    locking = parser.add_mutually_exclusive_group().add_argument
    locking("--relock", action="store_true", help="lock again, and move only what is named")
    locking("--no-lock", action="store_true", help="leave the locks as they are")
    way = parser.add_mutually_exclusive_group().add_argument
    way(
        "--trial",
        action="store_true",
        help="build on a trial branch, and advance only if it passes",
    )
    way("--dry-run", action="store_true", help="print what would change, and write nothing")
    add("--json", action="store_true", help="print the changes as JSON")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    if args.wheel and (args.names or args.no_lock or args.relock):
        fix = "Leave out names, --relock and --no-lock."
        raise InputError("--from pins all that one wheel records", fix)
    settings = settings_from(args)
    path = settings.manifest or settings.project / FILE_NAME
    trial = args.trial and prepare_trial(path, args.config or find_file(Path.cwd()), settings)
    if args.wheel:
        draft = capture(path, args.wheel, settings, args.images)
    else:
        draft = bump(
            path,
            settings,
            args.names,
            images=args.images,
            relock=not args.no_lock,
            move_all=not args.relock,
        )
    if args.json:
        print_json({"format": 1, "changes": [vars(change) for change in draft.changes]})
    else:
        print("\n".join(_lines(draft.changes, args.verbose)), flush=True)
    if draft.modified and trial:
        trial.run(draft)
    elif draft.modified and not args.dry_run:
        for written in draft.save():
            say(f"wrote {written}" if written.exists() else f"removed {written}")
    return 0


def _lines(changes: "list[Change]", verbose: bool) -> list[str]:
    """A first lock adds dozens of packages, which only -v lists."""
    added = [each for each in changes if each.kind == "requirement" and each.old is None]
    if verbose or len(added) <= 3:
        return [str(each) for each in changes] or ["every pin is up to date"]
    lines = [str(each) for each in changes if each not in added]
    return [*lines, f"locked {len({each.name for each in added})} new packages (-v lists them)"]
