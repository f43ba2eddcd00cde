"""wheelfactory publish"""

import argparse
from pathlib import Path
from typing import Any

from wheelfactory.api.publishing import publish
from wheelfactory.cli.common import add_settings_flags, print_json, settings_from
from wheelfactory.cli.signing_flags import add_sign_flag
from wheelfactory.cli.upload_progress import upload_progress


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
    add_sign_flag(parser)
    parser.add_argument("--dry-run", action="store_true", help="check, and send nothing")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    wheels = args.wheels or [settings.out]
    with upload_progress() as progress:
        report = publish(*wheels, dry_run=args.dry_run, progress=progress, settings=settings)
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
