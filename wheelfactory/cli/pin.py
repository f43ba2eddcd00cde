"""`wheelfactory pin`, and the flags that it shares with `install`."""

import argparse
from typing import TYPE_CHECKING

from wheelfactory.cli.common import add_settings_flags, say, settings_from

if TYPE_CHECKING:
    from wheelfactory.downstream.choose import Choice, Chooser
    from wheelfactory.downstream.wishes import Wish
    from wheelfactory.spec.settings import Settings
    from wheelfactory.spec.target import Framework

FORMATS = ("pip", "uv", "constraints", "requirements")


def add_wheel_flags(parser: argparse.ArgumentParser) -> None:
    """No `dest` is a setting's: the matrix in wheelfactory.toml does not describe a consumer."""
    parser.add_argument(
        "names", nargs="+", metavar="NAME", help="a recipe or a package, with ==V if need be"
    )
    parser.add_argument("--index", help="a name, URL or folder; default: where publish goes")
    parser.add_argument("--githash", dest="commit", metavar="HASH", help="only this commit")
    parser.add_argument(
        "--option", dest="options", action="append", default=[], metavar="K=V",
        help="the wheel that was built with this option",
    )  # fmt: skip
    group = parser.add_argument_group("the environment (default: the active one)")
    group.add_argument(
        "--match",
        dest="place",
        metavar="VENV",
        help="a virtual environment or a Python; for pin, also an image",
    )
    group.add_argument("--cuda", dest="for_cuda", metavar="VERSION")
    add_framework_flags(group)
    group.add_argument(
        "--arch", dest="gpus", default="", metavar="LIST", help="its GPUs, such as h100 or 80,90"
    )
    add_settings_flags(parser)


def add_framework_flags(group: argparse._ActionsContainer) -> None:
    group.add_argument("--torch", dest="for_torch", metavar="VERSION")
    group.add_argument("--jax", dest="for_jax", metavar="VERSION")


def configure(parser: argparse.ArgumentParser) -> None:
    add_wheel_flags(parser)
    parser.add_argument("--format", dest="kind", type=str.lower, choices=FORMATS, default="pip")
    group = parser.add_argument_group("another machine")
    group.add_argument("--python", dest="for_python", metavar="VERSION")
    group.add_argument("--platform", dest="for_platform", metavar="PLATFORM")
    group.add_argument("--glibc", dest="for_glibc", metavar="VERSION")


def frameworks_from(args: argparse.Namespace) -> "tuple[Framework, ...]":
    from wheelfactory.spec.target import Framework, parse_version

    given = {"torch": args.for_torch, "jax": args.for_jax}
    return tuple(Framework(name=k, version=parse_version(v)) for k, v in given.items() if v)


def gpus_from(args: argparse.Namespace) -> tuple[int, ...]:
    from wheelfactory.spec.archs import parse_archs

    return () if args.gpus == "native" else tuple(arch.number for arch in parse_archs(args.gpus))


def wishes_from(args: argparse.Namespace, settings: "Settings") -> "tuple[Chooser, list[Wish]]":
    from wheelfactory.downstream.catalog import Catalog
    from wheelfactory.downstream.choose import Chooser
    from wheelfactory.downstream.wishes import parse_wishes
    from wheelfactory.indexes import open_index
    from wheelfactory.spec import documents
    from wheelfactory.spec.recipe import all_recipes
    from wheelfactory.spec.settings import Selection

    recipes = all_recipes(settings.project)
    options = documents.validate(Selection, {"option": args.options}, "--option").option
    wishes = parse_wishes(args.names, recipes, args.commit, options)
    return Chooser(Catalog(open_index(args.index, settings), settings.cache), recipes), wishes


def announce(choices: "list[Choice]") -> None:
    for choice in choices:
        say(f"chose {choice.wheel.file.filename}\n  sha256:{choice.wheel.file.sha256}")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.downstream import consumer as consumers
    from wheelfactory.downstream.formats import Pins
    from wheelfactory.downstream.install import troubles
    from wheelfactory.spec import target

    settings = settings_from(args)
    consumer = consumers.described(
        consumers.probed(args.place or consumers.active_python()),
        python=args.for_python and target.parse_python(args.for_python),
        machine=args.for_platform and target.parse_machine(args.for_platform),
        glibc=args.for_glibc and target.parse_glibc(args.for_glibc),
        cuda=args.for_cuda and target.parse_cuda(args.for_cuda),
        frameworks=frameworks_from(args),
        gpus=gpus_from(args),
    )
    say(f"for {consumer.describe()}")
    chooser, wishes = wishes_from(args, settings)
    chooser.refuse_guessing(wishes, consumer)
    choices = chooser.choose(wishes, consumer)
    announce(choices)
    pins = Pins(chooser.catalog.index, choices, consumer)
    leftovers, mispairings = troubles(choices, consumer, chooser.recipes)
    for line in [
        *(f"warning: {each}" for each in leftovers + mispairings),
        *pins.advice(args.kind),
    ]:
        say(line)
    print(getattr(pins, args.kind)())
    return 0
