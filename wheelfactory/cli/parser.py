"""The parser of every command. A flag that is given twice never loses a value."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from wheelfactory.errors import LONGEST_LINE, shorten

_SEEN = "_flags_seen"  # On the namespace: a value cannot tell a default from what was typed.


class Single(argparse.Action):
    """A flag that takes one value. It may be repeated only with the same one."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: object, flag: object = None
    ) -> None:
        seen = vars(namespace).setdefault(_SEEN, set())
        if self.option_strings and self.dest in seen and getattr(namespace, self.dest) != values:
            # The values are not quoted, since one may be a key.
            raise argparse.ArgumentError(self, "takes one value, and was given two. Give it once.")
        seen.add(self.dest)
        setattr(namespace, self.dest, values)


class Joined(argparse.Action):
    """A list that may be given as `--x a,b`, or as `--x a --x b`."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: object, flag: object = None
    ) -> None:
        before = getattr(namespace, self.dest)
        setattr(namespace, self.dest, f"{before},{values}" if before else values)


class Several(list[str]):
    """The `choices` of a `Joined` flag: a value may name several of them."""

    def __contains__(self, value: object) -> bool:
        words = {word.strip() for word in str(value).split(",")}
        return words <= {"", *self}


def attach_config_settings(words: Sequence[str]) -> list[str]:
    """Join `-C` to a key such as `--build-option=X`, which argparse would take for a flag."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] in (["-C"], ["--config-settings"]) and re.match(r"-.*=", word):
            joined[-1] = f"--config-settings={word}"
        else:
            joined.append(word)
    return joined


class Parser(argparse.ArgumentParser):
    """A flag that names no action is `Single`, where argparse would keep its last value."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.register("action", None, Single)
        self.register("action", "store", Single)

    def error(self, message: str) -> NoReturn:
        """Exit with argparse's message, less the values of variables.

        argparse quotes what it cannot parse, which may hold a login or a variable's value.
        """
        message = re.sub(r"(?<![\w?&-])([A-Za-z_]\w*)=\S+", r"\1=...", message)
        super().error(shorten(message, LONGEST_LINE))
