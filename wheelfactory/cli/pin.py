"""`wheelfactory pin`, and the flags that it shares with `install`."""

import argparse
import logging
from typing import TYPE_CHECKING

from wheelfactory.cli.build_flags import Joined
from wheelfactory.cli.common import add_settings_flags, settings_from

if TYPE_CHECKING:
    from wheelfactory.spec.target import Framework

log = logging.getLogger(__name__)

FORMATS = ("pip", "uv", "constraints", "requirements")


def add_wheel_flags(parser: argparse.ArgumentParser) -> None:
    # The matrix in wheelfactory.toml says what to build, and nothing of this environment.
    parser.set_defaults(no_matrix=True)
    flag = parser.add_argument
    flag("names", nargs="+", metavar="NAME", help="a recipe or a package, with ==V if need be")
    flag(
        "--index",
        "--to",
        dest="to",
        metavar="NAME_URL_OR_DIR",
        help="default: where publish goes",
    )
    flag("--githash", metavar="HASH", help="only this commit")
    flag("--option", action="append", metavar="K=V", help="the wheel that was built with this")
    flag = parser.add_argument_group("the environment (default: the active one)").add_argument
    flag(
        "--match", metavar="VENV", help="a virtual environment or a Python; for pin, also an image"
    )
    flag("--cuda", metavar="VERSION")
    flag("--torch", metavar="VERSION")
    flag("--jax", metavar="VERSION")
    flag("--arch", action=Joined, metavar="LIST", help="its GPUs, such as h100 or 80,90")
    add_settings_flags(parser)


def configure(parser: argparse.ArgumentParser) -> None:
    add_wheel_flags(parser)
    parser.add_argument("--format", dest="kind", type=str.lower, choices=FORMATS)
    flag = parser.add_argument_group("another machine").add_argument
    flag("--python", metavar="VERSION")
    flag("--platform", metavar="PLATFORM")
    flag("--glibc", metavar="VERSION")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.api.installing import pin  # Here, so that --help is quick.

    result = pin(*args.names, format=args.kind, settings=settings_from(args))
    for note in result.notes:
        log.info("%s", note)
    print(result.text)
    return 0


def add_framework_flags(group: argparse._ActionsContainer) -> None:
    group.add_argument("--torch", dest="for_torch", metavar="VERSION")
    group.add_argument("--jax", dest="for_jax", metavar="VERSION")


def frameworks_from(args: argparse.Namespace) -> "tuple[Framework, ...]":
    from wheelfactory.spec.target import Framework, parse_version

    given = {"torch": args.for_torch, "jax": args.for_jax}
    return tuple(Framework(name=k, version=parse_version(v)) for k, v in given.items() if v)
