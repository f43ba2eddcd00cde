"""wheelfactory list"""

import argparse
import logging

from wheelfactory.api.curating import ListedWheel, history, list_wheels
from wheelfactory.cli.common import add_settings_flags, print_json, print_table, settings_from
from wheelfactory.cli.publish import add_index_flag
from wheelfactory.cli.upload_progress import human_size
from wheelfactory.errors import InputError

log = logging.getLogger(__name__)

HEADER = ("PIN", "TAG", "CHANNEL", "GPUS", "SIZE", "NOTES")
HISTORY_HEADER = ("WHEN", "WHO", "WHAT", "WHEEL", "WHY")


def configure(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("names", nargs="*", metavar="NAME", help="or NAME==VERSION; default: every package")
    add_index_flag(parser)
    flag("--channel", help="only this channel, such as cu130-torch2.11")
    flag("--commit", "--githash", dest="commit", metavar="HASH", help="only wheels of this commit")
    flag(
        "--holds",
        action="append",
        default=[],
        metavar="NAME",
        help="only wheels with this library, submodule or build requirement, as 'openssl<3.5'",
    )
    flag("--history", action="store_true", help="show who yanked and pruned what, and when")
    flag("--json", action="store_true", help="print all that is known, as JSON")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    filters = {"channel": args.channel, "commit": args.commit, "holds": args.holds}
    if args.history:
        if any(filters.values()):
            raise InputError("--history takes no filter but names", "Leave the others out.")
        return _show_history(args)
    listing = list_wheels(*args.names, **filters, settings=settings_from(args))
    if args.json:
        wheels = [wheel.to_json() for wheel in listing.wheels]
        print_json({"format": 1, "index": listing.index, "wheels": wheels})
    elif listing.wheels:
        print_table(HEADER, [_row(wheel) for wheel in listing.wheels])
    elif args.names or any(filters.values()):
        log.info("%s holds no such wheel", listing.index)
    else:
        log.info("%s is empty", listing.index)
    return 0


def _show_history(args: argparse.Namespace) -> int:
    found = history(*args.names, settings=settings_from(args))
    rows = []
    for event in found.events:
        who = f"{event.by} {event.ci_run}".strip()
        for filename in event.wheels:
            cells = (event.at, who, event.action, filename, event.reason)
            rows.append([_printable(cell) for cell in cells])
    if args.json:
        events = [event.to_json() for event in found.events]
        print_json({"format": 1, "index": found.index, "events": events})
    elif rows:
        print_table(HISTORY_HEADER, rows)
    else:
        log.info("%s records no such yank or prune", found.index)
    return 0


def _row(wheel: ListedWheel) -> list[str]:
    file = wheel.file
    notes = {
        f"yanked: {file.yank_reason}".removesuffix(": "): file.yanked,
        f"failed {', '.join(file.failed)}": file.failed,
        "patched": file.patched,
        "reduced": file.reduced,
        "stable ABI": file.stable_abi,
        f"from {file.mirrored_from}": file.mirrored_from,
        "channel only": file.channel_only,
        "passed on a GPU": file.gpu_passed,
        "signed": file.signers,
        f"has {', '.join(map(str, wheel.holds))}": wheel.holds,
    }
    return [
        f"{file.project}=={file.version}",
        file.filename.removesuffix(".whl").split("-", 2)[2],
        file.channel or "",
        ",".join(map(str, file.gpu_archs)),
        human_size(file.size),
        _printable("; ".join(note for note, applies in notes.items() if applies)),
    ]


def _printable(text: str) -> str:
    """Others wrote it, and a terminal obeys control characters."""
    return "".join(filter(str.isprintable, text))
