"""wheelfactory publish"""

import argparse
from typing import Any

from wheelfactory import api
from wheelfactory.cli.common import print_json, settings_from
from wheelfactory.cli.flags import SETTINGS, add_flags
from wheelfactory.cli.upload_progress import upload_progress


def configure(parser: argparse.ArgumentParser) -> None:
    help = "wheels, or folders of them (default: the wheelhouse)"
    parser.add_argument("wheels", nargs="*", metavar="WHEEL", help=help)
    add_flags(parser, "--to --out --sign --dry-run --json", SETTINGS)


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    wheels = args.wheels or [settings.out]
    with upload_progress() as progress:
        report = api.publish(
            *wheels, dry_run=bool(args.dry_run), progress=progress, settings=settings
        )
    if args.json:
        print_json(report.to_json())
    else:
        print_install_lines(report.to_json())
    return 0 if report.ok else 1


def print_install_lines(report: dict[str, Any]) -> None:
    """Comments and commands only, so that any part can be pasted into a shell."""
    lines = report["install"]
    for note in dict.fromkeys(each["note"] for each in lines if each["note"]):
        print(f"# {note}")
    uv_differs = any(each["uv"] != f"uv {each['pip']}" for each in lines)
    if lines and not uv_differs:
        print("# For uv, put `uv` before `pip`.")
    for each in lines:
        print(f"# {each['title']}\n{each['pip']}")
        if uv_differs:
            print(each["uv"])
