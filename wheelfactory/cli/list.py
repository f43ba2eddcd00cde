"""wheelfactory list"""

import argparse
from typing import TYPE_CHECKING

from wheelfactory.cli.common import add_settings_flags, print_json, print_table, say, settings_from
from wheelfactory.cli.publish import add_index_flag
from wheelfactory.cli.upload_progress import human_size

if TYPE_CHECKING:
    from wheelfactory.indexes import IndexFile

HEADER = ("PIN", "TAG", "CHANNEL", "GPUS", "SIZE", "NOTES")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: every package")
    add_index_flag(parser)
    parser.add_argument("--channel", help="only this channel, such as cu130-torch2.11")
    parser.add_argument("--json", action="store_true", help="print all that is known, as JSON")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    from wheelfactory.indexes import open_index
    from wheelfactory.indexes.selection import holdings

    settings = settings_from(args)
    index = open_index(None, settings)
    found = holdings(index, args.names, args.channel, settings.project)
    if args.json:
        print_json({"format": 1, "index": str(index), "wheels": [f.to_json() for f in found]})
    elif found:
        print_table(HEADER, [_row(file) for file in found])
    else:
        say(f"{index} holds no such wheel" if args.names or args.channel else f"{index} is empty")
    return 0


def _row(file: "IndexFile") -> list[str]:
    reason = "".join(filter(str.isprintable, file.yank_reason))
    notes = {
        f"yanked: {reason}" if reason else "yanked": file.yanked,
        f"failed {', '.join(file.failed)}": bool(file.failed),
        "patched": file.patched,
        "reduced": file.reduced,
        "channel only": file.channel_only,
        "passed on a GPU": file.gpu_passed,
        "signed": bool(file.signers),
    }
    return [
        f"{file.project}=={file.version}",
        file.filename.removesuffix(".whl").split("-", 2)[2],
        file.channel or "",
        ",".join((file.target_fields or {}).get("archs", ())),
        human_size(file.size),
        "; ".join(note for note, applies in notes.items() if applies),
    ]
