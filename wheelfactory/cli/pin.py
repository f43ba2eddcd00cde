"""`wheelfactory pin`, and the flags that it shares with `install`."""

import argparse
import logging
from pathlib import Path

from wheelfactory import files
from wheelfactory.cli.build_flags import add_project_flags
from wheelfactory.cli.common import add_settings_flags, settings_from
from wheelfactory.cli.parser import Joined
from wheelfactory.cli.signing_flags import add_trust_flag
from wheelfactory.errors import InputError

log = logging.getLogger(__name__)

FORMATS = ("pip", "uv", "constraints", "requirements", "pylock")


def add_wheel_flags(parser: argparse.ArgumentParser) -> None:
    # The matrix in wheelfactory.toml says what to build, and nothing of this environment.
    parser.set_defaults(no_matrix=True)
    flag = parser.add_argument
    flag("names", nargs="*", metavar="NAME", help="a recipe or a package, with ==V if need be")
    flag(
        "--index",
        "--to",
        dest="to",
        metavar="NAME_URL_OR_DIR",
        help="default: where publish goes",
    )
    flag("--githash", metavar="HASH", help="only this commit")
    flag("--option", action="append", metavar="K=V", help="the wheel that was built with this")
    flag("--for-model", action="append", metavar="CONFIG", help="a wheel that serves this model")
    flag("--out", metavar="DIR", help="the wheelhouse, whose wheels -r takes too")
    add_trust_flag(parser)
    add_project_flags(parser)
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
    flag = parser.add_argument_group("output").add_argument
    help_text = "default: pip, or requirements with -r"
    flag("--format", dest="kind", type=_format_name, choices=FORMATS, help=help_text)
    flag("-o", "--output", type=Path, metavar="FILE", help="write there, in place of stdout")
    flag = parser.add_argument_group("another machine").add_argument
    flag("--python", metavar="VERSION")
    flag("--platform", metavar="PLATFORM")
    flag("--glibc", metavar="VERSION")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.api.installing import pin  # Here, so that --help is quick.

    settings = settings_from(args)
    inputs = [Path(each).resolve() for each in settings.requirements]
    if args.output and args.output.resolve() in inputs:
        raise InputError(f"{args.output} is one of the files that are read", "Give -o another.")
    kind = args.kind
    if not kind and args.output and args.output.match("pylock*.toml"):
        kind = "pylock"
    result = pin(*args.names, format=kind, settings=settings)
    for note in result.notes:
        log.info("%s", note)
    if args.output:
        files.write(args.output, result.text + "\n")
    else:
        print(result.text)
    return 0


def _format_name(text: str) -> str:
    return text.lower().removesuffix(".toml").removesuffix(".txt")
