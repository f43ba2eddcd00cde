"""wheelfactory doctor"""

import argparse

from wheelfactory.cli.common import add_settings_flags, print_json, settings_from
from wheelfactory.cli.publish import add_index_flag
from wheelfactory.maintenance.doctor import examine


def configure(parser: argparse.ArgumentParser) -> None:
    add_index_flag(parser)
    parser.add_argument(
        "--round-trip", action="store_true", help="upload a tiny labelled wheel and fetch it back"
    )
    parser.add_argument("--builder", metavar="auto|podman|docker|local", help="as for `build`")
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    findings = []
    for finding in examine(settings_from(args), args.round_trip):
        findings.append(finding)
        if not args.json:
            detail = finding.detail.replace("\n", "\n" + " " * 11)
            print(f"{finding.status:9}{finding.check}: {detail}", flush=True)
    ok = all(finding.status != "failed" for finding in findings)
    if args.json:
        print_json({"format": 1, "ok": ok, "checks": [vars(finding) for finding in findings]})
    return 0 if ok else 1
