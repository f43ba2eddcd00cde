"""wheelfactory publish"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelfactory.cli.common import add_settings_flags, print_json, say, settings_from

if TYPE_CHECKING:
    from wheelfactory.cache import Cache
    from wheelfactory.indexes import Index
    from wheelfactory.indexes.publish import Result


def add_index_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--to",
        "--index",
        dest="to",
        metavar="NAME_URL_OR_DIR",
        help="default: the index in wheelfactory.toml, else the folder ./index",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wheels", nargs="*", type=Path, metavar="WHEEL", help="wheels, or folders of them"
    )
    add_index_flag(parser)
    parser.add_argument("--out", metavar="DIR", help="the wheelhouse, used when no WHEEL is named")
    parser.add_argument("--dry-run", action="store_true", help="check, and send nothing")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    from wheelfactory.indexes import open_index
    from wheelfactory.indexes.publish import find_wheels

    settings = settings_from(args)
    wheels = find_wheels(args.wheels or [settings.out])
    index = open_index(None, settings)
    report = publish_wheels(wheels, index, settings.cache, dry_run=args.dry_run)
    if args.json:
        print_json(report)
    else:
        print_install_lines(report)
    return 0 if report["ok"] else 1


def publish_wheels(
    wheels: Sequence[Path], index: "Index", cache: "Cache", *, dry_run: bool = False
) -> dict[str, Any]:
    """Publish, with progress on stderr. Returns what `publish --json` prints."""
    from wheelfactory.cli.upload_progress import upload_progress
    from wheelfactory.indexes.install_lines import lines_for_published
    from wheelfactory.indexes.publish import publish

    say(f"{'checking against' if dry_run else 'publishing to'} {index}")
    with upload_progress() as progress:
        results = publish(wheels, index, cache, dry_run=dry_run, progress=progress)
    for result in results:
        say(f"{result.status}: {result.file.filename}")
        if result.error:
            say(f"error: {result.error}")
    there = [each.file for each in results if each.status in ("published", "already there")]
    return {
        "format": 1,
        "ok": not any(result.error for result in results),
        "index": str(index),
        "wheels": [_result_json(result) for result in results],
        "install": [vars(each) for each in lines_for_published(index, there)],
    }


def print_install_lines(report: dict[str, Any]) -> None:
    """Comments and commands only, so that any part can be pasted into a shell."""
    for note in dict.fromkeys(each["note"] for each in report["install"] if each["note"]):
        print(f"# {note}")
    for each in report["install"]:
        print(f"# {each['title']}\n{each['pip']}\n{each['uv']}")


def _result_json(result: "Result") -> dict[str, Any]:
    file = result.file
    return {
        "filename": file.filename,
        "path": str(result.path),
        "sha256": file.sha256,
        "channel": file.channel,
        "status": result.status,
        "error": result.error or None,
    }
