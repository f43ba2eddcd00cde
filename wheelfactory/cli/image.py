"""`wheelfactory image`."""

import argparse
from typing import Any

from wheelfactory.cli.common import add_settings_flags, settings_from
from wheelfactory.cli.parser import Joined
from wheelfactory.cli.signing_flags import add_trust_flag

TABLE = "image."  # Starts the `dest` of a flag that is a key of [image], and not a setting.


def configure(parser: argparse.ArgumentParser) -> None:
    def key(*flags: str, name: str = "", **options: Any) -> None:
        group.add_argument(*flags, dest=TABLE + (name or flags[-1].lstrip("-")), **options)

    group = parser.add_argument_group("what goes in")
    names = "wheels from the index, besides the requirements"
    group.add_argument(f"{TABLE}packages", nargs="*", metavar="NAME", help=names)
    formats = "a requirements file, pyproject.toml, uv.lock, pylock.toml or poetry.lock"
    key("-r", "--requirements", action="append", metavar="FILE", help=formats)
    key("--extra", action=Joined, metavar="LIST", help="the project's extras")
    key("--group", action=Joined, metavar="LIST", help="the project's dependency groups")
    key("-c", "--constraints", action="append", metavar="FILE")
    group.add_argument("--mode", metavar="pinned|stable|nightly", help="default: stable")
    group.add_argument("--manifest", metavar="FILE", help="default: manifest.toml")
    group.add_argument("--option", action="append", metavar="K=V", help="wheels built with this")
    group.add_argument("--for-model", action="append", metavar="CONFIG", help="wheels for a model")
    key("--index", metavar="NAME_URL_OR_DIR", help="default: where publish goes")
    add_trust_flag(group)
    key("--build-missing", action="store_true", default=None, help="build what the index lacks")
    group.add_argument("--out", metavar="DIR", help="the wheelhouse; default: ./wheelhouse")
    key("--vendor", action="store_true", default=None, help="fetch git dependencies out here")
    key("--system-packages", action=Joined, metavar="LIST", help="for apt-get or dnf")
    key("--user", metavar="NAME[:ID]", help="who the image runs as; default: root")
    key("--import", action="append", metavar="MODULE", help="a module of yours that must import")
    key("--context", metavar="DIR", help="your code; default: .")

    group = parser.add_argument_group("what it is for (one image for each value of a list)")
    key("--device", action=Joined, metavar="gpu|tpu|cpu", help="default: gpu")
    key("--base-image", metavar="IMAGE", help="may hold {cuda} and {python}; default: slim Python")
    for axis in ("cuda", "platform", "python", "torch", "jax"):
        key(f"--{axis}", action=Joined, metavar="LIST")

    group = parser.add_argument_group("what to do")
    add = group.add_argument
    key("--dir", metavar="DIR", help="for Dockerfile and setup.sh; default: image")
    add("--no-build", action="store_true", help="only write those files")
    add("--stage", choices=("open", "dependencies", "final"), default="final")
    add("--refresh", action="store_true", help="take newer versions although no file has changed")
    add("--builder", metavar="auto|podman|docker")
    key("--network", metavar="NAME", help="the build's; `host` reaches an index on this machine")
    key("-t", "--tag", metavar="NAME:TAG", help="may hold {cuda}, {python} and {device}")
    add("--smoke-test", action="store_true", help="run the wheels' smoke tests on the GPU")
    add("--push", action="store_true")
    add_settings_flags(parser)


def run(args: argparse.Namespace) -> int:
    # Imported here, so that --help is quick.
    from wheelfactory.api.images import Steps, images
    from wheelfactory.cli.build_progress import PlainLines

    flags = {k.removeprefix(TABLE): v for k, v in vars(args).items() if k.startswith(TABLE)}
    steps = Steps(not args.no_build, args.stage, args.refresh, args.smoke_test, args.push)
    # Plain lines, since the engine writes to the terminal too.
    for tag in images(settings_from(args), flags, steps, PlainLines()):
        print(tag)
    return 0
