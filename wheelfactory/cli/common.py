"""What the commands share. Results go to stdout; everything else goes to stderr."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wheelfactory.spec.settings import Settings


log = logging.getLogger(__name__)


def add_settings_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--config", type=Path, metavar="FILE", help="default: wheelfactory.toml")
    group.add_argument("--cache-dir", metavar="DIR", help="default: ~/.cache/wheelfactory")
    group.add_argument("--offline", action="store_true", default=None, help="use no network")


def settings_from(args: argparse.Namespace) -> "Settings":
    """Load the settings and print them. A flag whose `dest` names a setting overrides it."""
    from wheelfactory.spec.settings import load_settings

    settings = load_settings(vars(args), args.config)
    if log.isEnabledFor(logging.DEBUG):
        for line in settings.describe():
            log.debug("setting: %s", line)
    elif brief := settings.describe_briefly():
        log.info("settings: %s (-v shows them)", brief)
    return settings


def say(text: str) -> None:
    log.info("%s", text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Columns that are never wrapped or cut, so that names can be copied."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
