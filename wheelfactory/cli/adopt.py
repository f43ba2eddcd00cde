"""`wheelfactory adopt`."""

import argparse
from pathlib import Path

from wheelfactory.cli import verify
from wheelfactory.cli.common import add_settings_flags, print_json, say, settings_from
from wheelfactory.errors import WheelfactoryError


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
    from wheelfactory.environments.sandbox import Executor
    from wheelfactory.wheels.adopt import adopt

    settings = settings_from(args)
    hints, executor = verify.target_from(args, settings)
    results, worst = [], 0
    for wheel in args.wheels:
        say(f"adopting {wheel.name}")
        try:
            kept, report = adopt(
                wheel,
                settings.out,
                settings.cache,
                hints,
                template=settings.label,
                revision=settings.revision,
                executor=executor
                or Executor(sandbox=settings.sandbox, torch_index=settings.torch_index),
                find_links=args.find_links,
                library_path=args.library_path,
            )
        except WheelfactoryError as error:
            results.append(verify.failure_as_json(wheel, error))
            worst = max(worst, error.exit_code)
            continue
        results.append({**verify.as_json(report), "path": kept})
        worst = max(worst, 0 if kept else 1)
        if not args.json:
            verify.print_report(report)
            print(kept or f"{wheel.name} was not adopted")
    if args.json:
        print_json(results)
    return worst
