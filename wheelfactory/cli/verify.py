"""`wheelfactory verify`, and the flags and output that `adopt` shares with it."""

import argparse
import logging
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelfactory.cli.common import add_settings_flags, print_json, settings_from
from wheelfactory.cli.parser import Joined
from wheelfactory.cli.signing_flags import add_trust_flag
from wheelfactory.urls import redact

if TYPE_CHECKING:
    from wheelfactory.api.verifying import VerifyResult

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Verifying runs the wheel's code."
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL")
    parser.add_argument("--gpu", action="store_true", help="fail unless the smoke test passes here")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_trust_flag(parser)
    add_target_flags(parser)
    add_settings_flags(parser)


def add_target_flags(parser: argparse.ArgumentParser) -> None:
    """They describe one wheel, so they are kept apart from the settings, which span a matrix."""
    group = parser.add_argument_group("the target, where the wheel does not say or says otherwise")
    for name, example in {
        "python": "3.12",
        "cuda": "13.0",
        "torch": "2.11",
        "jax": "0.11.2",
        "glibc": "2.28",
    }.items():
        group.add_argument(f"--{name}", dest=f"for_{name}", metavar="VERSION", help=f"as {example}")
    group.add_argument(
        "--arch", dest="for_arch", action=Joined, metavar="LIST", help="that its kernels must cover"
    )
    group.add_argument(
        "--match", dest="for_match", metavar="IMAGE_OR_VENV", help="use its Python and framework"
    )
    group = parser.add_argument_group("what to run")
    many: dict[str, Any] = {"action": "append", "default": []}
    group.add_argument(
        "--import", dest="imports", metavar="MODULE", help="default: all of it", **many
    )
    group.add_argument(
        "--with", dest="requires", metavar="REQUIREMENT", help="install it too", **many
    )
    group.add_argument("--find-links", type=Path, metavar="DIR", help="wheels it requires", **many)
    group.add_argument("--smoke-test", type=Path, metavar="FILE", help="a script to run on a GPU")


def target_keywords(args: argparse.Namespace) -> dict[str, Any]:
    names = ("python", "cuda", "torch", "jax", "glibc", "arch", "match")
    return {
        **{name: getattr(args, f"for_{name}") for name in names},
        "imports": args.imports,
        "with_": args.requires,
        "find_links": args.find_links,
        "smoke_test": args.smoke_test,
    }


def run(args: argparse.Namespace) -> int:
    from wheelfactory.api.verifying import verify  # Not at the top, so that --help is quick.

    results = verify(
        *args.wheels,
        settings=settings_from(args),
        gpu=args.gpu,
        keep_going=True,
        on_result=lambda result: show(result, args.json),
        **target_keywords(args),
    )
    if args.json:
        print_json([as_json(result) for result in results])
    return exit_code(results)


def show(result: "VerifyResult", json: bool) -> None:
    if result.error:
        log.error("%s", result.error)
    if not (report := result.report):
        return
    if not json:
        verdict = "passed" if report.passed else "FAILED"
        print(f"{report.wheel}: {verdict}{', under emulation' if report.emulated else ''}")
        for check in report.checks:
            print(f"  {check.name:11} {check.status:14} {check.summary}".rstrip())
            for finding in check.findings:
                level = "warning" if finding.warning else "error"
                print(textwrap.indent(f"{level}: {finding}", "    "))
    if result.gpu_test_is_missing:
        why = report.check("smoke-test").summary
        log.error("the smoke test of %s was not run: %s", report.wheel, why)


def as_json(result: "VerifyResult") -> dict[str, Any]:
    if not (report := result.report):
        error = redact(str(result.error))
        return {"wheel": result.wheel.name, "passed": False, "gpu-passed": False, "error": error}
    found = report.model_dump(
        mode="json", include={"wheel", "sha256", "target", "checks", "emulated"}
    )
    return {**found, "passed": report.passed, "gpu-passed": report.gpu_passed}


def exit_code(results: Sequence["VerifyResult"]) -> int:
    """That of the worst result."""
    codes = [result.error.exit_code for result in results if result.error]
    codes += [1 for result in results if not result.passed]
    return max(codes, default=0)
