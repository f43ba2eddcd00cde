"""`wheelfactory install`."""

import argparse

from wheelfactory.cli import pin
from wheelfactory.cli.common import say, settings_from
from wheelfactory.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    pin.add_wheel_flags(parser)
    parser.add_argument("--build-missing", action="store_true", help="build what the index lacks")
    parser.add_argument("--dry-run", action="store_true", help="choose, and install nothing")


def run(args: argparse.Namespace) -> int:
    from wheelfactory.downstream import consumer as consumers
    from wheelfactory.downstream import install
    from wheelfactory.environments.probe import named_python
    from wheelfactory.spec.target import parse_cuda

    settings = settings_from(args)
    place = args.place or consumers.active_python()
    python = named_python(place)
    cuda = args.for_cuda and parse_cuda(args.for_cuda)
    consumer = consumers.described(consumers.probed(place), cuda=cuda, gpus=pin.gpus_from(args))
    consumer = consumer.wanting(pin.frameworks_from(args))
    say(f"for {python}: {consumer.describe()}")
    chooser, wishes = pin.wishes_from(args, settings)
    chooser.refuse_guessing(wishes, consumer)
    if args.build_missing and not args.dry_run:
        flags = [f"--cache-dir={settings.cache.root}", *["--offline"] * settings.offline]
        flags += [f"--config={args.config}"] if args.config else []
        choices = install.choose_or_build(chooser, wishes, consumer, flags, settings.out)
    else:
        choices = chooser.choose(wishes, consumer)
    pin.announce(choices)
    leftovers, mispairings = install.troubles(choices, consumer, chooser.recipes)
    if leftovers:
        raise InputError("\n".join(leftovers), "Nothing was installed.")
    if not args.dry_run:
        say(install.install(choices, consumer, python, chooser.catalog, settings.torch_index))
    for line in mispairings:
        say(f"warning: {line}")
    print("\n".join(f"{choice.wheel.name}=={choice.wheel.version}" for choice in choices))
    return 0
