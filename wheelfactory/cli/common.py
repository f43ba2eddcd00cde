"""What the commands share. Results go to stdout; everything else goes to stderr."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wheelfactory.spec.settings import Settings


def keywords_from(args: argparse.Namespace, others: str = "") -> dict[str, Any]:
    """The flags that were given, as keywords for the library: the settings, and `others`."""
    from wheelfactory.spec.settings import KEYS  # Here, so that --help is quick.

    names = {*KEYS, "config", "no_matrix", *others.split()}
    return {key: value for key, value in vars(args).items() if key in names and value is not None}


def settings_from(args: argparse.Namespace) -> "Settings":
    """Load the settings, for a command that reads them itself or makes several calls."""
    from wheelfactory.api.keywords import settings_for  # Here, so that --help is quick.

    return settings_for(None, keywords_from(args))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str))


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Columns that are never wrapped or cut, so that names can be copied."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        print("  ".join(map(str.ljust, row, widths)).rstrip())
