"""wheelfactory verify"""

import argparse
import logging
import textwrap
from collections.abc import Sequence
from typing import Any

from wheelfactory import api
from wheelfactory.cli.common import keywords_from, print_json
from wheelfactory.cli.flags import ONE_WHEEL, SETTINGS, add_flags
from wheelfactory.urls import redact

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Verifying runs the wheel's code."
    parser.add_argument("wheels", nargs="+", metavar="WHEEL", help="the wheels to check")
    add_flags(parser, "--gpu --json --trust", *ONE_WHEEL, SETTINGS)


def run(args: argparse.Namespace) -> int:
    results = api.verify(
        *args.wheels,
        keep_going=True,
        on_result=lambda result: show(result, args.json),
        **keywords_from(args, "gpu imports find_links smoke_test"),
    )
    if args.json:
        print_json([as_json(result) for result in results])
    return exit_code(results)


def show(result: "api.VerifyResult", json: bool) -> None:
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


def as_json(result: "api.VerifyResult") -> dict[str, Any]:
    if not (report := result.report):
        error = redact(str(result.error))
        return {"wheel": result.wheel.name, "passed": False, "gpu-passed": False, "error": error}
    found = report.model_dump(
        mode="json", include={"wheel", "sha256", "target", "checks", "emulated"}
    )
    return {**found, "passed": report.passed, "gpu-passed": report.gpu_passed}


def exit_code(results: Sequence["api.VerifyResult"]) -> int:
    """Return the exit code of the worst result."""
    codes = [result.error.exit_code for result in results if result.error]
    codes += [1 for result in results if not result.passed]
    return max(codes, default=0)
