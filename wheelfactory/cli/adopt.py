"""`wheelfactory adopt`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelfactory.cli import verify
from wheelfactory.cli.common import add_settings_flags, print_json, settings_from

if TYPE_CHECKING:
    from wheelfactory.api.verifying import VerifyResult


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Adopting runs the wheel's code."
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL")
    parser.add_argument("--out", metavar="DIR", help="default: wheelhouse")
    parser.add_argument("--label", metavar="TEMPLATE", help="the label's template, or none")
    parser.add_argument("--revision", type=int, metavar="N", help="supersede a published wheel")
    parser.add_argument(
        "--library-path",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="bundle the ordinary libraries that it needs from here",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    verify.add_target_flags(parser)
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    from wheelfactory.api.verifying import adopt  # Not at the top, so that --help is quick.

    results = adopt(
        *args.wheels,
        settings=settings_from(args),
        library_path=args.library_path,
        keep_going=True,
        on_result=lambda result: _show(result, args.json),
        **verify.target_keywords(args),
    )
    if args.json:
        print_json([_as_json(result) for result in results])
    return verify.exit_code(results)


def _show(result: "VerifyResult", json: bool) -> None:
    verify.show(result, json)
    if result.report and not json:
        print(result.wheel if result.passed else f"{result.wheel.name} was not adopted")


def _as_json(result: "VerifyResult") -> dict[str, Any]:
    found = verify.as_json(result)
    if result.report:
        found["path"] = result.wheel if result.passed else None
    return found
