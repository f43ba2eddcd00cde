"""wheelfactory doctor"""

import argparse

from wheelfactory import api
from wheelfactory.cli.common import keywords_from, print_json
from wheelfactory.cli.flags import SETTINGS, add_flags


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "--to --round-trip --builder --json", SETTINGS)


def run(args: argparse.Namespace) -> int:
    findings = api.doctor(
        on_finding=None if args.json else _show, **keywords_from(args, "round_trip")
    )
    ok = all(finding.status != "failed" for finding in findings)
    if args.json:
        print_json({"format": 1, "ok": ok, "checks": [vars(finding) for finding in findings]})
    return 0 if ok else 1


def _show(finding: "api.Finding") -> None:
    detail = finding.detail.replace("\n", "\n" + " " * 11)
    print(f"{finding.status:9}{finding.check}: {detail}", flush=True)
